"""A command's processes: watched against their limits until every one of them is gone."""

import math
import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runrig_agent.attempt_queue import Queued
from runrig_agent.ipc.entry import Entry, as_detail
from runrig_agent.runner.process import kernel_peak
from runrig_agent.runner.process.launch import Launcher
from runrig_agent.system import process_tree
from runrig_agent.system.cgroups import Group
from runrig_shared.job.causes import Cause
from runrig_shared.job.process.signals import STEP, Alarm
from runrig_shared.units import format_size, format_time

GRACE = 3.0  # SIGKILL follows SIGTERM after this long.
LINGER = 0.2  # What the main process leaves, such as a `tee`, has this long to finish.
KILL_AGAIN = 0.05  # SIGKILL is repeated for whatever was being forked as it was sent.
FIRST_SAMPLE = 0.05
SLOWEST_SAMPLE = 0.5

_SIGNALS = signal.Signals.__members__


class Limits(NamedTuple):
    memory: int | None
    time: float | None
    reserved: int
    group: Group | None  # With None, memory is left to the watchdog.
    output: int | None = None  # It limits both streams together.
    warn: Alarm | None = None


class Ending(NamedTuple):
    outcome: str
    exit_code: int | None
    signal: str | None
    detail: str


class Processes:
    def __init__(self, limits: Limits) -> None:
        self.pid = 0
        self.memory = 0
        self.sampled: list[int] = []  # Its processes, when its memory was last added up.
        self.checkpoint: str | None = None
        self.is_placeholder = False  # Its main process holds a rank's room, and gets no signal.
        self.stopped = False  # It was told to stop, even if it had exited by then.
        self.on_exit: dict[int, Callable[[int], None]] = {}  # Each gets that pid's status.
        self._limits = limits
        if limits.group and limits.memory:
            limits.group.limit_next_task(limits.memory)
            limits.group.offer_to_oom_killer(True)
        self._start_clock()
        self._oom_kills = limits.group.oom_kills() if limits.group else 0
        self._status: int | None = None
        self._duration = self._cpu_time = 0.0
        self._peak = self._blocks = 0
        self._verdict: tuple[str, str] | None = None
        self._cause: Cause | None = None
        self._linger_until: float | None = None
        self._kill_at: float | None = None  # Once it is set, it is never put off.
        self._suspended_at: float | None = None
        self._terminated = self._evicted = self._killed = self._caught_writing = False
        self._warned = False

    def _start_clock(self) -> None:
        self._started, self._began = time.time(), time.monotonic()
        self._since = self._began  # The time limit counts from here.
        self._sample_at = self._began + FIRST_SAMPLE
        self._deadline = self._began + self._limits.time if self._limits.time else None

    @property
    def torn(self) -> bool:
        """Whether a signal found it writing its checkpoint, and it did not then exit cleanly."""
        return self._caught_writing and (self._killed or self._status != 0)

    @property
    def cpu_time(self) -> float:
        """That of the processes which have ended."""
        return self._cpu_time

    @property
    def peak(self) -> int:
        return self._peak

    @property
    def is_ending(self) -> bool:
        return self._status is not None or self._kill_at is not None

    @property
    def _needs_watchdog(self) -> bool:
        return self._limits.memory is not None and self._limits.group is None

    def spawn(
        self,
        launcher: Launcher,
        argv: Sequence[str],
        folder: str,
        pipes: dict[int, int],
        redirected: bool = False,
    ) -> None:
        """Start the main process, or raise `StartFailed`."""
        self.set_pid(launcher.start(argv, folder, pipes, redirected=redirected))

    def set_pid(self, pid: int) -> None:
        self.pid = pid
        if self._limits.memory and self._limits.group:
            self._limits.group.offer_to_oom_killer(False)

    def members(self) -> list[int]:
        """List all its processes."""
        return process_tree.descendants(os.getpid())

    def wake_at(self) -> float:
        deadline = None if self._suspended_at else self._deadline
        others = (self._linger_until, self._kill_at, deadline and self._warn_at())
        return min(filter(None, (self._sample_at, deadline, *others)))

    def signal(self, name: str, to: str) -> None:
        pids = self._main() if to == "main" else self.members()
        if to == "steps":
            pids = [pid for pid in pids if process_tree.has_variable(pid, STEP)]
        spared = self.pid if self.is_placeholder else None
        process_tree.send([pid for pid in pids if pid != spared], _SIGNALS.get(name, 0))

    def suspend(self) -> None:
        """Stop its processes and its clock. A task that is being stopped is left to end."""
        if not self.is_ending and not self._suspended_at:
            process_tree.send_to_all(os.getpid(), signal.SIGSTOP)
            self._suspended_at = time.monotonic()

    def resume(self) -> None:
        if self._suspended_at:
            lost, self._suspended_at = time.monotonic() - self._suspended_at, None
            self._began, self._since = self._began + lost, self._since + lost
            self._deadline = self._deadline and self._deadline + lost
            process_tree.send(process_tree.descendants(os.getpid()), signal.SIGCONT)

    def stop(self, outcome: str, detail: str, grace: float = GRACE) -> None:
        self.stopped = True
        if self._verdict is None and (self._status is None or outcome == "out-of-memory"):
            self._verdict = (outcome, detail)
        self._terminate(grace)

    def stop_for_memory(self, detail: str, allowed: int | None) -> None:
        """`allowed` is what it may go on holding, or None if the kernel has seen to that."""
        self.stop("out-of-memory", detail, grace=0)

    def check_gpu_memory(self, cards: Sequence[Sequence[tuple[int, int]]], reserved: int) -> None:
        """Stop it if its own processes hold more than it reserved on any one card."""
        members = set(self.members())
        own = ({pid: size for pid, size in card if pid in members} for card in cards)
        held = max(own, key=lambda sizes: sum(sizes.values()), default={})
        if sum(held.values()) > reserved and not self._cause:
            self._cause = None if self._verdict else Cause.GPU_MEMORY
            self._stop_holders(
                list(held),
                f"it held {format_size(sum(held.values()))} on a GPU, over its --gpu-memory of "
                f"{format_size(reserved)}: ask for more, or keep its program within "
                "$RUNRIG_GPU_MEMORY bytes, which must cover the driver's context too",
            )

    def _stop_holders(self, pids: list[int], detail: str) -> None:
        self.stop("out-of-memory", detail, grace=0)

    def evict(self, warning: str, grace: float) -> None:
        """A task that has ended, or is being stopped already, has no use for a warning."""
        if not self.is_ending:
            self._verdict, self._evicted = ("cancelled", "it was evicted"), True
            self._end_within(grace, _SIGNALS.get(warning, signal.SIGTERM))

    def limit(self, limits: Limits) -> None:
        """A new time limit counts from the task's start."""
        self._limits = limits
        if self._status is None or self._evicted:
            self._deadline = self._since + limits.time if limits.time else None

    def reap(self) -> bool:
        """Collect the processes that have exited. Return True once none is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return True
            if not pid:
                return False
            if pid in self.on_exit:
                self.on_exit.pop(pid)(status)
            self._collect(pid, status, usage)

    def tend(self, now: float) -> bool:
        """Do whatever is due. Return True if the agent should hear of its memory and output."""
        if self._suspended_at:
            if now >= self._sample_at:  # A timer of its own may have woken it.
                process_tree.send_to_all(os.getpid(), signal.SIGSTOP)
                self._sample_at = now + SLOWEST_SAMPLE
            return False
        if (warn := self._limits.warn) and now >= (self._warn_at() or math.inf):
            self._warned = True
            self.signal(warn.signal, warn.to)
        if self._deadline and now >= self._deadline:
            self._deadline = None
            limit = format_time(self._limits.time or 0)
            self.stop("timeout", f"it passed its time limit of {limit}")
        if self._linger_until and now >= self._linger_until:
            self._linger_until = None
            self._terminate(GRACE)
        if self._kill_at and now >= self._kill_at:
            self._kill()
        return now >= self._sample_at and self._sample(now)

    def _main(self) -> list[int]:
        return [self.pid] if self._status is None else []

    def _collect(self, pid: int, status: int, usage: resource.struct_rusage) -> None:
        self._cpu_time += usage.ru_utime + usage.ru_stime
        self._peak = max(self._peak, kernel_peak.of(usage))
        self._blocks += usage.ru_inblock + usage.ru_oublock
        if pid == self.pid and self._status is None:
            self._main_exited(status)
        elif self._evicted:
            self._duration = time.monotonic() - self._began

    def _main_exited(self, status: int) -> None:
        self.resume()
        now = time.monotonic()
        self._status, self._duration = status, now - self._began
        if not self._evicted:  # An evicted task's child may still be saving a checkpoint.
            self._deadline, self._linger_until = None, now + LINGER

    def _warn_at(self) -> float | None:
        """A warning that was due before the start is not sent: it could only kill the task."""
        warn, deadline = self._limits.warn, self._deadline
        if not (warn and deadline) or self._warned or deadline - warn.before <= self._since:
            return None
        return float(deadline - warn.before)

    def _ending(self) -> Ending:
        self._check_kernel_kills()
        code = os.waitstatus_to_exitcode(self._status or 0)
        exit_code, name = (code, None) if code >= 0 else (None, _signal_name(-code))
        if self._verdict:
            outcome, detail = self._verdict
        elif name:
            outcome, detail = "signal", f"it was killed by {name}"
        else:
            outcome, detail = ("exit", f"it exited with status {code}") if code else ("ok", "")
        return Ending(outcome, exit_code, name, detail)

    def _entry(
        self, queued: Queued, ending: Ending, duration: float, cpu_time: float, stdout: bytes = b""
    ) -> Entry:
        return Entry(
            task=queued.task,
            attempt=queued.attempt,
            spooled=(),
            position=queued.position,
            outcome=ending.outcome,
            exit_code=ending.exit_code,
            signal=ending.signal,
            detail=ending.detail and as_detail(ending.detail),
            started=self._started,
            duration=duration,
            cpu_time=cpu_time,
            peak_memory=self._peak,
            stdout_size=len(stdout),
            stdout=stdout,
            cause=self._cause if ending.outcome == "out-of-memory" else None,
        )

    def _terminate(self, grace: float) -> None:
        """Send SIGTERM only once, since many programs drop everything on a second one."""
        self._end_within(grace, None if self._terminated else signal.SIGTERM)

    def _end_within(self, grace: float, warning: int | None) -> None:
        if not grace:
            self._kill()
            return
        if warning:
            self._send(warning)
            self._terminated = warning == signal.SIGTERM
        due = time.monotonic() + grace
        self._kill_at = min(due, self._kill_at or due)

    def _kill(self) -> None:
        self._send(signal.SIGKILL)
        self._kill_at = time.monotonic() + KILL_AGAIN

    def _send(self, number: int) -> None:
        self.resume()
        pids = self.members()
        if self.checkpoint and not self._killed:
            process_tree.freeze(pids)  # What is seen must still hold when the signal lands.
            is_log = process_tree.open_to_write(pids, self.checkpoint)
            self._caught_writing = not all(is_log.values())
            self._killed = number == signal.SIGKILL
        process_tree.send(pids, number)
        process_tree.send(pids, signal.SIGCONT)

    def _sample(self, now: float) -> bool:
        limits, before = self._limits, self.memory
        self.sampled = self.members()
        self.memory = process_tree.memory(self.sampled, limits.reserved)
        self._peak = max(self._peak, self.memory)
        watchdog = self._needs_watchdog
        pause = FIRST_SAMPLE if watchdog else min(SLOWEST_SAMPLE, now - self._began)
        self._sample_at = now + max(pause, 20 * (time.monotonic() - now))  # Use 5% of a CPU.
        if watchdog and self.memory > max(limits.reserved, limits.memory or 0):
            self.stop_for_memory(self._over_limit(), max(limits.reserved, limits.memory or 0))
        self._check_kernel_kills()
        return self.memory > limits.reserved or abs(self.memory - before) > limits.reserved // 100

    def _check_kernel_kills(self) -> None:
        """Exit statuses prove nothing: a shell may outlive its killed child, and exit 0."""
        group = self._limits.group
        if group and (kills := group.oom_kills()) > self._oom_kills:
            self._oom_kills = kills
            self.stop_for_memory(self._over_limit(), None)

    def _over_limit(self) -> str:
        if self._limits.memory is None:
            return "the kernel killed it, as the node ran out of memory"
        return f"it passed its memory limit of {format_size(self._limits.memory)}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
