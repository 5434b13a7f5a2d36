"""One running attempt that has its processes to itself, and their output."""

import signal
import time
from collections.abc import Collection

from runrig_agent.attempt_queue import Queued
from runrig_agent.ipc.entry import Entry, spool_name, too_much_output
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.runner.process.processes import GRACE, LINGER, Ending, Limits, Processes
from runrig_agent.runner.process.spool import Spool, describe
from runrig_agent.system import process_tree

AFTER_A_KILL = 1.0  # The rest of a task that ran out of memory gets SIGTERM after this long.
BLOCK = 512  # `rusage` counts in this unit, whatever the file system's is.


def spool_path(folder: str, queued: Queued, stream: str) -> str:
    return f"{folder}/{spool_name(queued.task, queued.attempt, stream)}"


class Task(Processes):
    def __init__(
        self,
        queued: Queued,
        folder: str,
        limits: Limits,
        stderr: Spool | None = None,
        secrets: Collection[str] = (),
    ) -> None:
        """`stderr`, if given, has what the task's setup printed."""
        super().__init__(limits)
        self.queued = queued
        stdout = Spool(spool_path(folder, queued, "stdout"), secrets)
        self.spools = (stdout, stderr or Spool(spool_path(folder, queued, "stderr"), secrets))

    @property
    def reserved(self) -> int:
        return self._limits.reserved

    def wake_at(self) -> float:
        due, (out, err) = super().wake_at(), self.spools
        return min(due, out.flush_at or due, err.flush_at or due)

    def tend(self, now: float) -> bool:
        news = super().tend(now)
        for spool in self.spools:
            news |= spool.tend(now)
        if self.spools[0].failed and not self.stopped:  # It can no longer succeed.
            self.stop("output-lost", "")
        most = self._limits.output
        if most is not None and not self.stopped and sum(each.size for each in self.spools) > most:
            self.stop("exit", too_much_output(most), grace=0)
        return news

    def stop_for_memory(self, detail: str, allowed: int | None) -> None:
        """Kill only the largest processes at first, so that a wrapper can record how they ended."""
        if self.is_ending or self.checkpoint:  # A checkpoint must not be written half-dead.
            super().stop_for_memory(detail, allowed)
            return
        sizes = {pid: process_tree.memory([pid], 0) for pid in self.members()} if allowed else {}
        while sizes and (largest := max(sizes, key=sizes.__getitem__)):
            process_tree.send([largest], signal.SIGKILL)
            del sizes[largest]
            if sum(sizes.values()) <= (allowed or 0):
                break
        self._end_after_a_kill(detail)

    def _stop_holders(self, pids: list[int], detail: str) -> None:
        if self.is_ending or self.checkpoint:
            super()._stop_holders(pids, detail)
        else:
            process_tree.send(pids, signal.SIGKILL)
            self._end_after_a_kill(detail)

    def _end_after_a_kill(self, detail: str) -> None:
        self.stopped, self._verdict = True, ("out-of-memory", detail)
        self._linger_until = (now := time.monotonic()) + AFTER_A_KILL
        self._sample_at = now + LINGER  # By then, the memory of what was killed is free.
        self._end_within(AFTER_A_KILL + GRACE, None)

    def entry(self, failure: StartFailed | None = None) -> Entry:
        ending = self._ending()
        if failure:
            ending = Ending("start-failed", failure.exit_code, ending.signal, str(failure))
        entry = self._entry(self.queued, ending, self._duration, self._cpu_time)
        entry = entry._replace(io_bytes=self._blocks * BLOCK) if self._blocks else entry
        for stream, spool in (("stdout", self.spools[0]), ("stderr", self.spools[1])):
            if spool.masker:
                spool.take(b"", 0)
            if spool.size:
                entry = describe(entry, stream, spool)
        return entry
