"""Decides which waiting jobs may hold earmarks, or have work evicted.

In each earmark group two jobs may wait on an earmark: one that is due room, and the first that does
not fit. Besides those, any job that is owed room may have work evicted.
"""

from itertools import islice

from runrig_feeder.fairshare.claim import Claim, EarmarkGroup
from runrig_feeder.fairshare.claims import Claims
from runrig_feeder.fairshare.share_tree import ShareTargets
from runrig_feeder.queue import ordering
from runrig_feeder.queue.blocking import Blocking, Shortage, is_certain
from runrig_shared.events.feeder import Permit
from runrig_shared.scheduling.resources import least
from runrig_shared.service.core import Now
from runrig_shared.units import MILLI

EARMARK_AFTER = 0.5  # An earmark costs a commit, so the smallest tasks first wait this long.
MAX_JOBS = 64
MAX_TASKS = 64  # for one job at a time


class Permits:
    def __init__(self) -> None:
        self.order: list[Claim] = []
        self.given: dict[int, Permit] = {}
        self.overdue: set[int] = set()
        self.leaders: set[int] = set()
        self._cleared_for: set[int] = set()
        self._due_holders: dict[EarmarkGroup, int] = {}
        self._blocked_since: dict[tuple[int, int, bool], float] = {}

    @property
    def are_evicting(self) -> bool:
        return bool(self._cleared_for) or any(each.evicts for each in self.given.values())

    def renew(self, claims: Claims, targets: ShareTargets | None, now: Now) -> None:
        """With no `targets`, the order is that of arrival."""
        before, were_evicting, self.given = self.given, self.are_evicting, {}
        if not claims.waiting:
            self.order, self.overdue, self.leaders, self._cleared_for = [], set(), set(), set()
            self._due_holders, self._blocked_since = {}, {}
            return
        holders = {job: old.placed for job, old in before.items() if old.waits and targets}
        eligible = ordering.Eligibility(claims, targets, now.wall) if targets else None
        self.overdue = eligible.overdue if eligible else set()
        order = self.order = ordering.in_order(claims, self.overdue, holders, now.wall)
        blocking = Blocking(claims, order, eligible.may_lead if eligible else lambda claim: True)
        self.leaders = blocking.leaders
        waits = map(_wait_key, islice(blocking.blocked, MAX_JOBS))
        self._blocked_since = {key: self._blocked_since.get(key, now.mono) for key in waits}

        had_permits = [(c, before[c.job]) for c in ordering.among(order, before, claims)]
        self._keep_earmarks(had_permits, blocking)
        self._permit_earmarks(claims, blocking, now.mono, by_arrival=eligible is None)
        front = {*self.overdue, *self._due_holders.values()}
        if claims.evictable or were_evicting:
            owed = [claim for claim in order if claim.owed]
            front.update([claim.job for claim in owed])
            self._permit_evictions(owed, claims)
        self._keep_cleared_room(had_permits, claims)
        if front:
            self.order = ordering.put_first(ordering.among(order, front, claims), order, claims)

    def _keep_earmarks(self, had_permits: list[tuple[Claim, Permit]], blocking: Blocking) -> None:
        """A job keeps its permit until it has taken the room that it was gathering."""
        holders, self._due_holders = self._due_holders, {}
        for claim, old in had_permits:
            if claim.due and holders.get(claim.shape.earmark_group) == claim.job:
                shortage = blocking.blocked.get(claim)
                if old.placed == claim.demand.placed or (shortage and old.tasks > 1):
                    self._give_due(claim, shortage)
        for claim, old in had_permits:
            if claim.job in blocking.unhindered and old.waits and old.placed == claim.demand.placed:
                self.given.setdefault(claim.job, old.model_copy(update={"evicts": 0}))

    def _permit_earmarks(
        self, claims: Claims, blocking: Blocking, now: float, by_arrival: bool
    ) -> None:
        if not blocking.blocked:
            return
        smallest, firsts = least(claims.waiting_sizes), set(blocking.first_blocked.values())
        for place, (claim, shortage) in enumerate(blocking.blocked.items()):
            if not firsts and len(self._due_holders) == len(claims.earmark_groups):
                return
            if is_first := claim in firsts:
                firsts.remove(claim)
            elif place >= MAX_JOBS and not is_certain(claim, shortage):
                continue  # Its wait is not timed.
            size, vacant = claim.shape.size, claim.shape.earmark_group not in self._due_holders
            if claim.job in self.given or not (is_first or vacant):
                continue
            is_big = size.millicpus > MILLI or not smallest.holds(size)
            has_waited = now - self._blocked_since.get(_wait_key(claim), now) >= EARMARK_AFTER
            if by_arrival or claim.job in self.overdue:
                if is_first:
                    self._give(claim, shortage[0])
            elif claim.due and vacant and (has_waited or (is_big and is_certain(claim, shortage))):
                self._give_due(claim, shortage)
            elif is_first and (is_big or has_waited):
                self._give(claim, shortage[0])

    def _permit_evictions(self, owed: list[Claim], claims: Claims) -> None:
        for claim in owed:
            tasks, old = claim.owed - claim.shape.unmarked, self.given.get(claim.job)
            if tasks <= 0 or (not old and len(self.given) >= MAX_JOBS):
                continue
            priority = claim.shape.job_class.priority
            if any(claims.evictable.get(pool, -1) >= priority for pool in claim.shape.pools):
                self._give(
                    claim, max(tasks, old.tasks if old else 0), waits=bool(old), evicts=tasks
                )

    def _keep_cleared_room(self, had_permits: list[tuple[Claim, Permit]], claims: Claims) -> None:
        """An eviction changes the counts, but the room must still go to the job that it was for."""
        kept, self._cleared_for = self._cleared_for, set()
        for claim, old in had_permits:
            job, unused = claim.job, claim.demand.placed - old.placed < old.tasks
            evicted = old.evicts or job in kept
            if claim.due and evicted and unused and claims.reports.is_being_cleared(job):
                self.given.setdefault(job, old.model_copy(update={"evicts": 0}))
                self._cleared_for.add(job)

    def _give_due(self, claim: Claim, shortage: Shortage | None) -> None:
        self._due_holders[claim.shape.earmark_group] = claim.job
        self._give(claim, max(shortage[0] if shortage else 1, claim.due - claim.shape.unmarked))

    def _give(self, claim: Claim, tasks: int, waits: bool = True, evicts: int = 0) -> None:
        ranks = claim.demand.needs.nodes  # Room is gathered for one task's ranks at a time.
        self.given[claim.job] = Permit(
            job=claim.job,
            tasks=ranks or min(tasks, MAX_TASKS),
            placed=claim.demand.placed,
            waits=waits,
            overdue=claim.job in self.overdue,
            evicts=(ranks or min(evicts, MAX_TASKS)) if evicts else 0,
        )


def _wait_key(claim: Claim) -> tuple[int, int, bool]:
    """A wait begins anew when the job gets room, or comes to be due some."""
    return claim.job, claim.demand.placed, claim.due > 0
