"""Amounts of CPUs, memory and GPUs. Fields are read by index, which is faster in hot loops."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from runrig_shared.units import MILLI, format_cpus, format_size, from_millicpus

_new = tuple.__new__  # It costs half as much as a named tuple's own constructor.

# A part of one GPU: its UUID, thousandths of it, and bytes. A task that has it whole takes all the
# thousandths and no bytes, so it does not matter to the task how much outsiders hold.
GpuPart = tuple[str, int, int]
# A node's counted resource is a part too, with its name after this sign, no thousandths, and its
# count in place of bytes. So earmarks, backfill and eviction deal with it as with a GPU's memory.
COUNTED = "+"


class Resources(NamedTuple):
    millicpus: int = 0
    memory: int = 0
    milligpus: int = 0
    parts: tuple[GpuPart, ...] = ()  # Which GPUs those are. Sums over nodes leave this out.

    def plus(self, other: "Resources", times: int = 1) -> "Resources":
        cpus, memory, gpus, parts = other
        parts = _added(self[3], parts, times) if parts else self[3]
        sums = (self[0] + cpus * times, self[1] + memory * times, self[2] + gpus * times, parts)
        return _new(Resources, sums)

    def minus(self, other: "Resources", times: int = 1) -> "Resources":
        return self.plus(other, -times)

    def times(self, count: int) -> "Resources":
        return NO_RESOURCES.plus(self, count)

    def average(self, count: int) -> "Resources":
        return Resources(self[0] // count, self[1] // count, self[2] // count)

    @property
    def amounts(self) -> "Resources":
        return Resources(self[0], self[1], self[2]) if self[3] else self

    @property
    def gpu_parts(self) -> tuple[GpuPart, ...]:
        return self[3] and tuple(part for part in self[3] if not part[0].startswith(COUNTED))

    @property
    def counted(self) -> dict[str, int]:
        return {name[1:]: count for name, _, count in self[3] if name.startswith(COUNTED)}

    def with_counted(self, counts: Iterable[tuple[str, int]]) -> "Resources":
        return self.with_parts([*self[3], *((COUNTED + name, 0, n) for name, n in counts if n)])

    def with_parts(self, parts: Iterable[GpuPart]) -> "Resources":
        parts = tuple(sorted(parts))
        return Resources(self[0], self[1], sum(part[1] for part in parts), parts)

    def on_gpus(self, uuids: Container[str]) -> "Resources":
        return self.with_parts(part for part in self[3] if part[0] in uuids) if self[3] else self

    def holds(self, other: "Resources") -> bool:
        """Whether `other` fits. A shortage of CPUs or GPUs matters only if it needs them."""
        if (self[0] < other[0] and other[0]) or self[1] < other[1]:
            return False
        if other[3]:
            return not any(_lacking(other[3], self[3]))
        return other[2] <= 0 or self[2] >= other[2]

    def beyond(self, had: "Resources") -> "Resources":
        """The part of this that `had` does not cover."""
        lack = Resources(max(0, self[0] - had[0]), max(0, self[1] - had[1]))
        return lack.with_parts(_lacking(self[3], had[3])) if self[3] else lack

    def count(self, other: "Resources") -> int:
        """How many of `other` fit, going by amounts alone."""
        by_cpus, by_memory = self[0] // (other[0] or 1), self[1] // (other[1] or 1)
        least = by_cpus if by_cpus < by_memory and other[0] else by_memory
        if other[2]:
            least = min(least, self[2] // other[2])
        return least if least > 0 else 0

    def is_less_than(self, other: "Resources") -> bool:
        return other.holds(self.amounts) and self[:3] != other[:3]

    def dominant_share(self, whole: "Resources") -> float:
        """The greatest of its parts of the whole's CPUs, memory and GPUs."""
        return max(
            self[0] / max(1, whole[0]), self[1] / max(1, whole[1]), self[2] / max(1, whole[2])
        )

    def __str__(self) -> str:
        cpus, memory = format_cpus(self.millicpus), f"{format_size(self.memory)} of memory"
        if self.milligpus:
            return f"{cpus}, {memory} and {format_gpus(self.milligpus)}"
        return f"{cpus} and {memory}"


NO_RESOURCES = Resources()


def format_gpus(milligpus: int) -> str:
    return f"{from_millicpus(milligpus)} {'GPU' if milligpus == MILLI else 'GPUs'}"


def total(rooms: Iterable[Resources]) -> Resources:
    found = NO_RESOURCES
    for room in rooms:
        found = found.plus(room)
    return found


def least(rooms: Iterable[Resources]) -> Resources:
    """The smallest amount of each kind."""
    return Resources(*map(min, zip(*(room[:3] for room in rooms), strict=True)))


def _added(
    parts: tuple[GpuPart, ...], others: tuple[GpuPart, ...], times: int
) -> tuple[GpuPart, ...]:
    sums = {part[0]: part for part in parts}
    for uuid, thousandths, memory in others:
        had = sums.get(uuid, (uuid, 0, 0))
        sums[uuid] = (uuid, had[1] + thousandths * times, had[2] + memory * times)
    return tuple(sorted(part for part in sums.values() if part[1] or part[2]))


def _lacking(wanted: tuple[GpuPart, ...], parts: tuple[GpuPart, ...]) -> Iterable[GpuPart]:
    free = {part[0]: part for part in parts}
    for uuid, thousandths, memory in wanted:
        had = free.get(uuid, (uuid, 0, 0))
        lack = max(0, thousandths - had[1]) if thousandths > 0 else 0
        bytes_lacking = max(0, memory - had[2]) if memory > 0 else 0
        if lack or bytes_lacking:
            yield uuid, lack, bytes_lacking
