"""One running attempt that has its processes to itself, and their output."""

from collections.abc import Collection

from runrig_agent.attempt_queue import Queued
from runrig_agent.ipc.entry import Entry, spool_name, too_much_output
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.runner.process.processes import Ending, Limits, Processes
from runrig_agent.runner.process.spool import Spool, describe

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
