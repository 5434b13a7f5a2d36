"""Which of the nodes that may take a task is best. Lower is better."""

import math

from runrig_scheduler.view import NodeView
from runrig_shared.events.values import LargeFiles, Needs
from runrig_shared.room import Room

Score = tuple[int, int, bool, int, int, float, str]  # ends with the node's id


def score(node: NodeView, needs: Needs, files: LargeFiles, room: Room, speed: float = 1) -> Score:
    free = node.free
    return (
        distance(node, needs),
        slowness(speed),
        strands_gpus(free, room),
        to_fetch(node, files) if files else 0,
        free.milligpus,  # best fit again: keep the nodes with many free for tasks that need many
        leftover(free, room),
        node.info.id,
    )


def distance(node: NodeView, needs: Needs) -> int:
    """The user's own reserved nodes first, then the class's pool, then those below it."""
    return needs.pools.index(node.pool) if node.pool in needs.pools else -1


def slowness(speed: float) -> int:
    """In steps, so that noise in a measurement does not outweigh all the other scores."""
    return 0 if speed <= 1 else -round(math.log(speed, 1.5))


def strands_gpus(free: Room, room: Room) -> bool:
    """An idle GPU is no use without CPUs and memory beside it."""
    return free.milligpus > 0 and not room.milligpus


def to_fetch(node: NodeView, files: LargeFiles) -> int:
    return sum(size for name, size in files if name not in node.info.cached)


def leftover(free: Room, room: Room) -> float:
    """Best fit: what would be left, counted in tasks, so that big gaps are kept for big tasks."""
    if not room.millicpus:  # a slice goes where its memory will be missed least
        return -free.memory
    return free.millicpus / room.millicpus + free.memory / max(1, room.memory) - 2
