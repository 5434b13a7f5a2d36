"""When each job's earmarks are next looked at, and what the feeder has been told of them."""

import math
from collections.abc import Iterable, Iterator

from runrig_shared.events.scheduler import Forecast

INTERVAL = 0.25
SECONDS_PER_NODE = 2e-4  # A review looks at every node, and must not take all of a CPU.


class Reviews:
    def __init__(self) -> None:
        self.due_at: dict[int, float] = {}  # by job
        self.reported: dict[int, Forecast] = {}
        self._starts: dict[int, float] = {}

    def keep_only(self, jobs: Iterable[int], changed: Iterable[int], now: float) -> None:
        self.due_at = {job: self.due_at.get(job, now) for job in jobs}
        for job in changed:
            if job in self.due_at:
                self.due_at[job] = now
                self._starts.pop(job, None)  # The feeder may have dropped the forecast.
        for job in [job for job in self.reported if job not in self.due_at]:
            del self.reported[job]
            self._starts.pop(job, None)

    def reschedule(self, jobs: Iterable[int], nodes: int, now: float) -> None:
        pause = max(INTERVAL, SECONDS_PER_NODE * nodes * len(self.due_at))
        self.due_at.update(dict.fromkeys(jobs, now + pause))

    def worth_reporting(self, forecasts: Iterable[Forecast], now: float) -> Iterator[Forecast]:
        """The forecasts that have changed enough to alter the feeder's choice, or its answer."""
        for forecast in forecasts:
            job, wait = forecast.job, forecast.start or 0.0
            old, start = self.reported.get(job), self._starts.get(job, -math.inf)
            moved = forecast.start is not None and abs(now + wait - start) > 1 + wait / 20
            moved |= old is not None and (old.start is None) != (forecast.start is None)
            if moved or job not in self._starts or not old or _rounded(old) != _rounded(forecast):
                self.reported[job], self._starts[job] = forecast, now + wait
                yield forecast


def _rounded(forecast: Forecast) -> list[tuple[int, int]]:
    return [(stage, int(4 * math.log2(3 + cost))) for stage, cost in forecast.options]
