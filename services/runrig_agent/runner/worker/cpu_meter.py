"""The CPU time of a worker's processes, dealt among its items.

Its main process has a clock that costs one system call. The others take a walk through /proc, so
they are counted now and then, and what they have used goes to the item that ends next.
"""

import time
from collections.abc import Callable

from runrig_agent.system import process_tree


class CpuMeter:
    def __init__(self, pid: int, members: Callable[[], list[int]]) -> None:
        self._pid, self._members = pid, members
        self._clock = (~pid << 3) | 2  # `clock_getcpuclockid` makes the same id.
        self._others = self._charged = 0.0

    def count_the_others(self) -> None:
        pids = self._members()
        self._others = sum(process_tree.cpu_time(pid, own=pid != self._pid) for pid in pids)

    def lap(self) -> float:
        try:
            return self.charge_up_to(time.clock_gettime(self._clock) + self._others)
        except OSError:  # It has exited.
            return 0.0

    def charge_up_to(self, total: float) -> float:
        if (rest := total - self._charged) <= 0:
            return 0.0
        self._charged = total
        return rest
