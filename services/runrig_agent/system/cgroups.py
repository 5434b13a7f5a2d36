"""Control groups, v2 or v1: the limits that this process is under, and groups for runners."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

V2, V1, WATCHDOG = "cgroup-v2", "cgroup-v1", "watchdog"
MEGABYTE = 1 << 20


class Place(NamedTuple):
    kind: str
    mount: str
    path: str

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


def _write(folder: str, name: str, value: object) -> None:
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


def make_parent(name: str, place: Place | None) -> Place | None:
    """Make a group under which runners can be given memory limits, if that is allowed."""
    if place is None:
        return None
    try:
        base = _divide(place) if place.kind == V2 else place.path
        if base is None:
            return None
        parent = os.path.join(base, name)
        os.makedirs(parent, exist_ok=True)
        if place.kind == V2:
            _write(parent, "cgroup.subtree_control", "+memory")
    except OSError:
        return None
    return place._replace(path=parent)


def _is_delegated(path: str, mount: str) -> bool:
    """Being able to write to a group is not enough. If systemd manages it, a task that is killed
    for memory inside it has the whole unit stopped."""
    if path == mount:  # This is a container's own root.
        return True
    for mark in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(path, mark) == b"1"
    # Before systemd 251 only root can read a mark, but a delegated group is given to its user.
    return os.stat(path).st_uid == os.geteuid() != os.stat(os.path.dirname(path)).st_uid


def _divide(place: Place) -> str | None:
    """In v2, only a group with no processes of its own can pass a controller to its children.

    So Runrig's processes move into a leaf. Others' are not Runrig's to move, and where there
    are any, as in a login session, the watchdog takes over.
    """
    own = place.path
    base = os.path.dirname(own) if os.path.basename(own) == "runrig-services" else own
    if not _is_delegated(base, place.mount):
        return None
    if "memory" not in read(base, "cgroup.controllers").split():
        return None
    if "memory" not in read(base, "cgroup.subtree_control").split():
        pids = members(base)
        ours = ("runrig", "beam.smp", "epmd", "erl_child_setup", "inet_gethost")
        for pid in pids:
            if pid != 1 and not any(word in read(f"/proc/{pid}", "cmdline") for word in ours):
                return None
        leaf = os.path.join(base, "runrig-services")
        os.makedirs(leaf, exist_ok=True)
        for pid in pids:
            _write(leaf, "cgroup.procs", pid)
        _write(base, "cgroup.subtree_control", "+memory")
    return base


def members(path: str) -> list[int]:
    return [int(pid) for pid in read(path, "cgroup.procs").split()]


def remove(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)


class Group:
    """One runner's group. The runner lives in it, so its tasks are limited from their birth.

    Joining a group can take many milliseconds, which a spare runner spends ahead of time.
    """

    def __init__(self, kind: str, path: str) -> None:
        """Make the group, and move this process into it."""
        self.kind, self.path = kind, path
        self._limit: int | None = None
        os.makedirs(path, exist_ok=True)
        _write(path, "cgroup.procs", os.getpid())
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
            _write(self.path, "memory.max", memory or "max")
            self._if_there("memory.swap.max", 0 if memory else "max")
        else:  # The kernel keeps memory + swap at or above memory.
            self._if_there("memory.memsw.limit_in_bytes", -1)
            _write(self.path, "memory.limit_in_bytes", memory or -1)
            self._if_there("memory.memsw.limit_in_bytes", memory or -1)
        self._limit = memory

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
                _write(self.path, "cgroup.procs", pid)
                if offer_to_oom_killer:
                    _write(f"/proc/{pid}", "oom_score_adj", 1000)

    def oom_kills(self) -> int:
        return _count(self._events, b"oom_kill")

    def shared_memory(self) -> int:
        """Return the bytes that its tasks left in tmpfs, which outlast them."""
        return _count(self._stat, b"shmem")

    def _if_there(self, name: str, value: object) -> None:
        if os.path.exists(os.path.join(self.path, name)):
            _write(self.path, name, value)
