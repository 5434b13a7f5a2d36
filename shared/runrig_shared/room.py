"""Room on a node, and how much of it a task takes."""

from collections.abc import Iterable
from typing import NamedTuple

from runrig_shared.units import format_cpus, format_size

_new = tuple.__new__  # half the cost of a named tuple's own, in the hottest loops


class Room(NamedTuple):
    millicpus: int = 0
    memory: int = 0

    def plus(self, other: "Room", times: int = 1) -> "Room":
        return _new(Room, (self[0] + other[0] * times, self[1] + other[1] * times))

    def minus(self, other: "Room", times: int = 1) -> "Room":
        return _new(Room, (self[0] - other[0] * times, self[1] - other[1] * times))

    def times(self, count: int) -> "Room":
        return Room(self.millicpus * count, self.memory * count)

    def holds(self, other: "Room") -> bool:
        return self.millicpus >= other.millicpus and self.memory >= other.memory

    def count(self, other: "Room") -> int:
        """How many of `other` fit."""
        by_cpus, by_memory = self[0] // (other[0] or 1), self[1] // (other[1] or 1)
        least = by_cpus if by_cpus < by_memory else by_memory
        return least if least > 0 else 0

    def is_less_than(self, other: "Room") -> bool:
        return other.holds(self) and self != other

    def share_of(self, whole: "Room") -> float:
        """The dominant share."""
        return max(self.millicpus / max(1, whole.millicpus), self.memory / max(1, whole.memory))

    def __str__(self) -> str:
        return f"{format_cpus(self.millicpus)} and {format_size(self.memory)} of memory"


def total(rooms: Iterable[Room]) -> Room:
    millicpus = memory = 0
    for room in rooms:
        millicpus += room.millicpus
        memory += room.memory
    return Room(millicpus, memory)
