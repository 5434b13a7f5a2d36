"""Holds, cancels and ends jobs, and passes the consequences on to the jobs that depend on them."""

from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_orchestrator.state.changes import JobById, Past, Summaries
from runrig_orchestrator.state.progress import EARLY_FAILURES
from runrig_shared import limits
from runrig_shared.errors import NO_JOB, Refused
from runrig_shared.events.gateway import ControlJobs
from runrig_shared.events.values import Caller
from runrig_shared.events.views import JobsListed
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import Outcome, State
from runrig_shared.service.core import Effects, Steps, read
from runrig_shared.units import plural

EVERY_TASK = IndexSet([range(limits.MAX_INDEX + 1)])


def check_rights(caller: Caller, job: int, user: str) -> None:
    if not caller.admin and caller.user != user:
        raise Refused("forbidden", f"job {job} belongs to {user}")


def stored_job(state: ClusterState, ident: int) -> Steps[Past]:
    """Read any job from the store, as it now stands."""
    yield from state.save()
    if (past := (yield from read(JobById(ident)))) is None:
        raise Refused("not-found", f"there is no job {ident}", NO_JOB)
    return past


def live_jobs(state: ClusterState, caller: Caller, idents: tuple[int, ...]) -> Steps[list[Job]]:
    """Return those that have not ended. Each must exist, and be the caller's to change."""
    found = yield from read(Summaries(idents))
    for ident in idents:
        if ident not in found:
            raise Refused("not-found", f"there is no job {ident}")
        check_rights(caller, ident, found[ident].user)
    return [state.jobs[ident] for ident in found if state.jobs.is_live(ident)]


def list_jobs(state: ClusterState, ask: str, idents: tuple[int, ...]) -> Effects:
    yield from state.save()
    found = yield from read(Summaries(idents))
    yield JobsListed(ask=ask, jobs=tuple(found.values()))


def control(state: ClusterState, request: ControlJobs) -> Effects:
    """Act on all the jobs named, or on none. One that has ended is left as it is."""
    jobs, user = (yield from live_jobs(state, request.caller, request.jobs)), request.caller.user
    later = (yield from _later_runs(state, request.jobs)) if request.tasks is None else []
    jobs += later
    tasks = None if request.tasks is None else _chosen(jobs, IndexSet.from_runs(request.tasks))
    for job in jobs:
        if job.progress.superseded and request.action == "cancel":  # Its running calls went on.
            cancel_tasks(state, job, EVERY_TASK if tasks is None else tasks)
        if job.progress.stop:
            continue
        if request.action == "hold":
            hold(state, job, Wording.of(f"held by {user}"))
        elif request.action == "release":
            job.release(user)
        elif tasks is None:
            stop(state, job, Wording.of(f"cancelled by {user}"), "cancelled")
        else:
            job.note("tasks-cancelled", Wording.of(f"{user} cancelled tasks {tasks}."))
            cancel_tasks(state, job, tasks)
    for job in jobs:
        end_if_done(state, job)
    yield from list_jobs(state, request.ask, (*request.jobs, *(job.id for job in later)))


def _later_runs(state: ClusterState, idents: tuple[int, ...]) -> Steps[list[Job]]:
    """A past run of a recurring job stands for the run that is live now."""
    found, owners = {}, {(job.user, job.spec.policy.name) for job in state.jobs.recurring.values()}
    ended = tuple(ident for ident in idents if owners and not state.jobs.is_live(ident))
    for summary in (yield from read(Summaries(ended))).values() if ended else ():
        if (summary.user, summary.name) in owners:
            first = (yield from stored_job(state, summary.id)).definition.spec.role.recurs
            if (job := state.jobs.recurring.get(first or summary.id)) and job.id not in idents:
                found[job.id] = job
    return list(found.values())


def _chosen(jobs: list[Job], tasks: IndexSet) -> IndexSet:
    spans = tasks.spelled_out()
    for job in jobs:
        indices = IndexSet.from_runs(job.spec.tasks.indices)
        if not indices.within(spans):
            raise Refused("invalid", f"job {job.id} has no task in {tasks}: it has {indices}")
    return spans


def hold(state: ClusterState, job: Job, why: Wording) -> None:
    job.hold(why)
    state.allocations.mark_queued(job, "recall")
    for allocation in state.allocations_of(job):
        job.mode.wind_down(allocation)


def stop(
    state: ClusterState, job: Job, why: Wording, end_state: State, dropped_as: Outcome = "cancelled"
) -> None:
    if not job.stop(why, end_state):
        return
    job.progress.dropped_as = dropped_as
    cancel_tasks(state, job, EVERY_TASK)
    for allocation in job.allocations.values():
        state.allocations.close(allocation)
    if job.driver:  # The job closes when its driver has ended, and the slice is free.
        stop(state, job.driver, Wording.of(f"job {job.id} was stopped"), "cancelled")
    else:
        job.edit().open = False


def cancel_tasks(state: ClusterState, job: Job, spans: IndexSet) -> None:
    job.cancel_waiting(spans)
    job.mode.cancel(spans)
    for allocation in job.allocations.values():
        positions = [p for p, attempt in allocation.attempts.items() if attempt.task in spans]
        own = [position for position in positions if position not in allocation.queue.jobs]
        state.allocations.mark(allocation, own, "cancel")
    state.allocations.mark_queued(job, "cancel")


def fail_dependent(state: ClusterState, job: Job, parent: int, ended_as: State) -> None:
    how = "failed" if ended_as == "failed" else "was cancelled"
    why = Wording.of(f"it depends on job {parent}, which {how}")
    stop(state, job, why, "cancelled", "dependency-failed")


def review(state: ClusterState, job: Job) -> None:
    """End the job, or hold it, if its latest results call for that."""
    progress, limit = job.progress, job.spec.retry.max_failures
    failed = progress.failed - job.failed_before
    if (job.unfinished or progress.open) and not progress.stop:
        if limit and failed >= limit:
            why = Wording.of(f"{plural(failed, 'task')} failed, and --max-failures is {limit}")
            stop(state, job, why, "failed")
        elif progress.failed_early and job.may_start and job.untried and job.mode.holds_on_failures:
            latest = f" (the latest: {job.last_failure})"
            hold(state, job, Wording.of(f"its first {EARLY_FAILURES} tasks all failed", latest))
    end_if_done(state, job)


def end_if_done(state: ClusterState, job: Job) -> None:
    """End a job if every task is final. Its allocations may take a moment longer to close."""
    ending = [job]
    while ending:  # A chain of dependencies can be too long for recursion.
        job = ending.pop()
        if job.driver and not job.driver.unfinished:
            job = job.driver
        if job.unfinished or job.progress.open or job.progress.ended is not None:
            continue
        state.jobs.end(job)
        state.nodes.clear_earmarks_of(job.id)
        ending += job.mode.ended()
        for ident in sorted(state.jobs.dependents.pop(job.id, ())):
            if not state.jobs.is_live(ident) or (child := state.jobs[ident]).progress.stop:
                continue
            child.parent_ended(job.id)
            if job.id in child.spec.must_succeed and job.state != "succeeded":
                fail_dependent(state, child, job.id, job.state)
                ending.append(child)
