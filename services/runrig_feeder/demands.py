"""What every job could use, and how long each user and job has been served."""

import heapq
from collections.abc import Callable, Iterator

from runrig_feeder.shares import Turns
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.values import Needs
from runrig_shared.room import Room

IDLE_NEEDS = 64  # needs still watched after their last job, as the next is often alike


class Demands:
    def __init__(self, now: float) -> None:
        self.by_job: dict[int, Demand] = {}
        self.holding: dict[int, Demand] = {}
        self.users: Turns[str] = Turns()
        self.jobs: dict[str, Turns[int]] = {}
        self._by_needs: dict[Needs, set[int]] = {}
        self._idle_needs: dict[Needs, None] = {}
        self._charged_at = now

    def watched(self) -> dict[Needs, object]:
        return {**self._by_needs, **self._idle_needs}

    def put(self, demand: Demand) -> None:
        job, needs = demand.job, demand.needs
        before, self.by_job[job] = self.by_job.get(job), demand
        self._by_needs.setdefault(needs, set()).add(job)
        self._idle_needs.pop(needs, None)
        if before is None:
            self.users.join(needs.user)
            self.jobs.setdefault(needs.user, Turns()).join(job)
        elif before.needs != needs:
            self._release(before)
        if demand.held:
            self.holding[job] = demand
        else:
            self.holding.pop(job, None)

    def remove(self, job: int) -> None:
        demand = self.by_job.pop(job)
        user = demand.needs.user
        self.holding.pop(job, None)
        self.jobs[user].leave(job)
        if not self.jobs[user].served:
            del self.jobs[user]
            self.users.leave(user)
        self._release(demand)

    def contenders(self, most: Callable[[Needs], int]) -> Iterator[Demand]:
        """Jobs that hold room, and the first in line of each set of needs.

        Those further back could get nothing, so a long queue of like jobs costs little.
        """
        yield from self.holding.values()
        for needs, jobs in self._by_needs.items():
            served = self.jobs[needs.user].served
            line = [(served[job], job) for job in jobs.difference(self.holding)]
            yield from (self.by_job[job] for _, job in heapq.nsmallest(most(needs), line))

    def charge(self, capacity: Room, now: float) -> None:
        seconds, self._charged_at = now - self._charged_at, now
        for job in sorted(self.holding) if seconds and capacity.millicpus else ():
            needs, held = self.holding[job].needs, self.holding[job].held
            used = needs.room_on(capacity).share_of(capacity) * held * seconds
            self.users.charge(needs.user, used)
            self.jobs[needs.user].charge(job, used)

    def advance(self) -> None:
        self.users.advance()
        for turns in self.jobs.values():
            turns.advance()

    def _release(self, demand: Demand) -> None:
        self._by_needs[demand.needs].remove(demand.job)
        if not self._by_needs[demand.needs]:
            del self._by_needs[demand.needs]
            self._idle_needs[demand.needs] = None
            if len(self._idle_needs) > IDLE_NEEDS:
                del self._idle_needs[next(iter(self._idle_needs))]
