"""Finds where a task is running, for whoever would start a process beside it."""

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.modes.gang.mode import GangMode
from runrig_orchestrator.state import Allocation, ClusterState, Job
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import FindTask
from runrig_shared.events.views import RankLocation, TaskFound
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.service.core import Effects


def find(state: ClusterState, request: FindTask) -> Effects:
    ident = request.job
    running = _running(state.jobs[ident]) if state.jobs.is_live(ident) else {}
    if not running:
        found = (yield from lifecycle.stored_job(state, ident)).summary
        status = "starting, or only on untrusted nodes" if found.state == "running" else found.state
        raise Refused("conflict", f"job {ident} has no running task: it is {status}")
    task = next(iter(running)) if request.task is None and len(running) == 1 else request.task
    if task not in running:
        which = "name one with --task" if task is None else f"task {task} is not among them"
        some = IndexSet.of(sorted(running)[:20])
        raise Refused("conflict", f"job {ident} is running tasks {some}: {which}")
    job, (attempt, held) = state.jobs[ident], running[task]
    number = ident if held[0].serves_line else task
    ranks = tuple(
        RankLocation(a.tenancy.rank or 0, a.node, a.node_name, a.id, number) for a in held
    )
    yield TaskFound(ask=request.ask, user=job.user, task=task, attempt=attempt, ranks=ranks)


def _running(job: Job) -> dict[int, tuple[int, list[Allocation]]]:
    """Give each running task's attempt and allocations."""
    if isinstance(job.mode, GangMode):
        gangs = (gang for gang in job.mode.running() if gang.started is not None)
        return {gang.task: (gang.tries.attempts, job.mode.ranks_of(gang)) for gang in gangs}
    return {
        attempt.task: (attempt.tries.attempts, [allocation])
        for allocation in job.allocations.values()
        if (attempt := allocation.queue.running) and not allocation.untrusted
    }
