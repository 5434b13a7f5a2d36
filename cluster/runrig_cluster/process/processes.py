"""Starts a cluster's processes, and records them in its home so that any command can stop them."""

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from runrig_shared.errors import BadInput, StoreError
from runrig_shared.files.private_files import read_record, write_record
from runrig_shared.home import Home

FORMAT = 1
MAIN = "main"
BROKER_PROCESSES = ("broker", "epmd")
STOP_TIMEOUT = 20.0
STARTED_AFTER = 20.0  # A service that ran this long did not fail to start.
MAX_LOG_BYTES = 10 << 20
# Each node holds up to three connections. Erlang sizes a table by this, so it is not unlimited.
OPEN_FILES = 65_536
_REACHED_BY_NODES = ("broker", "gateway")


@dataclass(frozen=True)
class Program:
    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    version: str = ""  # A running copy with another version must be replaced.


def own_program(name: str, home: Home) -> Program:
    return Program(name, [sys.executable, "-P", "-m", "runrig_cluster", name, str(home.path)])


def log_of(home: Home, name: str) -> Path:
    return home.logs / f"{name}.log"


def start(home: Home, program: Program, to_log: bool = True) -> subprocess.Popen[bytes]:
    home.logs.mkdir(mode=0o700, exist_ok=True)
    with open(log_of(home, program.name), "ab") as log:
        return subprocess.Popen(
            program.argv,
            env=program.env,
            stdin=subprocess.DEVNULL,
            stdout=log if to_log else None,
            stderr=log if to_log else None,
            cwd=home.path,
            start_new_session=True,
            preexec_fn=lambda: _prepare_child(program),
        )


def _prepare_child(program: Program) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if program.name in _REACHED_BY_NODES:  # The usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def record(home: Home, name: str, pid: int, **more: object) -> None:
    write_record(home.run / f"{name}.json", FORMAT, {"pid": pid, "born": _start_time(pid), **more})


def record_failures(home: Home, name: str, failures: int, error: Exception) -> None:
    """Record failures for `runrig up` to report, for a service with no process of its own."""
    cause = str(error) if isinstance(error, StoreError) else f"{type(error).__name__}: {error}"
    found = {"pid": None, "born": None, "failures": failures, "error": cause}
    with suppress(OSError):  # The disk may be full, and the error is in the log too.
        write_record(home.run / f"{name}.json", FORMAT, found)


def last_record(home: Home, name: str) -> dict[str, Any]:
    try:
        return read_record(home.run / f"{name}.json", FORMAT) or {}
    except BadInput:
        return {}


def is_alive(found: dict[str, Any]) -> bool:
    return bool(found) and found["born"] is not None and found["born"] == _start_time(found["pid"])


def running(home: Home) -> dict[str, dict[str, Any]]:
    records = {path.stem: last_record(home, path.stem) for path in home.run.glob("*.json")}
    return {name: found for name, found in sorted(records.items()) if is_alive(found)}


def stop(home: Home, names: Iterable[str], timeout: float = STOP_TIMEOUT) -> None:
    """Stop the agent before the services, so that it can say goodbye, and the broker last."""
    names = set(names)
    services = names - {MAIN, "agent", *BROKER_PROCESSES}
    for tier in ({MAIN}, {"agent"}, services, {"broker"}, {"epmd"}):
        records = [last_record(home, name) for name in tier & names]
        pids = [found["pid"] for found in records if is_alive(found)]
        terminate(pids, timeout, descendants="broker" in tier)
        for name in tier & names:
            (home.run / f"{name}.json").unlink(missing_ok=True)


def terminate(pids: list[int], timeout: float, descendants: bool = False) -> None:
    """Send SIGTERM and, after `timeout`, SIGKILL. With `descendants`, these must end too."""
    born = {pid: _start_time(pid) for pid in pids}
    for pid in pids if descendants else ():
        with suppress(psutil.Error):
            children = psutil.Process(pid).children(recursive=True)
            born |= {child.pid: _start_time(child.pid) for child in children}
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + timeout
        while pids := [p for p, at in born.items() if at and _start_time(p) == at]:
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)


def runners(home: Home, busy: bool = False) -> list[int]:
    """The runners of the cluster's own agent, which outlive it, and their guardians."""
    names = {path.name for path in (home.agent / "runners").glob("*")}
    found = [
        process
        for process in (psutil.process_iter(["cmdline"]) if names else ())
        if "runrig_agent.runner" in (process.info["cmdline"] or ()) and _runner_of(process) in names
    ]
    if busy:
        return [process.pid for process in found if _has_children(process)]
    return list({pid for process in found for pid in (process.pid, *_guardian_of(process))})


def _runner_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get("RUNRIG_RUNNER")
    except psutil.Error:
        return None


def _guardian_of(runner: psutil.Process) -> list[int]:
    with suppress(psutil.Error):
        if (parent := runner.parent()) and parent.cmdline() == runner.cmdline():
            return [parent.pid]
    return []


def _has_children(process: psutil.Process) -> bool:
    """A guardian's runner does not count as a child. The two have the same command line."""
    try:
        own = process.cmdline()
        return any(child.as_dict(["cmdline"])["cmdline"] != own for child in process.children())
    except psutil.Error:
        return False


class Housekeeping:
    """Rotates logs, and reaps children from before an exec. Make it before starting any child."""

    EVERY = 30.0

    def __init__(self, home: Home) -> None:
        self._home = home
        self._inherited = [child.pid for child in psutil.Process().children()]

    def run(self) -> None:
        self._inherited = [pid for pid in self._inherited if not os.waitpid(pid, os.WNOHANG)[0]]
        for log in (*self._home.logs.glob("*.log"), self._home.agent / "runners.log"):
            with suppress(OSError):
                if log.stat().st_size > MAX_LOG_BYTES:  # It is open, so truncate it in place.
                    log.with_suffix(".old").write_bytes(log.read_bytes())
                    os.truncate(log, 0)


def _start_time(pid: int) -> str | None:
    """The boot and tick at which it started. These tell it from a later process with its pid."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
    # A zombie with threads still exiting has not yet let go of its ports and locks.
    return None if fields[0] == b"Z" and fields[17] == b"1" else f"{boot} {fields[19].decode()}"
