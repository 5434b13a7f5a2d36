"""Every job's demand, kept in groups of jobs that are scheduled alike."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.values import Needs

IDLE_NEEDS = 4  # Needs stay watched after their last job, as the next job is often alike.


class GroupKey(NamedTuple):
    needs: Needs
    job_class: str
    project: str
    priority: int
    time_limit: float | None


def group_key(job: Demand) -> GroupKey:
    return GroupKey(job.needs, job.job_class, job.project, job.priority, job.time_limit)


class JobGroup:
    def __init__(self, key: GroupKey, serial: int) -> None:
        self.key, self.serial = key, serial
        self.holding: dict[int, Demand] = {}  # jobs that have allocations
        self.waiting: dict[int, Demand] = {}  # jobs that have none

    def front(self, count: int) -> list[Demand]:
        """The jobs that have allocations, and the `count` that have waited longest."""
        if len(self.waiting) <= count:
            return [*self.holding.values(), *self.waiting.values()]
        oldest = heapq.nsmallest(count, ((each.since, job) for job, each in self.waiting.items()))
        return [*self.holding.values(), *(self.waiting[job] for _, job in oldest)]


class Demands:
    def __init__(self) -> None:
        self.by_job: dict[int, Demand] = {}
        self.groups: dict[GroupKey, JobGroup] = {}
        self.unsatisfied: set[int] = set()  # jobs that could use more than they hold
        self.unlisted: dict[tuple[str, str], int] = {}  # more that wait, by user and project
        self._group_of: dict[int, JobGroup] = {}
        self._changed: dict[JobGroup, None] = {}
        self._serials = itertools.count()
        self._group_counts: Counter[Needs] = Counter()
        self._idle_needs: dict[Needs, None] = {}
        self._watched: Mapping[Needs, object] | None = None

    def watched(self) -> Mapping[Needs, object]:
        """The needs that schedulers must report on. It is the same object until they change."""
        if self._watched is None:
            self._watched = {**self._group_counts, **self._idle_needs}
        return self._watched

    def count_unlisted(self, counts: Iterable[tuple[str, str, int]], snapshot: bool) -> None:
        if snapshot:
            self.unlisted.clear()
        for user, project, count in counts:
            self.unlisted[user, project] = count
            if not count:
                del self.unlisted[user, project]

    def take_changed(self) -> dict[JobGroup, None]:
        """The groups that have changed since the last call, those that are now empty included."""
        changed, self._changed = self._changed, {}
        return changed

    def put(self, demand: Demand) -> None:
        job, key = demand.job, group_key(demand)
        if (group := self.groups.get(key)) is None:
            group = self.groups[key] = JobGroup(key, next(self._serials))
            if key.needs in self._idle_needs:
                del self._idle_needs[key.needs]
            elif key.needs not in self._group_counts:
                self._watched = None
            self._group_counts[key.needs] += 1
        if job in self.by_job:
            self.remove(job, keep=group)
        self.by_job[job], self._group_of[job] = demand, group
        self._changed[group] = None
        (group.holding if demand.held else group.waiting)[job] = demand
        if demand.wanted > demand.held:
            self.unsatisfied.add(job)

    def remove(self, job: int, keep: JobGroup | None = None) -> None:
        group = self._group_of.pop(job)
        self._changed[group] = None
        del (group.holding if self.by_job.pop(job).held else group.waiting)[job]
        self.unsatisfied.discard(job)
        if group is keep or group.holding or group.waiting:
            return
        needs = group.key.needs
        del self.groups[group.key]
        self._group_counts[needs] -= 1
        if not self._group_counts[needs]:
            del self._group_counts[needs]
            self._idle_needs[needs] = None
            if len(self._idle_needs) > IDLE_NEEDS:
                del self._idle_needs[next(iter(self._idle_needs))]
                self._watched = None
