"""Runner processes: starting them, keeping spares warm, finding them again, clearing up after."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgpack import Unpacker

from runrig_agent.ipc import journal
from runrig_agent.runner import guardian, messages
from runrig_agent.runner.process.launch import MARK
from runrig_agent.system import cgroups, process_tree
from runrig_agent.system.threads import Background
from runrig_shared.events.orchestrator import Order

SPARES = 2
KEEP_IDLE = 60.0  # Runners beyond the spares are kept this long.
RESPAWN_DELAY = 1.0  # Runners that cannot start must not spin.

_PASSED_ON = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")  # Only the runner gets these.

log = logging.getLogger("runrig.agent")


class Runner:
    """The agent's end of one runner's socket."""

    def __init__(self, name: str, link: socket.socket) -> None:
        self.name, self.link = name, link
        self.pid: int | None = None  # It is the guardian's, or None for an adopted runner.
        self.on_message: Callable[[messages.Progress | None], None] = lambda progress: None
        self.on_death: Callable[[], None] = lambda: None
        self.expiry: asyncio.TimerHandle | None = None
        self.alive = True
        self._pack = journal.packer().pack
        self._unsent = b""
        link.setblocking(False)

    def send(self, message: messages.Message | Order) -> None:
        if isinstance(message, Order):
            data = self._pack(("order", message.model_dump(exclude={"grant"})))
        else:
            data = self._pack(messages.encode(message))
        waiting, self._unsent = bool(self._unsent), self._unsent + data
        if self.alive and not waiting:
            self._write()

    async def send_exec(self, request: messages.RunExec, descriptors: list[int]) -> None:
        """Send the descriptors first, with a message too short to be sent in pieces."""
        while True:
            if not self._unsent:
                with suppress(BlockingIOError):
                    socket.send_fds(self.link, [self._pack(("descriptors", None))], descriptors)
                    return self.send(request)
            await asyncio.sleep(0.01)

    def _write(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            self._unsent = self._unsent[self.link.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""  # Its death is seen on the reading side.
        if self._unsent:
            loop.add_writer(self.link.fileno(), self._write)
        else:
            loop.remove_writer(self.link.fileno())

    def hang_up(self) -> None:
        if self.alive:
            self.alive = False
            loop = asyncio.get_running_loop()
            loop.remove_reader(self.link.fileno())
            loop.remove_writer(self.link.fileno())
            self.link.close()


class Pool:
    def __init__(self, folder: Path, parent: cgroups.Place | None) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._parent = folder, parent
        self._handle = os.open(folder, os.O_RDONLY)
        self._runners: dict[str, Runner] = {}
        self._idle: list[Runner] = []
        self._clearing = Background()
        self._closed = False

    def take(self) -> Runner:
        runner = self._idle.pop() if self._idle else self._spawn()
        if runner.expiry:
            runner.expiry.cancel()
        if not self._idle:  # Warm later, so as not to compete with the task that is starting.
            asyncio.get_running_loop().call_later(0.5, self.warm)
        return runner

    def give_back(self, runner: Runner, reusable: bool) -> None:
        runner.on_message, runner.on_death = lambda progress: None, lambda: None
        if not reusable or not runner.alive or self._closed:
            return
        if runner.pid is None:  # An adopted runner may be of an older release.
            self._drop(runner)
        else:
            self._idle.append(runner)
            runner.expiry = asyncio.get_running_loop().call_later(KEEP_IDLE, self._expire, runner)

    def dismiss(self, runner: Runner) -> None:
        """Kill a runner and its tasks. Its `on_death` is called afterwards."""
        if runner.alive:
            runner.send(messages.Abandon())
            self._drop(runner)

    def warm(self) -> None:
        try:
            while len(self._idle) < SPARES and not self._closed:
                self._idle.insert(0, self._spawn())
        except OSError as error:
            log.warning("cannot start a spare runner: %s", error)

    def adopt(self, name: str, on_death: Callable[[], None]) -> Runner | None:
        """Find an earlier agent's runner. If it is dead, `on_death` follows its tasks' end."""
        try:
            runner = self._connect(name)
        except OSError:
            self._clearing.start(self._clear(name, None, on_death))
            return None
        runner.on_death = on_death
        return runner

    def clear_all_but(self, wanted: set[str]) -> None:
        for leftover in self._folder.iterdir():
            if leftover.name not in wanted:
                self._clearing.start(self._clear(leftover.name, None, lambda: None))

    async def clear_leftovers(self) -> None:
        """End all that an earlier agent left running."""
        self.clear_all_but(set())
        await self._clearing.wait()

    async def close(self, busy_too: bool = False) -> None:
        """Idle runners go with the agent. Busy ones stay, to be adopted, unless they go too."""
        self._closed = True
        for runner in list(self._runners.values()):
            if busy_too and runner.pid:  # While it is their reaper, none can be missed.
                runner.on_death = lambda: None
                process_tree.send([runner.pid], signal.SIGSTOP)
                process_tree.send_to_all(runner.pid, signal.SIGSTOP)
                process_tree.send_to_all(runner.pid, signal.SIGKILL)
            if busy_too or runner in self._idle:
                self._drop(runner)
            runner.hang_up()
        await self._clearing.wait(timeout=3)
        if self._parent:
            cgroups.remove(self._parent.path)
        os.close(self._handle)

    def _address(self, name: str) -> str:
        return f"/proc/self/fd/{self._handle}/{name}"  # A socket's path must fit in 108 bytes.

    def _spawn(self) -> Runner:
        name, python = secrets.token_hex(8), [sys.executable, "-P", "-X", "utf8"]
        place = (self._parent.kind, f"{self._parent.path}/{name}") if self._parent else ()
        log_path, appending = self._folder.parent / "runners.log", os.O_WRONLY | os.O_APPEND
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address(name))
            listener.listen()
            runner = self._connect(name)  # Connect first, so it cannot wait for a dead agent.
            try:
                runner.pid = os.posix_spawn(
                    sys.executable,
                    [*python, "-m", guardian.MODULE, name, *place],
                    {MARK: name}
                    | {key: os.environ[key] for key in _PASSED_ON if key in os.environ},
                    file_actions=[  # A runner must hold none of the agent's files open.
                        (os.POSIX_SPAWN_DUP2, listener.fileno(), 3),
                        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                        (os.POSIX_SPAWN_OPEN, 1, log_path, appending | os.O_CREAT, 0o600),
                        (os.POSIX_SPAWN_DUP2, 1, 2),
                    ],
                    # Some builds of Python, such as conda's, lack `setsid=True`. So the runner
                    # starts its own session, and the agent's Ctrl-C is blocked until it has.
                    setsigmask=signal.valid_signals(),
                    setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
                )
            except OSError:
                self._drop(runner)
                raise
        return runner

    def _connect(self, name: str) -> Runner:
        link = socket.socket(socket.AF_UNIX)
        try:
            link.settimeout(1)
            link.connect(self._address(name))
        except OSError:
            link.close()
            raise
        runner = self._runners[name] = Runner(name, link)
        asyncio.get_running_loop().add_reader(
            link.fileno(), self._receive, runner, journal.unpacker()
        )
        return runner

    def _receive(self, runner: Runner, unpacker: Unpacker) -> None:
        try:
            data = runner.link.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            unpacker.feed(data)
            reports = [each for each in unpacker if each]  # The others only wake the agent.
            runner.on_message(messages.Progress(*reports[-1]) if reports else None)
        else:
            self._drop(runner)
            asyncio.get_running_loop().call_later(RESPAWN_DELAY, self.warm)

    def _expire(self, runner: Runner) -> None:
        if runner in self._idle and len(self._idle) > SPARES:
            self._drop(runner)

    def _drop(self, runner: Runner) -> None:
        runner.hang_up()
        del self._runners[runner.name]
        if runner in self._idle:
            self._idle.remove(runner)
        self._clearing.start(self._clear(runner.name, runner.pid, lambda: runner.on_death()))

    async def _clear(self, name: str, pid: int | None, then: Callable[[], None]) -> None:
        """Kill whatever a runner left behind. Only then is its room free.

        Its guardian is left to exit by itself, which it does once every descendant is dead.
        """
        group, pause = f"{self._parent.path}/{name}" if self._parent else None, 0.005
        while leftovers := _leftovers(name, pid, group):
            guardians = [each for each in leftovers if guardian.is_guardian(each, name)]
            process_tree.send([each for each in leftovers if each not in guardians], signal.SIGKILL)
            process_tree.send(guardians, signal.SIGCONT)
            await asyncio.sleep(pause := min(2 * pause, 1))
        if pid:
            await asyncio.to_thread(os.waitpid, pid, 0)
        if group:
            cgroups.remove(group)
        (self._folder / name).unlink(missing_ok=True)
        then()


def _leftovers(name: str, pid: int | None, group: str | None) -> list[int]:
    found = set(cgroups.members(group) if group else ())
    mark = f"{MARK}={name}".encode()
    session = b"%d" % pid if pid else None  # The pid is not reaped, so it is not reused.
    for each in process_tree.everyone():
        fields = process_tree.status_fields(each)
        if not fields or fields[0] == b"Z":
            continue
        if fields[3] == session or mark in process_tree.read(each, "environ").split(b"\0"):
            found.add(each)
    return sorted(found)
