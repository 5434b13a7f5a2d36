"""Lets a job start once other jobs, or single tasks of them, have started, failed or ended."""

from collections import defaultdict
from collections.abc import Iterable

from runrig_orchestrator.jobs import lifecycle, parents
from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_orchestrator.state.changes import JobById, Outputs
from runrig_shared.job.conditions import Condition
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.service.core import Effects, Steps, read

Waiter = tuple[Job, Condition]


class Watch:
    """The jobs that wait for one parent. As a follower, it hears of each task that ends."""

    def __init__(self) -> None:
        self.for_job: list[Waiter] = []
        self.for_tasks: dict[int, list[Waiter]] = defaultdict(list)
        self.decided: list[tuple[Waiter, bool]] = []  # With whether the subject succeeded.

    @property
    def wanted(self) -> bool:
        return bool(self.for_tasks)

    def hear(self, succeeded: Iterable[int], failed: IndexSet | None) -> None:
        for ok, tasks in (
            (True, succeeded),
            (False, failed.among(self.for_tasks) if failed else ()),
        ):
            self.decided += ((each, ok) for task in tasks for each in self.for_tasks.pop(task, ()))


class Watches(dict[int, Watch]):
    """By parent. None of it is stored, since it is looked up again after a restart."""


def settle(state: ClusterState) -> Effects:
    while state.jobs.unwatched:
        yield from look_up(state, state.jobs.unwatched[0])
    watches, again = state.part(Watches), True
    while watches and again:  # A job that will never run ends, and others may wait for that.
        changed = [job for job in state.batch.events.jobs.values() if job.id in watches]
        again = any([_follow(state, watches, parent) for parent in changed])  # noqa: C419


def look_up(state: ClusterState, job: Job) -> Effects:
    """Decide a job's conditions from the store, and watch for those that are still open."""
    state.jobs.unwatched.remove(job)
    for condition in job.spec.conditions:
        if (succeeded := (yield from _outcome(state, condition))) is not None:
            _decide(state, (job, condition), succeeded)
            continue
        watch, parent = (
            state.part(Watches).setdefault(condition.job, Watch()),
            state.jobs[condition.job],
        )
        if condition.task is None:
            watch.for_job.append((job, condition))
        else:
            watch.for_tasks[condition.task].append((job, condition))
            if watch not in parent.followers:
                parent.followers.append(watch)


def _outcome(state: ClusterState, condition: Condition) -> Steps[bool | None]:
    """Say whether the subject succeeded, or None if that has yet to be seen."""
    yield from state.save()
    if (past := (yield from read(JobById(condition.job)))) is None:  # It has expired.
        return condition.until != "failure"
    if condition.task is None:
        if condition.until == "start" and past.progress.started:
            return True
        return None if past.progress.ended is None else past.summary.state == "succeeded"
    if (yield from read(Outputs(condition.job, [condition.task]))):
        return True
    failed = (yield from parents.unsuccessful(past)).values()
    has_ended = past.progress.ended is not None or any(condition.task in each for each in failed)
    return False if has_ended else None


def _follow(state: ClusterState, watches: Watches, parent: Job) -> bool:
    """Return whether anything was decided."""
    watch, has_ended = watches[parent.id], parent.progress.ended is not None
    decided, watch.decided = watch.decided, []
    if has_ended:
        decided += ((each, parent.state == "succeeded") for each in watch.for_job)
        decided += ((each, False) for left in watch.for_tasks.values() for each in left)
        del watches[parent.id]
    elif parent.progress.started:
        decided += ((each, True) for each in watch.for_job if each[1].until == "start")
        watch.for_job = [each for each in watch.for_job if each[1].until != "start"]
    for waiter, succeeded in decided:
        _decide(state, waiter, succeeded)
    return bool(decided)


def _decide(state: ClusterState, waiter: Waiter, succeeded: bool) -> None:
    job, condition = waiter
    if job.progress.ended is not None:
        return
    if condition.is_met_by(succeeded):
        job.clear(condition)
        return
    how = "to fail, and that succeeded" if succeeded else "to succeed, and that did not"
    why = Wording.of(f"it waited for {condition.subject} {how}")
    lifecycle.stop(state, job, why, "cancelled", "dependency-failed")
    lifecycle.end_if_done(state, job)
