"""Makes blocked tasks ready, once their counterparts have succeeded and the cache lacks them."""

from runrig_orchestrator.dataflow import cache, inputs
from runrig_orchestrator.jobs import lifecycle, parents
from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_orchestrator.state.changes import JobById, Successes
from runrig_orchestrator.state.tasks.counterparts import Counterparts
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.service.core import Effects, Steps, read
from runrig_shared.units import plural

LOOKUPS_AT_ONCE = 1000  # Results wait while tasks are looked up.
LOOKED_UP_AHEAD = 10_000  # Each lookup leaves a row, so a huge sweep is looked up as it runs.


def settle(state: ClusterState) -> Effects:
    """Go through the jobs that have blocked tasks and have changed, parents first."""
    changed, unfinished = state.batch.blocked, {}
    while changed:
        for ident, job in sorted(changed.items()):
            if job.fresh.blocked and (yield from _advance(state, job)):
                unfinished[ident] = job
            del changed[ident]
    changed |= unfinished


def _advance(state: ClusterState, job: Job) -> Steps[bool]:
    """Return whether more tasks could be looked up at once."""
    for parent in job.spec.policy.after_each:
        if parent not in job.counterparts:
            job.counterparts[parent] = yield from _follow(state, job, parent)
        if failed := job.fresh.blocked.within(job.counterparts[parent].catch_up()):
            _skip(job, failed, parent)
    free, more = IndexSet(), False
    if not job.is_held_back:
        free = job.fresh.blocked
        for each in job.counterparts.values():
            free = free.without(each.unfinished)
    if free and job.spec.files.cache:
        wanted = LOOKUPS_AT_ONCE if job.fresh.ready < LOOKED_UP_AHEAD else 0
        more = len(free) > wanted > 0
        free = yield from cache.look_up(state, job, free.head(wanted))
    if free:
        # Cutting them out of the blocked set keeps a range with a step in one piece.
        free = job.fresh.blocked.without(job.fresh.blocked.without(free))
        job.unblock(free, (yield from inputs.places(state, job, free)))
    lifecycle.end_if_done(state, job)
    return more


def _follow(state: ClusterState, job: Job, ident: int) -> Steps[Counterparts]:
    """Read how a parent's tasks stand. From then on, the parent tells of each that ends."""
    yield from state.save()
    if (parent := (yield from read(JobById(ident)))) is None:  # A repair may have lost it.
        return Counterparts(job, IndexSet(), job.fresh.blocked)
    failed = IndexSet().joined(*(yield from parents.unsuccessful(parent)).values())
    if not state.jobs.is_live(ident):
        return Counterparts(job, IndexSet(), failed)
    unfinished = parent.definition.to_run().without((yield from read(Successes(ident))))
    state.jobs[ident].followers.append(found := Counterparts(job, unfinished, failed))
    return found


def _skip(job: Job, tasks: IndexSet, parent: int) -> None:
    first = tasks.head(1)[0]
    which = f"Task {first}" if len(tasks) == 1 else f"{plural(len(tasks), 'task')}, from {first},"
    words = f"{which} will not run, as the same of job {parent} did not succeed."
    job.note("tasks-cancelled", Wording.of(words))
    job.edit().dropped_as = "dependency-failed"
    job.cancel_waiting(tasks)
