"""One container, as its runner sees it: a folder with its script and pipes, and its processes."""

import os
import select
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

from runrig_agent.runner.containers import arguments, script
from runrig_agent.runner.messages import Image, Open
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Account
from runrig_agent.system import process_tree

ANSWER_TIMEOUT = 30.0
LONGEST_REPORT = 1 << 12

_LINK = "container"  # In an allocation's folder, it leads to the folder of its container.


class Container:
    def __init__(self, opening: Open, image: Image, runner: str, account: Account) -> None:
        self.init = 0  # This is its first process, once that has been found.
        self._image, self._runner, self._allocation = image, runner, opening.folder
        self._account = account
        self._own: set[int] = set()  # These processes are its script's, and not the task's.
        self._report = b""
        self._pipes: dict[str, int] = {}
        name = f"{os.path.basename(opening.folder)}.container"
        self.folder = slots.make(opening.slots, name, account, give=False)

    @property
    def report_pipe(self) -> int:
        return self._pipes["report"]

    @property
    def report(self) -> list[str]:
        return self._report.decode(errors="replace").split("\n")[:-1]

    def prepare(self, text: bytes) -> None:
        """Fill its folder. The account gets what is in it, and cannot replace any of that."""
        os.symlink(self.folder, f"{self._allocation}/{_LINK}")
        with open(f"{self.folder}/script", "xb") as file:
            os.fchmod(file.fileno(), 0o400)
            file.write(text)
        os.mkdir(f"{self.folder}/home", 0o700)
        for name in script.PIPES:
            self._pipes[name] = self.make_pipe(name)
        for name in ("script", "home"):
            self._account.give(f"{self.folder}/{name}")
        os.chmod(self.folder, 0o711)

    def make_pipe(self, name: str) -> int:
        os.mkfifo(path := f"{self.folder}/{name}", 0o600)
        self._account.give(path)
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def read_report(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self.report_pipe, LONGEST_REPORT)
            self._report = (self._report + data)[:LONGEST_REPORT]

    def find_processes(self) -> list[int]:
        """Call this while its script waits at the gate. Return that script's processes."""
        depth = _namespace_depth(os.getpid())
        inside = (p for p in process_tree.descendants(os.getpid()) if _namespace_depth(p) > depth)
        self.init = next(inside, 0) or self._ask_for_init()
        if self.init:
            self._own = {self.init, *process_tree.descendants(self.init)}
            with suppress(OSError), open(f"{self.folder}/init", "x") as file:
                file.write(str(self.init))
        return sorted(self._own)

    def members(self) -> list[int]:
        """The task's processes. The command's own comes first, while it runs."""
        inside = process_tree.descendants(self.init) if self.init else []
        return [pid for pid in inside if pid not in self._own]

    def open_gate(self) -> None:
        os.write(self._pipes["gate"], b"\n")

    def release(self) -> None:
        """Let its script end. The runtime then removes the container, and exits."""
        for name in self._pipes.keys() & {"gate", "hold"}:
            os.close(self._pipes.pop(name))

    def remove(self) -> None:
        """Have the runtime remove it, where that did not happen by itself."""
        self.release()
        image, self.init = self._image, 0
        if argv := arguments.to_remove(image.runtime, image.program, self._runner):
            _ask(argv, image.env)

    def close(self) -> None:
        while self._pipes:
            os.close(self._pipes.popitem()[1])
        slots.remove(self.folder)
        with suppress(OSError):
            os.unlink(f"{self._allocation}/{_LINK}")

    def _ask_for_init(self) -> int:
        """Docker's containers are children of its daemon, and not of the runner."""
        name = arguments.container_name(self._runner)
        argv = (self._image.program, "container", "inspect", "--format={{.State.Pid}}", name)
        answer = _ask(argv, self._image.env).strip()
        return int(answer) if answer.isdigit() else 0


def folder_of(allocation: str) -> str | None:
    """Find the folder of an allocation's container, if it has one now."""
    try:
        return os.readlink(f"{allocation}/{_LINK}")
    except OSError:
        return None


def processes_of(allocation: str) -> list[int]:
    try:
        with open(f"{allocation}/{_LINK}/init") as file:
            return process_tree.descendants(int(file.read()))
    except (OSError, ValueError):
        return []


def _namespace_depth(pid: int) -> int:
    return process_tree.read(pid, "status").partition(b"NSpid:")[2].split(b"\n")[0].count(b"\t")


def _ask(argv: Sequence[str], env: Mapping[str, str]) -> bytes:
    """Run one of the runtime's commands, and return its first line. A failure gives nothing."""
    read_end, write_end = os.pipe()
    streams = [
        (os.POSIX_SPAWN_DUP2, write_end, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    with open(read_end, "rb", buffering=0) as pipe:
        try:
            pid = os.posix_spawn(argv[0], list(argv), env, file_actions=streams)
        except OSError:
            return b""
        finally:
            os.close(write_end)
        answer = b""
        while select.select([pipe], [], [], ANSWER_TIMEOUT)[0] and (data := pipe.read(256)):
            answer += data
    os.kill(pid, signal.SIGKILL)  # It has exited, unless it hangs.
    os.waitpid(pid, 0)
    return answer.partition(b"\n")[0]
