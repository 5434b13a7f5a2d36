"""A runner's descendants. It is their subreaper, so none can leave by forking or by setsid."""

import os
import signal
import time
from contextlib import suppress

from runrig_agent.system import syscalls

FREEZING = 0.2

_PR_SET_CHILD_SUBREAPER = 36
_TICKS = os.sysconf("SC_CLK_TCK")


def adopt_orphans() -> None:
    syscalls.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""  # The process has just gone.


def status_fields(pid: int | str) -> list[bytes]:
    """Return the state, parent, group, session and so on. The name before may hold anything."""
    return read(pid, "stat").rpartition(b")")[2].split()


def cpu_time(pid: int, own: bool = True) -> float:
    """Return the CPU seconds of a process's reaped children, and its own if asked for."""
    return sum(map(int, status_fields(pid)[11 if own else 13 : 15])) / _TICKS


def has_variable(pid: int, name: str) -> bool:
    return f"\0{name}=".encode() in b"\0" + read(pid, "environ")


def everyone() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def children(pid: int) -> list[int]:
    family = _family(pid)
    return _children(pid) if family is None else family.get(pid, [])


def descendants(root: int) -> list[int]:
    family, found = _family(root), [root]
    for pid in found:
        found += _children(pid) if family is None else family.get(pid, ())
    return found[1:]


def _family(root: int) -> dict[int, list[int]] | None:
    """List every process's children, but only if the kernel does not list them itself."""
    if os.path.exists(f"/proc/{root}/task/{root}/children"):
        return None
    family: dict[int, list[int]] = {}
    for pid in everyone():
        if fields := status_fields(pid):
            family.setdefault(int(fields[1]), []).append(pid)
    return family


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for each in threads for child in read(pid, f"task/{each}/children").split()]


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def send_to_all(root: int, number: int) -> None:
    """Send SIGSTOP or SIGKILL to all descendants, also those being forked meanwhile."""
    sent: set[int] = set()
    while new := set(descendants(root)) - sent:
        send(sorted(new), number)
        sent |= new


def freeze(pids: list[int]) -> None:
    """Stop them, and give those in a system call a moment to finish it."""
    send(pids, signal.SIGSTOP)
    deadline = time.monotonic() + FREEZING
    for pid in pids:
        while status_fields(pid)[:1] in ([b"R"], [b"D"]) and time.monotonic() < deadline:
            time.sleep(0.001)


def open_to_write(pids: list[int], path: str) -> dict[str, bool]:
    """The files at or under `path` that they have open for writing, and whether each is a log.

    A log is one of a folder's files that is only appended to, so any copy of it is sound.
    """
    found: dict[str, bool] = {}
    for pid in pids:
        with suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError, IndexError):
                    file = os.readlink(f"/proc/{pid}/fd/{name}")
                    if f"{file}/".startswith(f"{path}/"):
                        flags = int(read(pid, f"fdinfo/{name}").split(b"flags:")[1].split()[0], 8)
                        if flags & os.O_ACCMODE != os.O_RDONLY:
                            is_log = bool(flags & os.O_APPEND) and file != path
                            found[file] = found.get(file, True) and is_log
    return found


def memory(pids: list[int], worth_checking: int) -> int:
    """Memory that cannot be paged out to a file.

    Summing counts pages shared by forks many times. Sharing them out is slow, so it is done only
    when the sum is above `worth_checking`.
    """
    rough = {pid: _kilobytes(read(pid, "status"), b"RssAnon:", b"RssShmem:") for pid in pids}
    if len(pids) < 2 or sum(rough.values()) <= worth_checking:
        return sum(rough.values())
    return sum(
        _kilobytes(read(pid, "smaps_rollup"), b"Pss_Anon:", b"Pss_Shmem:") or size
        for pid, size in rough.items()
    )


def own_peak() -> int:
    """Unlike the figure of getrusage, this one owes nothing to the process that started us."""
    return _kilobytes(read("self", "status"), b"VmHWM:")


def _kilobytes(text: bytes, *names: bytes) -> int:
    return sum(int(line.split()[1]) << 10 for line in text.splitlines() if line.startswith(names))
