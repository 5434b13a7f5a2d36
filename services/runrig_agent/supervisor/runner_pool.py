"""Runner processes: starting them, keeping spares warm, finding them again, clearing up after."""

import asyncio
import errno
import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgpack import Unpacker

from runrig_agent.ipc import journal
from runrig_agent.runner import guardian, messages
from runrig_agent.runner.process.launch import MARK
from runrig_agent.supervisor.guardian_link import GuardianLink
from runrig_agent.system import cgroups, process_tree
from runrig_agent.system.threads import Background
from runrig_shared.events.orchestrator import Order

SPARES = 2
KEEP_IDLE = 60.0  # Runners beyond the spares are kept this long.
RESPAWN_DELAY = 1.0  # Runners that cannot start must not spin.

log = logging.getLogger("runrig.agent")


class Runner:
    """The agent's end of one runner's socket."""

    def __init__(self, name: str, link: socket.socket) -> None:
        self.name, self.link = name, link
        self.adopted = True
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
    def __init__(self, folder: Path, parent: cgroups.Parent | None) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._parent = folder, parent
        self._handle = os.open(folder, os.O_RDONLY)
        self._runners: dict[str, Runner] = {}
        self._idle: list[Runner] = []
        self._guardian = GuardianLink(folder.parent / "runners.log", parent)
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
        if runner.adopted:  # It may be of an older release.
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
            self._clearing.start(self._clear(name, on_death))
            return None
        runner.on_death = on_death
        return runner

    def clear_all_but(self, wanted: set[str]) -> None:
        for leftover in self._folder.iterdir():
            if leftover.name not in wanted:
                self._clearing.start(self._clear(leftover.name, lambda: None))

    async def clear_leftovers(self) -> None:
        """End all that an earlier agent left running."""
        self.clear_all_but(set())
        await self._clearing.wait()

    async def close(self, busy_too: bool = False) -> None:
        """Idle runners go with the agent. Busy ones stay, to be adopted, unless they go too."""
        self._closed = True
        for runner in list(self._runners.values()):
            if busy_too:
                runner.on_death = lambda: None
            if busy_too or runner in self._idle:
                self._drop(runner)
            runner.hang_up()
        await self._clearing.wait(timeout=3)
        await self._guardian.close(wait=all(each.adopted for each in self._runners.values()))
        if self._parent:
            cgroups.remove(self._parent.path)
        os.close(self._handle)

    def _address(self, name: str) -> str:
        return f"/proc/self/fd/{self._handle}/{name}"  # A socket's path must fit in 108 bytes.

    def _spawn(self) -> Runner:
        name = secrets.token_hex(8)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address(name))
            listener.listen()
            runner = self._connect(name)  # Connect first, so it cannot wait for a dead agent.
            runner.adopted = False
            try:
                self._guardian.fork(name, listener)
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
        self._clearing.start(self._clear(runner.name, lambda: runner.on_death()))

    async def _clear(self, name: str, then: Callable[[], None]) -> None:
        """Kill a runner, and whatever it left behind. Only then is its room free."""
        groups, pause = self._parent.groups_of(name) if self._parent else [], 0.005
        while (leftovers := _leftovers(name, groups)) or self._is_guarded(name):
            # The runner goes first, or it could record the death of a task as a result.
            process_tree.send(sorted(leftovers, key=_is_runner, reverse=True), signal.SIGKILL)
            if pause > 0.1:  # A task may have stopped the guardian.
                process_tree.send(_marked(guardian.NO_NAME), signal.SIGCONT)
            await asyncio.sleep(pause := min(2 * pause, 1))
        for group in groups:
            cgroups.remove(group)
        (self._folder / name).unlink(missing_ok=True)
        then()

    def _is_guarded(self, name: str) -> bool:
        """A guardian keeps a dead runner's socket open until all that runner's tasks are gone."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            return probe.connect_ex(self._address(name)) in (0, errno.EAGAIN)


def _leftovers(name: str, groups: list[str]) -> set[int]:
    return set(_marked(name)).union(*map(cgroups.members, groups))


def _marked(name: str) -> list[int]:
    mark = f"{MARK}={name}".encode()
    everyone = process_tree.everyone()
    return [pid for pid in everyone if mark in process_tree.read(pid, "environ").split(b"\0")]


def _is_runner(pid: int) -> bool:
    return guardian.MODULE.encode() in process_tree.read(pid, "cmdline").split(b"\0")
