"""When room on a node will be free, going by what its running tasks are expected to take."""

import math
from collections.abc import Container
from typing import NamedTuple

from runrig_scheduler.nodes.view import NodeView
from runrig_shared.events.orchestrator import Holding
from runrig_shared.scheduling.resources import Resources

BRIEF = 2.0


class Availability(NamedTuple):
    seconds: float
    spare: Resources  # what will then be free besides
    known: bool  # false if it depends on a task whose length is unknown


def is_brief(node: NodeView, held: Holding, now: float) -> bool:
    """Whether its tasks end at once. An earmark stops their flow, so there `began` is soon true."""
    return held.brief and not (node.earmarks and now - held.began > 2 * BRIEF)


def seconds_left(node: NodeView, held: Holding, now: float, to_limit: bool) -> tuple[float, bool]:
    """Also say whether that is known. A late task is given as long again, or up to its limit."""
    age = max(0.0, now - held.began)
    if held.leaving or is_brief(node, held, now):
        return 0.0, True
    most = max(0.0, held.limit - age) if held.limit else math.inf
    if held.seconds is None:
        return (most, True) if held.limit else (age, False)
    if to_limit and held.limit and age >= held.seconds:
        return most, True
    return min(most, abs(held.seconds - age)), bool(held.limit) or age < held.seconds


def when_free(
    node: NodeView, room: Resources, jobs: Container[int], now: float, to_limit: bool = False
) -> Availability:
    """When `room` would be free if the node took nothing new. `jobs` can recall what they lent.

    `to_limit` never applies to their backfill. Otherwise each late task would let in a fresh
    round of backfill, some of which would be late in turn, for ever.
    """
    free, ends = node.free, []
    for held in node.holdings:
        backfilled = bool(held.uses) and any(job in jobs for job in held.uses)
        if backfilled and held.lent:
            free = free.plus(held.room)
        else:
            ends.append((*seconds_left(node, held, now, to_limit and not backfilled), held.room))
    seconds, known = 0.0, True
    for end, is_known, freed in sorted(ends):
        if free.holds(room) and end > seconds + 1e-6:
            break
        free, seconds, known = free.plus(freed), end, known and is_known
    return Availability(seconds if free.holds(room) else math.inf, free.minus(room), known)


def wait_to_tell(node: NodeView, room: Resources, job: int, now: float) -> float | None:
    """The wait for `room` that a user can be told, or None if it would be a guess.

    Other jobs' run times will do for ordering a queue, but say little of one task.
    """
    ends = []
    for held in node.holdings:
        own = held if held.measured else held._replace(seconds=None)
        seconds, known = seconds_left(node, own, now, to_limit=True)
        recalled = held.lent and job in held.uses
        ends.append((0.0 if recalled else seconds if known else math.inf, held.room))
    free, wait = node.free, 0.0
    for end, freed in sorted(ends):
        if not free.holds(room):
            free, wait = free.plus(freed), end
    return wait if wait < math.inf and free.holds(room) else None
