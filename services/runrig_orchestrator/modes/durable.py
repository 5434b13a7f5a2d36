"""The mode of an Executor that has a key, whose job gives way to a later run if its client is gone.

Its waiting calls are then dropped, so those that the later run has asked for run in that run's job,
with its limits and its workers. Its running calls go on, unless they are only in the way.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.modes.worker import FunctionMode
from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_shared import limits
from runrig_shared.events.base import Request
from runrig_shared.events.gateway import AddItems, ListResults
from runrig_shared.job.index_ranges import IndexSet

# A later run waits this long for the room of calls that it has not asked for.
IN_THE_WAY_AFTER = 5.0
# A client that has shown itself to another run may be silent this long, and keep its calls.
HAND_OVER_AFTER = 60.0


class KeyedJobs(dict[tuple[str, str | None], dict[int, "DurableMode"]]):
    """The live ones, by user and key."""


class DurableMode(FunctionMode):
    def __init__(self, state: ClusterState, job: Job) -> None:
        super().__init__(state, job)
        self.heard_at = state.now.mono  # When its client last asked for anything.
        self._rival_at: float | None = None  # When a later run began, until it is seen to be alive.
        self._in_the_way_since: float | None = None
        # By job, the calls of other runs that were stopped, and not just withdrawn.
        self._stopped: defaultdict[int, IndexSet] = defaultdict(IndexSet)
        self._key = job.user, job.spec.tasks.executor_key
        if job.progress.ended is None:
            state.part(KeyedJobs).setdefault(self._key, {})[job.id] = self

    def admitted(self) -> None:
        for other in self._other_runs():
            other._watch()
        self._start_ticks()

    def resume(self) -> None:
        is_older = any(each.job.id > self.job.id for each in self._other_runs())
        if self.job.progress.ended is None and (is_older or self.job.progress.superseded):
            self._watch()
        self._start_ticks()

    def cancel(self, spans: IndexSet) -> None:
        job = self.job
        if not job.progress.superseded and job.progress.end_state in (None, "cancelled"):
            for other in self._other_runs():
                other._stopped[job.id] = other._stopped[job.id].without(spans).joined(spans)

    def ended(self) -> Iterable[Job]:
        keyed = self.state.part(KeyedJobs)
        del keyed[self._key][self.job.id]
        if not keyed[self._key]:
            del keyed[self._key]
        return ()

    def needs_ticks(self) -> bool:
        progress = self.job.progress
        is_watched = self._rival_at is not None or progress.superseded or bool(self._other_runs())
        return super().needs_ticks() or (is_watched and progress.ended is None)

    def tick(self) -> None:
        super().tick()
        job, mono = self.job, self.state.now.mono
        if self._rival_at is None and not job.progress.superseded:
            if mono - self.heard_at >= HAND_OVER_AFTER and not job.allocations:
                self._hand_over()
            return
        if not any(_lacks_room(each.job) for each in self._other_runs()):
            self._in_the_way_since = None
        elif self._in_the_way_since is None:
            self._in_the_way_since = mono
        if self._rival_at is not None:
            # The gateway goes on with a dead client's last poll, so that one proves nothing.
            is_alive = self.heard_at > self._rival_at + 2 * limits.DURABLE_POLL
            if is_alive or job.progress.stop or not job.unfinished:
                self._rival_at = None
            elif mono - self.heard_at >= limits.DURABLE_SILENCE:
                self._give_way()
        if job.progress.superseded and job.unfinished:
            if job.backlog:  # A call that failed or was lost is not tried again here.
                job.cancel_waiting(lifecycle.EVERY_TASK)
            if unwanted := self._unwanted():
                lifecycle.cancel_tasks(self.state, job, IndexSet.of(unwanted))
            lifecycle.end_if_done(self.state, job)

    def _other_runs(self) -> list["DurableMode"]:
        run, modes = self.job.spec.tasks.executor_run, self.state.part(KeyedJobs).get(self._key, {})
        return [each for each in modes.values() if each.job.spec.tasks.executor_run != run]

    def _watch(self) -> None:
        self._rival_at, self._in_the_way_since = self.state.now.mono, None
        self._start_ticks()

    def _start_ticks(self) -> None:
        if self.needs_ticks():
            self.state.jobs.ticking[self.job.id] = self.job

    def _hand_over(self) -> None:
        """Drop the calls that other runs wait for, since this job may never get a worker."""
        job, self.heard_at = self.job, self.state.now.mono  # So it looks only once in a while.
        wanted = IndexSet.of(
            task
            for task, askers in job.children.items()
            if any(other.awaiting.get(index) == 0 for other, index in askers)
        )
        if wanted:
            job.cancel_waiting(wanted)
            lifecycle.end_if_done(self.state, job)

    def _give_way(self) -> None:
        job = self.job
        job.stop(Wording.of("its client was gone, and a later run has its key"), "cancelled")
        job.edit().open, job.edit().superseded = False, True
        job.cancel_waiting(lifecycle.EVERY_TASK)
        for allocation in self.state.allocations_of(job):
            self.wind_down(allocation)
        lifecycle.end_if_done(self.state, job)

    def _unwanted(self) -> list[int]:
        """List the running calls that keep a later run waiting, or that one joined and stopped."""
        job, mono = self.job, self.state.now.mono
        since = self._in_the_way_since
        is_in_the_way = since is not None and mono - since >= IN_THE_WAY_AFTER
        unwanted = []
        for task in (a.task for each in job.allocations.values() for a in each.attempts.values()):
            askers = job.children.get(task, ())
            if not any(index in other.awaiting for other, index in askers) and (
                is_in_the_way or any(index in self._stopped[other.id] for other, index in askers)
            ):
                unwanted.append(task)
        return unwanted


def note_client(state: ClusterState, request: Request) -> None:
    """A client is known to be alive by its calls, and by its asking for their results."""
    if not isinstance(request, AddItems | ListResults):
        return
    job = state.jobs.get(request.job)
    if job and isinstance(job.mode, DurableMode) and request.caller.user == job.user:
        job.mode.heard_at = state.now.mono


def _lacks_room(job: Job) -> bool:
    return bool(job.ready) and job.held < (job.spec.tasks.max_running or math.inf)
