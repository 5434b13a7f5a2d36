"""The part of the load that is about counted resources, reservations and pipelines."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.counted import amounts
from runrig_orchestrator.waiting import bookings
from runrig_shared.answers.cluster import PipelineLoad, ResourceLoad
from runrig_shared.answers.reservations import Reservation
from runrig_shared.job.states import LIVE
from runrig_shared.service.metrics import Samples

MAX_RESERVATIONS = 1000
MAX_PIPELINES = 20


def resources(state: ClusterState) -> list[ResourceLoad]:
    """List the cluster's own, and then those that connected nodes declare."""
    counted, waiting = state.counted, Counter[str]()
    held = amounts((job, job.held) for job in counted.holding.values())
    for queue in counted.queues.values():
        waiting.update({name: len(queue) for name, _ in state.jobs[queue[0][1]].counted})
    found = [
        ResourceLoad(name, False, count, held[name], waiting[name])
        for name, count in sorted(state.config.resources.items())
    ]
    declared, used = Counter[str](), Counter[str]()
    for node in state.nodes.values():
        if node.info and node.info.connected and node.info.capacity.parts:
            in_use = node.used.counted
            used.update(in_use)
            declared.update(node.info.capacity.counted if node.up else in_use)
    of_nodes = sorted(declared.keys() - state.config.resources.keys())
    return found + [ResourceLoad(name, True, declared[name], used[name], None) for name in of_nodes]


def reservations(state: ClusterState) -> list[Reservation]:
    """The soonest are first. One that is still to be given its nodes is left out."""
    return heapq.nsmallest(MAX_RESERVATIONS, _reservations(state), key=lambda r: (r.begin, r.job))


def pipelines(state: ClusterState) -> list[PipelineLoad]:
    """The oldest are first."""
    found = []
    for ident, live in islice(sorted(state.workload.pipelines.items()), MAX_PIPELINES):
        first, states = next(iter(live.values())), Counter(job.state for job in live.values())
        stage = first.definition.stage
        assert stage
        counts: dict[str, int] = {name: states[name] for name in LIVE}
        found.append(PipelineLoad(ident, stage.pipeline_name, first.user, stage.stages, counts))
    return found


def samples(state: ClusterState) -> Samples:
    found: Samples = {"pipelines": len(state.workload.pipelines)}
    for each in resources(state):
        label = each.name.replace(":", "_")
        found[f"resources:{label}:used"] = each.used
        found[f"resources:{label}:free"] = max(0, each.total - each.used)
    counts = Counter((each.maintenance, each.under_way) for each in _reservations(state))
    for kind in ("maintenance", "user"):
        for when in ("now", "later"):
            found[f"reservations:{kind}:{when}"] = counts[kind == "maintenance", when == "now"]
    return found


def _reservations(state: ClusterState) -> Iterator[Reservation]:
    for job in state.jobs.reservations.values():
        if not job.progress.stop and (job.spec.is_booking or job.allocations):
            yield _reservation(job, state.now.wall)


def _reservation(job: Job, wall: float) -> Reservation:
    begin, end = bookings.period(job.spec, job.progress.started)
    held = sorted(each.node_name for each in job.allocations.values())
    return Reservation(
        job=job.id,
        user=job.user,
        maintenance=job.spec.role.maintenance,
        nodes=held or sorted(job.spec.resources.on),
        under_way=begin <= wall if job.spec.role.maintenance else bool(held),
        begin=begin,
        end=None if end == math.inf else end,
    )
