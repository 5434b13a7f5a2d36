"""What is left, in one division, of some pools' room or of a cap that several claims draw on."""

from collections.abc import Hashable

from runrig_shared.scheduling.resources import Resources

Amount = tuple[int, int, int, int]  # Tasks, millicpus, memory and milligpus.


class Budget:
    """Sizes are indexed, for speed."""

    __slots__ = ("key", "memory", "millicpus", "milligpus", "start", "tasks")

    def __init__(self, key: Hashable, tasks: int, room: Resources) -> None:
        self.key, self.start = key, (tasks, room[0], room[1], room[2])
        self.restore(self.start)

    def left(self) -> Amount:
        return self.tasks, self.millicpus, self.memory, self.milligpus

    def restore(self, left: Amount) -> None:
        self.tasks, self.millicpus, self.memory, self.milligpus = left

    def count(self, size: Resources) -> int:
        by_cpus = self.millicpus // size[0] if size[0] else self.tasks
        tasks = min(self.tasks, by_cpus, self.memory // size[1])
        return min(tasks, self.milligpus // size[2]) if size[2] else tasks

    def holds(self, size: Resources) -> bool:
        """Whether `count` is 1 or more."""
        if self.tasks < 1 or self.memory < size[1] or (self.millicpus < size[0] and size[0]):
            return False
        return not size[2] or self.milligpus >= size[2]

    def spend(self, size: Resources, tasks: int) -> None:
        self.tasks -= tasks
        self.millicpus -= size[0] * tasks
        self.memory -= size[1] * tasks
        self.milligpus -= size[2] * tasks

    def is_overspent(self, had: Amount) -> bool:
        """A shortage that it had already does not count, as long as nothing more is taken."""
        if min(left := self.left()) >= 0:
            return False
        return any(now < min(0, was) for now, was in zip(left, had, strict=True))

    def pin(self, room: Resources, tasks: int) -> None:
        """Take out, for all divisions, what is held by work that cannot be moved."""
        self.start = minus(self.start, (tasks, room[0], room[1], room[2]))


def minus(one: Amount, other: Amount) -> Amount:
    return one[0] - other[0], one[1] - other[1], one[2] - other[2], one[3] - other[3]
