"""A job's use over time, in steps that double so that a year takes no more room than a minute."""

import math
from operator import add
from typing import Any, NamedTuple

from runrig_shared.answers.use import UsePoint

FIRST_STEP = 2
MOST_STEPS = 120


class Sums(NamedTuple):
    """The readings that fell in one step. The first five fields are sums, and the rest peaks."""

    seconds: float
    cpu_used: float
    cpu_reserved: float
    gpu_seconds: float  # Of `seconds`, those in which the GPUs were measured.
    gpu_used: float
    memory: int
    memory_reserved: int
    gpu_memory: int

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make((*map(add, self[:5], other[:5]), *map(max, self[5:], other[5:])))

    def part(self, fraction: float) -> "Sums":
        return Sums._make((*(each * fraction for each in self[:5]), *self[5:]))


class History:
    def __init__(self, step: int = FIRST_STEP, steps: Any = ()) -> None:
        self.step = step
        self.steps = {number: Sums(*sums) for number, sums in steps}  # Numbered from 1970.

    def add(self, end: float, reading: Sums) -> None:
        """Spread a reading over the steps that it covers."""
        start = end - reading.seconds
        self._make_room(start, end)
        for number in range(math.floor(start / self.step), math.ceil(end / self.step)):
            covered = min(end, (number + 1) * self.step) - max(start, number * self.step)
            self._put(number, reading.part(covered / reading.seconds))

    def merge(self, other: "History") -> None:
        while self.step < other.step:
            self._double()
        for number, sums in other.steps.items():
            self._make_room(number * other.step, number * other.step)
            self._put(number * other.step // self.step, sums)

    def points(self) -> tuple[UsePoint, ...]:
        return tuple(
            UsePoint(
                at=number * self.step,
                cpus=sums.cpu_used / sums.seconds,
                cpus_reserved=round(sums.cpu_reserved / sums.seconds, 3),
                memory=sums.memory or None,
                memory_reserved=sums.memory_reserved,
                gpus=sums.gpu_used / sums.gpu_seconds if sums.gpu_seconds else None,
                gpu_memory=sums.gpu_memory or None,
            )
            for number, sums in sorted(self.steps.items())
            if sums.seconds
        )

    def to_plain(self) -> tuple[object, ...]:
        return self.step, tuple(self.steps.items())

    def _put(self, number: int, sums: Sums) -> None:
        self.steps[number] = self.steps[number].plus(sums) if number in self.steps else sums

    def _make_room(self, start: float, end: float) -> None:
        if self.steps:
            start = min(start, min(self.steps) * self.step)
            end = max(end, max(self.steps) * self.step)
        while end // self.step - start // self.step >= MOST_STEPS:
            self._double()

    def _double(self) -> None:
        finer, self.steps, self.step = self.steps, {}, 2 * self.step
        for number, sums in finer.items():
            self._put(number // 2, sums)
