"""A job's run times, peak memory and failures, updated as results come.

A look at a job of a million tasks then costs no more than a look at one of ten.
"""

import math
from bisect import insort
from collections import Counter
from collections.abc import Sequence
from typing import Any

from runrig_orchestrator.state.tasks.result import Result
from runrig_shared.events.views import Bin, Spread
from runrig_shared.job.causes import error_type

BINS_PER_DOUBLING = 2
LEAST, MOST = 2.0**-10, 2.0**50
EXAMPLES = 5
MAX_CAUSES = 500  # This is more than there are exit codes, signals and types of error.
MAX_ERROR_TYPES = 100

_CUT_SHORT = ("cancelled", "lost", "start-failed")


class Histogram:
    __slots__ = ("bins", "most", "total")

    def __init__(self, total: float = 0.0, most: float = 0.0, bins: Any = ()) -> None:
        self.total, self.most = total, most
        self.bins: dict[int, int] = dict(bins)

    def add(self, value: float) -> None:
        self.total += value
        if value > self.most:
            self.most = value
        self._count(value, 1)

    def add_all(self, values: Sequence[float]) -> None:
        self.total, self.most = sum(values, self.total), max((self.most, *values))
        for value, times in Counter([v if v > LEAST else LEAST for v in values]).items():
            self._count(value, times)

    def _count(self, value: float, times: int) -> None:
        place = math.floor(BINS_PER_DOUBLING * math.log2(min(max(value, LEAST), MOST)))
        self.bins[place] = self.bins.get(place, 0) + times

    def to_plain(self) -> tuple[object, ...]:
        return self.total, self.most, tuple(self.bins.items())

    def spread(self) -> Spread:
        if not (count := sum(self.bins.values())):
            return Spread(count=0, mean=None, most=None, bins=())
        bins = tuple(
            Bin(least=_edge(place), below=_edge(place + 1), count=self.bins.get(place, 0))
            for place in range(min(self.bins), max(self.bins) + 1)
        )
        return Spread(count=count, mean=self.total / count, most=self.most, bins=bins)


class Figures:
    __slots__ = ("causes", "memory", "seconds")

    def __init__(self, seconds: Any = (), memory: Any = (), causes: Any = ()) -> None:
        self.seconds, self.memory = Histogram(*seconds), Histogram(*memory)
        # By outcome, exit code, signal and any type of error: how many tasks, and the first few.
        self.causes: dict[tuple[object, ...], tuple[int, tuple[int, ...]]] = dict(causes)

    def add(self, result: Result) -> None:
        if result.outcome not in _CUT_SHORT and result.validity != "invalid":
            if result.duration is not None:
                self.seconds.add(result.duration)
            if result.peak_memory:
                self.memory.add(result.peak_memory)
        if result.final and result.outcome not in ("ok", "cancelled"):
            cause = self._cause_of(result)
            if cause in self.causes or len(self.causes) < MAX_CAUSES:
                count, (*tasks,) = self.causes.get(cause, (0, ()))
                insort(tasks, result.task)
                self.causes[cause] = (count + 1, tuple(tasks[:EXAMPLES]))

    def _cause_of(self, result: Result) -> tuple[object, ...]:
        """Once there are too many types of error, new ones are counted together."""
        plain = (result.outcome, result.exit_code, result.signal)
        kind = error_type(result.outcome, result.exit_code, result.detail)
        has_place = kind and ((*plain, kind) in self.causes or len(self.causes) < MAX_ERROR_TYPES)
        return (*plain, kind) if has_place else plain

    def add_successes(self, durations: Sequence[float], peak_memories: Sequence[int]) -> None:
        self.seconds.add_all(durations)
        self.memory.add_all([*filter(None, peak_memories)])

    def commonest(self) -> list[tuple[int, tuple[int, ...]]]:
        return sorted(self.causes.values(), key=lambda cause: (-cause[0], cause[1]))

    def to_plain(self) -> tuple[object, ...]:
        return self.seconds.to_plain(), self.memory.to_plain(), tuple(self.causes.items())


NO_FIGURES = Figures()


def _edge(place: int) -> float:
    return float(2 ** (place / BINS_PER_DOUBLING))
