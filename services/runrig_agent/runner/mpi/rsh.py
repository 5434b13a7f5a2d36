"""`rsh HOST COMMAND...`, as `ssh -n` would run it, in the room of another rank of this task.

With `--daemon` first, the command outlives the connection, whose loss is then no failure. With
`--script`, the command is read from stdin, so that other users cannot see it with `ps`.

It is copied to each rank, and runs on any Python 3. It sends its agent one line of JSON. Each
answer is a byte for its kind, a size and the data, which is output or, at the end, JSON.
"""

import json
import os
import socket
import struct
import sys
import time

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from typing import TypedDict

    from runrig_agent.runner.messages import ExecEnd

    class Terms(TypedDict):
        """What the runner leaves beside this file."""

        socket: str
        key: str
        task: int
        ranks: dict[str, int]  # The key is any name of the rank.
        agent: int  # Its uid.

    class Request(TypedDict):
        key: str
        task: int
        rank: int
        command: list[str]
        input: str


FAILED = 255  # This is ssh's status too.
TIMEOUT = 60.0  # An agent that is restarting gets this long.
HEAD = struct.Struct(">BI")
CONNECTED, STDOUT, STDERR, END = range(4)


def _connect(name: str, agent: int) -> socket.socket:
    deadline = time.monotonic() + TIMEOUT
    while (link := socket.socket(socket.AF_UNIX)).connect_ex("\0" + name):
        link.close()
        if time.monotonic() > deadline:
            raise OSError("this node's agent is not running")
        time.sleep(0.2)
    peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    if struct.unpack("iII", peer)[1] != agent:
        raise OSError("another account has taken the socket of this node's agent")
    return link


def _run(words: "list[str]") -> int:
    with open(os.path.splitext(__file__)[0] + ".json") as file:
        terms: Terms = json.load(file)
    is_daemon = words[:1] == ["--daemon"]
    is_script = words[:1] == ["--script"]
    words += ['eval "$(cat)"'] * is_script
    while words and words[0].startswith("-"):  # Launchers give ssh options such as -x.
        del words[0]
    if len(words) < 2:
        raise OSError("give a rank, or its node's name, and then a command")
    if words[0] not in terms["ranks"]:
        raise OSError(f"{words[0]} is not one of this task's ranks or nodes")
    request: Request = {
        "key": terms["key"],
        "task": terms["task"],
        "rank": terms["ranks"][words[0]],
        "command": ["/bin/sh", "-c", "trap '' HUP; " * is_daemon + " ".join(words[1:])],
        "input": os.fsdecode(sys.stdin.buffer.read()) if is_script else "",
    }
    link = _connect(terms["socket"], terms["agent"])
    link.sendall(json.dumps(request).encode() + b"\n")
    return _follow(link, is_daemon)


def _follow(link: socket.socket, is_daemon: bool) -> int:
    answers, connected = link.makefile("rb"), False
    while len(head := answers.read(HEAD.size)) == HEAD.size:
        kind, size = HEAD.unpack(head)
        if kind == END:
            end: ExecEnd = json.loads(answers.read(size))
            if "error" in end:
                raise OSError(end["error"]["message"])
            return end["status"]
        connected = True
        stream = (sys.stdout if kind == STDOUT else sys.stderr).buffer
        stream.write(answers.read(size))
        stream.flush()
    if connected and is_daemon:
        return 0
    raise OSError("the connection to the other rank was lost")


if __name__ == "__main__":
    try:
        sys.exit(_run(sys.argv[1:]))
    except OSError as error:
        print(f"runrig: {error}", file=sys.stderr)
        sys.exit(FAILED)
