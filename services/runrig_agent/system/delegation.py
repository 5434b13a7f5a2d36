"""Finding a control group that the agent may divide among its runners, or saying why not."""

import errno
import logging
import os
from contextlib import suppress

import psutil

from runrig_agent.system.cgroups import (
    V1,
    V2,
    WEIGHTS,
    Parent,
    Place,
    members,
    own_place,
    read,
    write,
)
from runrig_shared.units import MILLI

FOR_TASKS = "RUNRIG_CGROUP"
LEAF = "runrig-services"
MOST_MOVES = 5

_OUR_PROGRAMS = ("runrig", "beam.smp", "epmd")

log = logging.getLogger("runrig.agent")


class Unusable(Exception):
    """Says why a group cannot be divided, and what would mend that."""


def places() -> tuple[Place | None, Place | None]:
    """Return the groups whose memory and CPUs the tasks share.

    Before version 254, systemd cannot start a service again while its group is divided. So the
    shipped units name the group of another service, which is never restarted.
    """
    memory, named = own_place("memory"), os.environ.get(FOR_TASKS)
    if not (named and memory and memory.kind == V2):
        return memory, own_place("cpu")
    path = os.path.normpath(f"{memory.mount}/{named}")
    if os.geteuid() == 0 and os.path.isdir(path):
        return (place := Place(V2, memory.mount, path, is_named=True)), place
    why = "only root can move tasks there" if os.geteuid() else "there is no such cgroup"
    log.warning("%s=%s is ignored: %s", FOR_TASKS, named, why)
    return memory, own_place("cpu")


def make_parent(name: str, memory: Place | None, cpu: Place | None, millicpus: int) -> Parent:
    """Make a group under which runners get memory limits, and weights too if `cpu` allows."""
    if memory is None:
        raise Unusable("no cgroup file system with the memory controller is mounted")
    try:
        if os.statvfs(memory.path).f_flag & os.ST_RDONLY:
            raise Unusable(
                f"{memory.mount} is read-only, as in most containers: mount it writable to use it"
            )
        base = _divide(memory) if memory.kind == V2 else memory.path
        path = os.path.join(base, name)
        os.makedirs(path, exist_ok=True)
        if memory.kind == V2:
            write(path, "cgroup.subtree_control", "+memory")
    except OSError as error:
        raise Unusable(f"it cannot divide the cgroup {memory.path}: {error.strerror}") from None
    prefix = _allow_weights(path, cpu) if cpu and cpu.kind == memory.kind else ""
    weights = WEIGHTS[memory.kind]
    # A task that takes all of a large node must still fit under the kernel's highest weight.
    return Parent(memory.kind, path, prefix, min(weights.usual, weights.most * MILLI / millicpus))


def _allow_weights(parent: str, cpu: Place) -> str:
    """Return what goes before a runner's name to make its CPU group, or "" if it can have none."""
    if cpu.kind == V1:
        # With a parent of their own, all the tasks together would weigh as one other process.
        is_allowed = os.access(cpu.path, os.W_OK) and read(cpu.path, WEIGHTS[V1].file)
        return f"{cpu.path}/{os.path.basename(parent)}-" if is_allowed else ""
    base = os.path.dirname(parent)
    if "cpu" in read(base, "cgroup.controllers").split():
        with suppress(OSError):  # Some kernels refuse while there are real-time processes.
            for group in (base, parent):
                write(group, "cgroup.subtree_control", "+cpu")
            return f"{parent}/"
    return ""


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


def _divide(place: Place) -> str:
    """In v2, only a group with no processes of its own can pass a controller to its children.

    So Runrig's processes move into a leaf. Others' are not Runrig's to move.
    """
    own = place.path
    base = os.path.dirname(own) if os.path.basename(own) == LEAF else own
    if not (place.is_named or _is_delegated(base, place.mount)):
        raise Unusable(
            f"the cgroup {base} is not delegated: start it in a systemd unit with Delegate=yes"
        )
    if "memory" not in read(base, "cgroup.controllers").split():
        raise Unusable(f"the cgroup {base} was not given the memory controller")
    moves = 0
    while "memory" not in read(base, "cgroup.subtree_control").replace("+", "").split():
        pids = members(base)
        if not place.is_named and (found := strangers(pids)):
            raise Unusable(f"it shares the cgroup {base} with {found[0]}: give it one of its own")
        os.makedirs(leaf := os.path.join(base, LEAF), exist_ok=True)
        for pid in pids:
            with suppress(ProcessLookupError):
                write(leaf, "cgroup.procs", pid)
        try:
            write(base, "cgroup.subtree_control", "+memory")
        except OSError as error:  # One of them may have forked before it was moved.
            if error.errno != errno.EBUSY or (moves := moves + 1) == MOST_MOVES:
                raise
    return base


def strangers(pids: list[int]) -> list[str]:
    """Name those that are neither Runrig's nor its broker's, nor were started by one that is."""
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            family = [process, *(each for each in process.parents() if each.pid in pids)]
            if pid != 1 and not any(map(_is_ours, family)) and process.cmdline():
                found.append(f"{process.name()} (pid {pid})")
    return found


def _is_ours(process: psutil.Process) -> bool:
    command = read(f"/proc/{process.pid}", "cmdline")
    return any(word in command for word in _OUR_PROGRAMS)
