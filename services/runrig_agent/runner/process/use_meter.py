"""Reads what an allocation's processes use while they run, for its job's plot."""

import time

from runrig_agent.runner.messages import Use
from runrig_agent.runner.process.processes import Processes
from runrig_agent.system import process_tree

FIRST_PAUSE, LONGEST_PAUSE = 2.0, 30.0
PAUSES_PER_AGE = 8  # A long task is read less often, since its plot has wider steps.


class UseMeter:
    def __init__(self) -> None:
        self.latest: Use | None = None
        self._began = self._read_at = time.monotonic()
        self._due_at = self._began + FIRST_PAUSE
        self._ended = self._counted = 0.0  # Both are CPU time.
        self._peak = 0
        self._last_read: Processes | None = None

    def add_ended(self, ended: Processes) -> None:
        self._ended += ended.cpu_time
        if ended is not self._last_read:  # Otherwise its peak may be long past.
            self._peak = max(self._peak, ended.peak)

    def read(self, running: Processes, now: float) -> bool:
        """Return True if a reading was due, and `latest` is new."""
        if running.memory > self._peak:
            self._peak = running.memory
        if now < self._due_at:
            return False
        living = sum(map(process_tree.cpu_time, running.members()))
        # A process that is collected during the walk may be missed, so the sum can fall.
        total = max(self._counted, self._ended + running.cpu_time + living)
        self.latest = Use(now, now - self._read_at, total - self._counted, self._peak)
        self._read_at, self._counted, self._peak, self._last_read = now, total, 0, running
        pause = (now - self._began) / PAUSES_PER_AGE
        self._due_at = now + min(max(FIRST_PAUSE, pause), LONGEST_PAUSE)
        return True
