"""Shares out the cluster's counted resources, by limiting how many allocations each job may have.

A job asks for room only once it has been allowed the resources, and the limits never add up to more
than there are. So no scheduler can overbook them, and none needs to know of them.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from runrig_orchestrator.state import ClusterState, Job, Node
from runrig_orchestrator.state.counted import amounts
from runrig_shared.scheduling.caps import allowances
from runrig_shared.scheduling.resources import Resources
from runrig_shared.units import MILLI

LOOK_AHEAD = 64  # So many jobs of one queue are allowed resources at once.


class _Turn(NamedTuple):
    """After the class, it is the turn of the user who has least, or who was served longest ago."""

    class_priority: int
    tasks: int
    served: float
    place: tuple[int, int]
    queue: int


def share_out(state: ClusterState) -> None:
    counted = state.counted
    for job in state.batch.events.jobs.values():
        if job.counted or counted.knows(job):
            counted.follow(job)
    if not (counted.stale or (counted.passed_over and state.batch.events.nodes)):
        return
    counted.passed_over = False
    more = _take_turns(state)
    before, counted.allowed = counted.allowed, {ident: state.jobs[ident] for ident in more}
    for job in (before | counted.holding | counted.allowed).values():
        if job.quota != (quota := job.held + more[job.id]):
            job.quota = quota
            if job.id in state.jobs:
                job.demand_changed()
    counted.stale = False


def _take_turns(state: ClusterState) -> Counter[int]:
    """Say how many more tasks each job may start. One that must wait is not overtaken."""
    counted, more, by_user = state.counted, Counter[int](), Counter[str]()
    left = Counter(state.config.resources)
    left.subtract(amounts((job, job.held) for job in counted.holding.values()))
    counted.too_few = set(-left)
    for job in counted.holding.values():
        by_user[job.user] += job.held
    queues = [_front(state, queue) for queue in counted.queues.values()]
    fronts = {number: head for number, queue in enumerate(queues) if (head := next(queue, None))}

    def turn(number: int) -> _Turn:
        job = fronts[number]
        served, place = counted.served.get(job.user, 0), (-job.spec.policy.priority, job.id)
        return _Turn(job.job_class.priority, by_user[job.user], served, place, number)

    turns, counted.next_for = sorted(map(turn, fronts)), {}
    while turns:
        first = heapq.heappop(turns)
        if first != (current := turn(first.queue)):  # Another job of its user has been served.
            heapq.heappush(turns, current)
            continue
        job = fronts[first.queue]
        if short := [name for name, n in job.counted if left[name] < n or name in counted.next_for]:
            counted.next_for = dict.fromkeys(short, job.id) | counted.next_for
            continue
        fitting, lacking = (
            min(left[n] // count for n, count in job.counted),
            job.could_use - job.held,
        )
        tasks = min(max(1, fitting // (len(turns) + 1)), lacking - more[job.id])
        left.subtract(amounts([(job, tasks)]))
        more[job.id] += tasks
        by_user[job.user] += tasks
        if following := job if more[job.id] < lacking else next(queues[first.queue], None):
            fronts[first.queue] = following
            heapq.heappush(turns, turn(first.queue))
    return more


def _front(state: ClusterState, queue: list[tuple[int, int]]) -> Iterator[Job]:
    """A job that lacks a node or is at a cap must not keep resources from others."""
    first = state.jobs[queue[0][1]]
    if _could_start(state, first):
        yield from (state.jobs[ident] for _, ident in queue[:LOOK_AHEAD])
    else:
        state.counted.passed_over = True


def _could_start(state: ClusterState, job: Job) -> bool:
    config, needs = state.config, job.needs
    if any(count > config.resources[name] for name, count in job.counted):
        return False
    gpus = needs.gpus * (1 if needs.gpu_memory else MILLI)
    least = Resources(needs.millicpus, needs.memory or 1, gpus).times(needs.nodes or 1)
    caps = allowances(config, job.job_class, job.user, lambda: state.nodes.capacity_of(needs.pools))
    if not all(state.allocations.caps.headroom(cap, least) for cap in caps):
        return False
    nodes = (state.nodes[each.id] for each in state.nodes.usable_by(job))
    usable = (
        node for node in nodes if node.id not in needs.avoid and _fits_beside_drivers(job, node)
    )
    return all(next(usable, None) for _ in range(needs.nodes or 1))


def _fits_beside_drivers(job: Job, node: Node) -> bool:
    """A driver may not end until its own job has had the resources."""
    info = node.offer
    return info.room_for(job.needs).memory <= info.capacity.memory - node.slices
