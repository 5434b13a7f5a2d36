"""Runs a command beside a running task, over a WebSocket to the gateway."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from subprocess import CompletedProcess
from typing import TypedDict

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from runrig.api.connection import Api
from runrig_shared.errors import BadInput, RefusalCode, Refused
from runrig_shared.net import exec_protocol
from runrig_shared.net.http import Unreachable


class Request(TypedDict, total=False):
    """With no command, it attaches to the terminal of a job that was submitted with `pty`."""

    command: list[str]
    task: int | None
    rank: int | None
    terminal: dict[str, str | int]


class _Error(TypedDict):
    code: RefusalCode
    message: str


class _Reply(TypedDict, total=False):
    task: int  # Its node has answered.
    status: int  # The command has ended.
    detail: str
    taken: bool  # A block of its stdin has been read.
    error: _Error


class Exec:
    def __init__(self, api: Api, job: int, request: Request) -> None:
        api.summary(job)  # This also finds the cluster's certificate authority.
        login = api.login._replace(authority=api.connection.authority)
        if len(text := json.dumps(request)) > exec_protocol.MAX_MESSAGE:
            raise BadInput("the command is longer than 1M")
        self._credit = threading.Semaphore(exec_protocol.STDIN_BLOCKS_AHEAD)
        self._over, self._open = False, contextlib.ExitStack()
        self._input_error: Exception | None = None
        try:
            dialled = connect(**exec_protocol.connect_options(login, f"/jobs/{job}/exec"))
            self._link = self._open.enter_context(dialled)
        except (OSError, WebSocketException) as error:
            raise Unreachable(f"cannot reach the cluster at {login.url}: {error}") from None
        try:
            self._send(text)
            parse_reply(self._receive())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Hang up the command, if it is still running."""
        self._over = True
        self._credit.release()
        self._open.close()

    def feed(self, blocks: Iterator[bytes]) -> None:
        """Send these blocks as its stdin, from a thread."""

        def run() -> None:
            try:
                for block in blocks:
                    self._credit.acquire()
                    if self._over:
                        return
                    self._send(exec_protocol.STDIN + block)
            except Exception as error:  # The command must not take a part of its input for all.
                self._input_error = error
                self._link.close()
            else:
                self._send(exec_protocol.STDIN)

        threading.Thread(target=run, daemon=True).start()

    def control(self, **fields: object) -> None:
        """Send a signal or a size from a thread, as a handler may have interrupted a send."""
        threading.Thread(target=self._send, args=[json.dumps(fields)], daemon=True).start()

    def follow(self, write: Callable[[bool, bytes], object]) -> int:
        """Return its exit status. `write` is told whether the output is stderr."""
        while True:
            if isinstance(message := self._receive(), bytes):
                write(message[:1] == exec_protocol.STDERR, message[1:])
            elif "status" in (reply := parse_reply(message)):
                if reply.get("detail"):
                    write(True, f"runrig: {reply['detail']}\n".encode(errors="replace"))
                return reply["status"]
            elif reply.get("taken"):
                self._credit.release()

    def _send(self, message: str | bytes) -> None:
        with contextlib.suppress(OSError, WebSocketException):  # The reader will find out.
            self._link.send(message)

    def _receive(self) -> str | bytes:
        try:
            message: str | bytes = self._link.recv()
        except WebSocketException:
            if self._input_error:
                raise self._input_error from None
            raise Unreachable("the connection to the command was lost, so it was hung up") from None
        return message


def parse_reply(message: str | bytes) -> _Reply:
    reply: _Reply = json.loads(message)
    if not (error := reply.get("error")):
        return reply
    if error["code"] == "unavailable":
        raise Unreachable(error["message"])
    if error["code"] == "invalid":
        raise BadInput(error["message"])
    raise Refused(error["code"], error["message"])


def run(
    api: Api, job: int, request: Request, data: bytes | Iterable[bytes]
) -> CompletedProcess[bytes]:
    streams = bytearray(), bytearray()
    with contextlib.closing(Exec(api, job, request)) as command:
        command.feed(_blocks(data))
        status = command.follow(lambda is_stderr, block: streams[is_stderr].extend(block))
    return CompletedProcess(request["command"], status, *map(bytes, streams))


def _blocks(data: bytes | Iterable[bytes]) -> Iterator[bytes]:
    for piece in [data] if isinstance(data, bytes | bytearray | memoryview) else data:
        for at in range(0, len(piece), exec_protocol.BLOCK):
            yield bytes(piece[at : at + exec_protocol.BLOCK])
