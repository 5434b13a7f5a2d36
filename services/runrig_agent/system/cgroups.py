"""Control groups, v2 or v1: the limits that this process is under, and groups for runners."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from runrig_shared.units import MILLI

V2, V1, WATCHDOG = "cgroup-v2", "cgroup-v1", "watchdog"
MEGABYTE = 1 << 20


class Weights(NamedTuple):
    file: str
    least: int
    usual: int  # A new group has this, and so in effect does a process of nice 0.
    most: int


WEIGHTS = {V2: Weights("cpu.weight", 1, 100, 10_000), V1: Weights("cpu.shares", 2, 1024, 1 << 18)}


class Parent(NamedTuple):
    """Where runners' groups go."""

    kind: str
    path: str
    cpu_prefix: str  # With a runner's name, it is that runner's CPU group. Empty if there is none.
    weight_of_cpu: float

    @classmethod
    def parse(cls, words: list[str]) -> "Parent":
        kind, path, cpu_prefix, weight_of_cpu = words
        return cls(kind, path, cpu_prefix, float(weight_of_cpu))

    def groups_of(self, runner: str) -> list[str]:
        """Its memory group comes first. Only v1 has another for CPUs."""
        is_apart = self.kind == V1 and self.cpu_prefix
        return [f"{self.path}/{runner}", *([self.cpu_prefix + runner] if is_apart else [])]

    def weight(self, millicpus: int) -> int:
        bounds = WEIGHTS[self.kind]
        return min(max(bounds.least, round(self.weight_of_cpu * millicpus / MILLI)), bounds.most)


class Place(NamedTuple):
    kind: str
    mount: str
    path: str
    is_named: bool = False  # The agent was told to use it, and is not in it.

    def upward(self) -> Iterator[str]:
        """Yield this group and its ancestors, any of which may set a limit."""
        path = self.path
        while len(path) >= len(self.mount):
            yield path
            path = os.path.dirname(path)


def read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name)) as file:
            return file.read()
    except OSError:
        return ""


def write(folder: str, name: str, value: object) -> None:
    file = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        os.write(file, str(value).encode())
    finally:
        os.close(file)


def _count(file: int, name: bytes) -> int:
    """Read a counter from a file with a name and a number on each line."""
    words = os.pread(file, 4096, 0).split()
    return int(words[words.index(name) + 1]) if name in words else 0


def own_place(controller: str, proc: str = "/proc/self") -> Place | None:
    """Find this process's group in whichever hierarchy has `controller`."""
    groups = {}
    for line in read(proc, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), path))
    for line in read(proc, "mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        (root, mount), (kind, *_, options) = before.split()[3:5], after.split()
        if kind == "cgroup" and controller in options.split(",") and controller in groups:
            version, path = V1, groups[controller]
        elif kind == "cgroup2" and controller not in groups and "" in groups:
            version, path = V2, groups[""]
        else:
            continue
        inside = os.path.relpath(path, root)  # A container sees only part of the hierarchy.
        if not inside.startswith(".."):
            return Place(version, mount, os.path.normpath(os.path.join(mount, inside)))
    return None


def members(path: str) -> list[int]:
    return [int(pid) for pid in read(path, "cgroup.procs").split()]


def remove(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)


def _join(path: str) -> None:
    os.makedirs(path, exist_ok=True)
    write(path, "cgroup.procs", os.getpid())


class Group:
    """One runner's group. The runner lives in it, so its tasks are limited from their birth.

    Joining a group can take many milliseconds, which a spare runner spends ahead of time.
    """

    def __init__(self, parent: Parent, runner: str) -> None:
        """Make the group, and move this process into it."""
        self._parent, kind = parent, parent.kind
        path, *for_cpu = parent.groups_of(runner)
        self.kind, self.path = kind, path
        self._limit: int | None = None
        self._weight = WEIGHTS[kind].usual
        _join(path)
        self._joined = [path]
        for other in for_cpu:
            with suppress(OSError):  # A real-time process is refused, and needs no weight.
                _join(other)
                self._joined.append(other)
        self._cpu_group = parent.cpu_prefix and parent.cpu_prefix + runner
        events = "memory.events" if kind == V2 else "memory.oom_control"
        self._events = os.open(os.path.join(path, events), os.O_RDONLY)
        self._stat = os.open(os.path.join(path, "memory.stat"), os.O_RDONLY)
        self._score = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        self._own_score = os.read(self._score, 16)

    def limit(self, memory: int | None) -> None:
        """Swap is limited too, or a task past its limit would crawl instead of failing."""
        if memory == self._limit:
            return
        if self.kind == V2:
            write(self.path, "memory.max", memory or "max")
            self._if_there("memory.swap.max", 0 if memory else "max")
        else:  # The kernel keeps memory + swap at or above memory.
            self._if_there("memory.memsw.limit_in_bytes", -1)
            write(self.path, "memory.limit_in_bytes", memory or -1)
            self._if_there("memory.memsw.limit_in_bytes", memory or -1)
        self._limit = memory

    def weigh(self, millicpus: int) -> None:
        """A weight, unlike a quota, holds a task back only while another wants the CPU."""
        weight = self._parent.weight(millicpus)
        if self._cpu_group and weight != self._weight:
            with suppress(OSError):
                write(self._cpu_group, WEIGHTS[self.kind].file, weight)
                self._weight = weight

    def limit_next_task(self, memory: int) -> None:
        """What earlier tasks left in tmpfs is still charged to this group, so it comes on top."""
        with suppress(OSError):  # Then the old limit stays.
            self.limit(memory + self.shared_memory() // MEGABYTE * MEGABYTE)

    def offer_to_oom_killer(self, offered: bool) -> None:
        """The kernel must pick a task, and not its runner. So the runner takes the worst score
        while it starts one: set afterwards, it would miss whatever the task had forked by then."""
        with suppress(OSError):
            os.write(self._score, b"1000" if offered else self._own_score)

    def take_in(self, pids: list[int], offer_to_oom_killer: bool) -> None:
        """Move processes that a container runtime has put in its own group, if that is allowed."""
        for pid in pids:
            with suppress(OSError):
                for path in self._joined:
                    write(path, "cgroup.procs", pid)
                if offer_to_oom_killer:
                    write(f"/proc/{pid}", "oom_score_adj", 1000)

    def oom_kills(self) -> int:
        return _count(self._events, b"oom_kill")

    def shared_memory(self) -> int:
        """Return the bytes that its tasks left in tmpfs, which outlast them."""
        return _count(self._stat, b"shmem")

    def _if_there(self, name: str, value: object) -> None:
        if os.path.exists(os.path.join(self.path, name)):
            write(self.path, name, value)
