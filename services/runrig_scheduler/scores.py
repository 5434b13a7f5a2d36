"""Which of the nodes that may take a task is best. Lower is better."""

from runrig_scheduler.view import NodeView
from runrig_shared.events.values import Needs
from runrig_shared.room import Room


def distance(node: NodeView, needs: Needs) -> int:
    """The user's own reserved nodes first, then the class's pool, then those below it."""
    return needs.pools.index(node.pool) if node.pool in needs.pools else -1


def leftover(free: Room, room: Room) -> float:
    """Best fit: what would be left, counted in tasks, so that big gaps are kept for big tasks."""
    return free.millicpus / room.millicpus + free.memory / max(1, room.memory) - 2
