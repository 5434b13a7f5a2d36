"""Sets of task indices, kept as runs so that a million waiting tasks cost what ten do."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise

from runrig_shared import limits
from runrig_shared.errors import BadInput

Runs = tuple[tuple[int, int, int], ...]  # First, last and step, as events and stores hold them.

_PART = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::(\d{1,18}))?)?", re.ASCII)
_END = limits.MAX_INDEX + 1


class IndexSet:
    """An immutable set of integers: ascending runs, each of which ends before the next begins."""

    __slots__ = ("_count", "_runs")

    def __init__(self, runs: Iterable[range] = ()) -> None:
        self._runs: list[range] = []
        _extend(self._runs, runs)
        self._count = sum(map(len, self._runs))

    @classmethod
    def _of_parts(cls, parts: Iterable[list[range]]) -> "IndexSet":
        """Each part is a stretch of some set's runs, so only its two ends need a look."""
        whole = cls()
        for part in parts:
            _extend(whole._runs, part[:2])
            whole._runs += part[2:-1]
            _extend(whole._runs, part[2:][-1:])
        whole._count = sum(map(len, whole._runs))
        return whole

    @classmethod
    def of(cls, indices: Iterable[int]) -> "IndexSet":
        return cls(range(index, index + 1) for index in sorted(set(indices)))

    @classmethod
    def from_runs(cls, runs: Runs) -> "IndexSet":
        if len(runs) <= 1:  # Most jobs have one task, and these then share one set.
            return _of_one_run(*runs[0]) if runs else NO_TASKS
        return cls(range(first, last + 1, step) for first, last, step in runs)

    @classmethod
    def page(cls, runs: Runs, start: int, count: int) -> "IndexSet":
        """Read no more runs than are needed to hold the first `count` indices from `start` on."""
        first = bisect_left(runs, start, key=lambda run: run[1])
        return cls.from_runs(runs[first : first + count + 1])

    @classmethod
    def parse(cls, text: str) -> "IndexSet":
        """Read `7`, `1-1000`, `0-100:5`, or several of them joined by commas."""
        runs = sorted((_parse_run(part.strip()) for part in text.split(",")), key=lambda r: r[0])
        if all(before[-1] < after[0] for before, after in pairwise(runs)):
            return cls(runs)
        if sum(map(len, runs)) > limits.MAX_LISTED:
            raise BadInput(f"the ranges in {text!r} overlap: write each index once")
        return cls.of(chain.from_iterable(runs))

    def to_runs(self) -> Runs:
        return tuple((run[0], run[-1], run.step) for run in self._runs)

    @property
    def run_count(self) -> int:
        return len(self._runs)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._runs)

    def __contains__(self, index: int) -> bool:
        place = self._find(index)
        return place < len(self._runs) and index in self._runs[place]

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}-{last}" + (f":{step}" if step > 1 else "")
            for first, last, step in self.to_runs()
        )

    def head(self, count: int, start: int = 0) -> list[int]:
        """List the first `count` indices from `start` on."""
        found: list[int] = []
        for place in range(self._find(start), len(self._runs)):
            if len(found) >= count:
                break
            found.extend(_clip(self._runs[place], start, _END)[: count - len(found)])
        return found

    def among(self, others: Collection[int]) -> list[int]:
        """List the indices that are in a set or dict too, by going through the smaller of them."""
        if self._count < len(others):
            return [index for index in self if index in others]
        return [index for index in others if index in self]

    def since(self, start: int) -> "IndexSet":
        return self._of_parts([self._cut(start, _END)])

    def spelled_out(self) -> "IndexSet":
        """Rewrite the set without steps, which `within` and `without` would ignore."""
        if sum(len(run) for run in self._runs if run.step > 1) > limits.MAX_LISTED:
            raise BadInput(f"a range with a step may name at most {limits.MAX_LISTED:,} tasks here")
        return IndexSet(
            piece
            for run in self._runs
            for piece in ([run] if run.step == 1 else (range(i, i + 1) for i in run))
        )

    def within(self, spans: "IndexSet") -> "IndexSet":
        """Keep the indices that lie between the ends of any run of `spans`."""
        return self._of_parts(self._cut(run[0], run[-1] + 1) for run in spans._runs)

    def without(self, spans: "IndexSet") -> "IndexSet":
        """Drop the indices that lie between the ends of any run of `spans`."""
        if not spans:
            return self
        starts = [0, *(run[-1] + 1 for run in spans._runs)]
        stops = [*(run[0] for run in spans._runs), _END]
        return self._of_parts(map(self._cut, starts, stops))

    def joined(self, *others: "IndexSet") -> "IndexSet":
        """Unite disjoint parts of one set."""
        parts = [each._runs for each in (self, *others) if each]
        if all(before[-1][-1] < after[0][0] for before, after in pairwise(parts)):
            return self._of_parts(parts)
        runs = chain.from_iterable(parts)
        return IndexSet(sorted(runs, key=lambda run: run[0]))

    def _find(self, index: int) -> int:
        return bisect_left(self._runs, index, key=lambda run: run[-1])

    def _cut(self, start: int, stop: int) -> list[range]:
        """List the runs between these bounds. The first and the last may be empty."""
        runs = self._runs[self._find(start) : self._find(stop) + 1]
        for end in {0, len(runs) - 1} if runs else ():
            runs[end] = _clip(runs[end], start, stop)
        return runs


def _extend(joined: list[range], runs: Iterable[range]) -> None:
    for run in runs:
        if not run:
            continue
        if len(run) == 1:
            run = range(run[0], run[0] + 1)
        if joined and run[0] <= joined[-1][-1]:
            raise BadInput(f"the runs of indices overlap or are out of order at {run[0]}")
        if joined and joined[-1].step == run.step == run[0] - joined[-1][-1]:
            joined[-1] = range(joined[-1][0], run[-1] + 1, run.step)
        else:
            joined.append(run)


NO_TASKS = IndexSet()


@lru_cache(64)
def _of_one_run(first: int, last: int, step: int) -> IndexSet:
    return IndexSet([range(first, last + 1, step)])


def _clip(run: range, start: int, stop: int) -> range:
    skipped = max(0, -((run[0] - start) // run.step))
    return range(run[0] + skipped * run.step, min(stop, run[-1] + 1), run.step)


def _parse_run(part: str) -> range:
    match = _PART.fullmatch(part)
    if not match:
        raise BadInput(f"{part!r} is not a range: write it like 7, 1-1000, 0-100:5 or 1,4,9-12")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise BadInput(f"the range {part} runs backward: write {last}-{first}")
    if step == 0:
        raise BadInput(f"the range {part} has a step of 0: it must be 1 or more")
    if last > limits.MAX_INDEX:
        raise BadInput(f"the range {part} goes past the limit of {limits.MAX_INDEX:,} on an index")
    return range(first, last + 1, step)
