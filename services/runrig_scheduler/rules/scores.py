"""Which of the nodes that may take a task is best. Lower is better."""

import math
from typing import Final

from runrig_scheduler.nodes.view import NodeView
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.untrusted import FleetSpeeds
from runrig_shared.events.values import LargeFiles, Needs
from runrig_shared.scheduling.resources import Resources

Score = tuple[int, int, bool, int, bool, int, float, str]  # It ends with the node's id.
SLOWNESS: Final = 1  # the place of `slowness` in a score

ALIKE = 0.01  # A deviation under this part of the mean is noise.
CACHED_BONUS = 10


def score(node: NodeView, entry: WindowEntry, room: Resources, speed: float = 1) -> Score:
    free, files = node.free, entry.files
    return (
        pool_distance(node, entry.needs),
        slowness(speed),
        free.milligpus > 0 and not room.milligpus,  # Idle GPUs are no use without CPUs and memory.
        bytes_to_fetch(node, files) if files else 0,
        node.info.id not in entry.near,
        free.milligpus,  # Nodes with many free GPUs are kept for tasks that need many.
        leftover(free, room),
        node.info.id,
    )


def suitability(
    node: NodeView, entry: WindowEntry, fleet: FleetSpeeds | None, sizes: tuple[float, float]
) -> tuple[int, bool, float]:
    """Score a job for an untrusted node. Jobs that tie keep the order of the window."""
    speeds = (fleet.mean, fleet.deviation) if fleet else (0.0, 0.0)
    loss = mismatch(node.info.host.flops, speeds, entry.flops, sizes)
    if entry.files and not bytes_to_fetch(node, entry.files):
        loss -= CACHED_BONUS
    return entry.priority, entry.needs.assign is None, loss


def mismatch(
    speed: float, speeds: tuple[float, float], flops: float, sizes: tuple[float, float]
) -> float:
    """How far a node's place among nodes is from a task's among tasks, in deviations, squared.

    Where either is all alike, there is nothing to match. A task of unknown size is a usual one.
    """
    if speeds[1] <= ALIKE * speeds[0] or sizes[1] <= ALIKE * sizes[0]:
        return 0.0
    task = (flops - sizes[0]) / sizes[1] if flops else 0.0
    return ((speed - speeds[0]) / speeds[1] - task) ** 2


def pool_distance(node: NodeView, needs: Needs) -> int:
    """The user's own reserved nodes first, then the class's pool, then those below it."""
    return needs.pools.index(node.pool) if node.pool in needs.pools else -1


def slowness(speed: float) -> int:
    """It goes in steps, so that noise in a measurement does not outweigh all the other scores."""
    return 0 if speed <= 1 else -round(math.log(speed, 1.5))


def bytes_to_fetch(node: NodeView, files: LargeFiles) -> int:
    return sum(size for name, size in files if name not in node.info.cached)


def leftover(free: Resources, room: Resources) -> float:
    """Best fit: what would be left, counted in tasks, so that big gaps are kept for big tasks."""
    if not room.millicpus:  # A driver goes where its memory will be missed least.
        return -free.memory
    return free.millicpus / room.millicpus + free.memory / max(1, room.memory) - 2
