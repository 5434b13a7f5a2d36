"""Which of the nodes that may take a task is best. Lower is better."""

import math

from runrig_scheduler.view import NodeView
from runrig_shared.room import Room

UNKNOWN_SECONDS = 86400.0  # for a task that has no limit, and no finished fellow to go by


def leftover(free: Room, room: Room) -> float:
    """Best fit: what would be left, counted in tasks, so that big gaps are kept for big tasks."""
    return free.millicpus / room.millicpus + free.memory / max(1, room.memory) - 2


def seconds_until_free(node: NodeView, room: Room) -> float:
    """Roughly when `room` would be free, if the node took nothing new."""
    free, seconds = node.free, 0.0
    ends = sorted((held.task_seconds or UNKNOWN_SECONDS, held.room) for held in node.load.holdings)
    for end, freed in ends:
        if free.holds(room):
            break
        free, seconds = free.plus(freed), end
    return seconds if free.holds(room) else math.inf
