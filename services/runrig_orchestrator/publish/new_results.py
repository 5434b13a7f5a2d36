"""Tells the gateway which open jobs have new results, and sends an Executor's few along."""

from runrig_orchestrator.state import ClusterState, Job, changes
from runrig_orchestrator.state.batch import PendingEvents
from runrig_shared.events.gateway import ListResults
from runrig_shared.events.orchestrator import JobsAdvanced
from runrig_shared.events.results import ResultsPushed
from runrig_shared.events.values import Caller
from runrig_shared.service.core import Effects, Steps, read

MOST_PUSHED = 16  # More come only in a flood, which a reader had better take at its own pace.
START_HELD_BACK = 0.05  # News of a call's start waits this long, as its result may well follow.


class NewResults:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._started: dict[int, float] = {}  # When each job's news is due, the earliest first.
        self._told: dict[int, int] = {}  # How many results of each job have been announced.

    @property
    def due_at(self) -> float | None:
        return next(iter(self._started.values()), None)

    def announce(self, pending: PendingEvents) -> Effects:
        state, mono, advanced = self._state, self._state.now.mono, dict(pending.advanced)
        for drafts in pending.orders.values():
            for ident, draft in drafts.items():
                allocation = state.allocations.get(ident) if draft.positions else None
                if allocation and state.jobs[allocation.job].spec.tasks.function:
                    self._started.setdefault(allocation.job, mono + START_HELD_BACK)
        for ident, due_at in list(self._started.items()):
            if ident in advanced or due_at <= mono:
                del self._started[ident]
                advanced[ident] = None
        others = []
        for ident in advanced:
            job = state.jobs.get(ident)
            if job and job.spec.tasks.function and job.progress.ended is None:
                after, self._told[ident] = self._told.get(ident, 0), job.progress.finals
                if job.progress.finals - after <= MOST_PUSHED:
                    yield (yield from _page(job, after))
                    continue
            others.append(ident)
        for ended in pending.ended:
            self._told.pop(ended.id, None)
        if others:
            yield JobsAdvanced(jobs=tuple(others))


def _page(job: Job, after: int) -> Steps[ResultsPushed]:
    dropped = len(job.dropped)
    request = ListResults(caller=Caller(user=job.user), job=job.id, after=after, dropped=dropped)
    listed = yield from read(changes.Listing(request))
    return ResultsPushed(jobs=(job.id,), dropped=dropped, listed=listed)
