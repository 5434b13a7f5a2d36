"""Holds the jobs of disabled users, and takes a removed user's name off their jobs."""

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, Job, Wording, changes
from runrig_orchestrator.state.transitions import JobPhase
from runrig_shared.events.runtime import Done
from runrig_shared.events.storage import PauseUsers, RetireUser, UserRetired
from runrig_shared.service.core import Effects, read

DISABLED = Wording.of("its user is disabled")


class PausedUsers(set[str]):
    """The gateway owns the users, and says which of them are disabled."""


def pause(state: ClusterState, request: PauseUsers) -> Effects:
    """Only a change acts, so a repeat leaves a job that an administrator has released."""
    paused = state.part(PausedUsers)
    if changed := paused.symmetric_difference(request.users):
        paused.symmetric_difference_update(changed)
        yield changes.UsersPaused(request.users)
        for job in [each for each in state.jobs.values() if each.user in changed]:
            if job.user in paused:
                hold_if_paused(state, job)
            elif job.progress.hold == DISABLED:
                job.release("An administrator")
    yield Done(ask=request.ask)


def hold_if_paused(state: ClusterState, job: Job) -> None:
    """A driver or a validator follows the job that it serves, and maintenance is the cluster's."""
    if job.user not in state.part(PausedUsers) or not job.listed or job.spec.role.maintenance:
        return
    if job.progress.phase is JobPhase.ACTIVE:
        lifecycle.hold(state, job, DISABLED)


def retire(state: ClusterState, request: RetireUser) -> Effects:
    """Jobs are renamed once none is left in memory, a slice at each request."""
    own = [job for job in state.jobs.values() if job.user == request.user]
    for job in own:
        if job.progress.ended is None:
            lifecycle.stop(state, job, Wording.of("its user was removed"), "cancelled")
            lifecycle.cancel_tasks(state, job, lifecycle.EVERY_TASK)  # It may have been superseded.
            lifecycle.end_if_done(state, job)
    if not own:
        yield from state.save()
        yield changes.JobsRenamed(request.user, request.new_name)
    done = not own and not (yield from read(changes.HasJobs(request.user)))
    yield UserRetired(ask=request.ask, stopping=len(own), done=done)
