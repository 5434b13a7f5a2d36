"""`runrig delete` and `runrig keep`, and what the gateway must know before it deletes a file."""

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, changes
from runrig_shared.errors import Refused
from runrig_shared.events.storage import (
    STILL_STOPPING,
    DeleteJobs,
    JobsChosen,
    KeepJobs,
    ListUploaders,
    PlanDeletion,
    UploadersListed,
)
from runrig_shared.service.core import Effects, LogLine, read


def delete(state: ClusterState, request: PlanDeletion | DeleteJobs) -> Effects:
    """A repeat of `DeleteJobs` finds its jobs gone, so only the plan refuses an unknown job."""
    yield from state.save()
    named = request.jobs
    if isinstance(request, DeleteJobs):
        named = tuple((yield from read(changes.Summaries(named))))
    if live := (yield from lifecycle.live_jobs(state, request.caller, named)):
        still = f"job {live[0].id} is still {live[0].state}"
        raise Refused("conflict", f"{still}: wait for it, or cancel it")
    found = yield from read(changes.Deletable(named))
    if stopping := [ident for ident in found if ident in state.jobs]:
        words = f"job {stopping[0]} has ended, but still has room on a node: try again soon"
        raise Refused("conflict", words, STILL_STOPPING)
    if isinstance(request, DeleteJobs) and found:
        yield changes.JobsDeleted(tuple(found))
        yield LogLine("jobs deleted", {"jobs": list(found), "by": request.caller.user})
    chosen = tuple((job.id, job.user, job.ended or 0.0) for job in found.values())
    yield JobsChosen(ask=request.ask, jobs=chosen)


def keep(state: ClusterState, request: KeepJobs) -> Effects:
    yield from state.save()
    yield from lifecycle.live_jobs(state, request.caller, request.jobs)
    yield changes.JobsKept(request.jobs, request.keep)
    yield from lifecycle.list_jobs(state, request.ask, request.jobs)


def uploaders(state: ClusterState, request: ListUploaders) -> UploadersListed:
    """A node stores a task's files before it sends the result, and may run ahead of its reports."""
    users: dict[str, float] = {}
    for allocation in state.allocations.values():
        idents = {allocation.job, *allocation.queue.jobs.values()} if allocation.attempts else ()
        for job in filter(None, map(state.jobs.get, idents)):
            spec, since = job.spec, job.progress.submitted
            if spec.files.outputs or spec.files.checkpoint or spec.tasks.function:
                users[job.user] = min(since, users.get(job.user, since))
    # An untrusted node's files, and a validator's, are no job's until the gateway has answered.
    untrusted = (
        job.progress.submitted
        for job in state.jobs.values()
        if job.spec.replication.validator or (job.spec.policy.untrusted and job.spec.files.outputs)
    )
    return UploadersListed(ask=request.ask, users=users, untrusted=min(untrusted, default=None))
