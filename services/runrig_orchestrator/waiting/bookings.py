"""Reservations for a set time: chooses their nodes, and ends them.

A booking is a live job, so it needs no record of its own.
"""

import math
from collections.abc import Iterator
from itertools import islice

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, Job, Node, Result, Wording
from runrig_orchestrator.state.needs import needs_of
from runrig_orchestrator.state.nodes import refusal
from runrig_shared import routing_keys
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.values import NodeInfo
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.recurrence import format_moment
from runrig_shared.job.spec import JobSpec
from runrig_shared.scheduling import eligibility, explain
from runrig_shared.scheduling.caps import allowances
from runrig_shared.scheduling.resources import total
from runrig_shared.units import plural

MARGIN = 1.0  # A task starts a little after it is sent.


def book(state: ClusterState, user: str, spec: JobSpec) -> JobSpec:
    """Name the nodes of a new booking, or refuse it if others have them at that time."""
    begin, end = period(spec)
    if end <= state.now.wall:
        raise BadInput(f"it would have ended at {format_moment(end)}, which has passed")
    if end == math.inf and not spec.role.maintenance:
        raise BadInput("a reservation with --begin needs --time")
    others = [job for job in state.jobs.reservations.values() if _overlaps(job, begin, end)]
    wanted = _named(spec)
    if not (wanted or spec.role.maintenance):
        count = len(IndexSet.from_runs(spec.tasks.indices))
        suitable = _suitable(state, user, spec)
        free = (
            info for info in suitable if not any(_takes(job, info.id, info.name) for job in others)
        )
        if len(wanted := tuple(info.name for info in islice(free, count))) < count:
            found = f"only {plural(len(wanted), 'node')}" if wanted else "no node"
            raise Refused("conflict", f"{found} of that size would be free for all of that time")
    infos = [
        n.info for n in state.nodes.values() if n.info and (not wanted or n.info.name in wanted)
    ]
    for info, job in (
        (info, job) for info in infos for job in others if _takes(job, info.id, info.name)
    ):
        raise Refused("conflict", f"job {job.id} reserves {info.name} for some of that time")
    if not spec.role.maintenance:
        _check_allowed(state, user, spec, infos)
    return spec.replace(on=wanted)


def _suitable(state: ClusterState, user: str, spec: JobSpec) -> Iterator[NodeInfo]:
    """List the nodes that a reservation could have, the smallest first."""
    config = state.config
    needs = needs_of(
        user, spec, spec.resources.memory, config.classes[spec.policy.job_class], config
    )
    infos = (node.info for node in state.nodes.values() if node.info and node.up)
    for info in sorted(infos, key=lambda info: (info.capacity.milligpus, info.capacity, info.name)):
        is_open = info.pool in needs.pools and info.only_for in (None, user)
        if is_open and not refusal(info, needs) and eligibility.is_the_size_to_reserve(info, needs):
            yield info


def _check_allowed(state: ClusterState, user: str, spec: JobSpec, infos: list[NodeInfo]) -> None:
    """Nodes must not be emptied for a reservation that could never have them."""
    job_class, suitable = state.config.classes[spec.policy.job_class], _suitable(state, user, spec)
    for name in sorted({info.name for info in infos} - {info.name for info in suitable}):
        raise Refused("conflict", f"{name} is not up, not of that size, or not in the class's pool")
    room, pools = total(info.capacity.amounts for info in infos), (job_class.pool,)
    for bound in allowances(state.config, job_class, user, lambda: state.nodes.capacity_of(pools)):
        if not bound.room.holds(room) or bound.tasks < len(infos):
            raise Refused("conflict", f"{explain.describe_allowance(bound)}, which is too little")


def period(spec: JobSpec, started: float | None = None) -> tuple[float, float]:
    begin = spec.policy.begin or started or 0.0
    return begin, begin + (spec.resources.time or math.inf)


def _named(spec: JobSpec) -> tuple[str, ...]:
    return (spec.role.node,) if spec.role.node else spec.resources.on


def _overlaps(job: Job, begin: float, end: float) -> bool:
    first, last = period(job.spec, job.progress.started)
    return first < end and begin < last and not job.progress.stop


def _takes(job: Job, ident: str, name: str) -> bool:
    """Maintenance that names no node is for all the trusted ones."""
    if not job.spec.is_booking:
        return ident in job.nodes
    on = job.spec.resources.on
    return name in on if on else not routing_keys.is_untrusted(ident)


def first_on(state: ClusterState, node: Node) -> Job | None:
    """Find the earliest booking for which the node is being kept free."""
    name, live = node.name, (job for job in state.jobs.bookings.values() if not job.progress.stop)
    due = (job for job in live if node.id not in job.nodes)
    return min((job for job in due if _takes(job, node.id, name)), key=_begin, default=None)


def _begin(job: Job) -> float:
    return period(job.spec)[0]


def end_due(state: ClusterState) -> None:
    for job in [
        job for job in state.jobs.bookings.values() if period(job.spec)[1] <= state.now.wall
    ]:
        _end(state, job)


def booked_from(state: ClusterState, node: Node) -> float:
    first = first_on(state, node) if state.jobs.bookings else None
    return _begin(first) - MARGIN if first else math.inf


def _end(state: ClusterState, job: Job) -> None:
    if job.spec.role.maintenance:
        for task in job.take_fresh(job.total):
            job.record(Result(job.id, task, 0, "", "", True, "ok"))
    lifecycle.cancel_tasks(state, job, lifecycle.EVERY_TASK)
    if not job.progress.placed and not job.spec.role.maintenance:
        job.stop(Wording.of("its time passed before it could have a node"), "cancelled")
    lifecycle.end_if_done(state, job)
