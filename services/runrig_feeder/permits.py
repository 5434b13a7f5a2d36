"""Which jobs in the window may hold earmarks or have work evicted."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from runrig_feeder import ordering
from runrig_feeder.claims import Claim, Claims
from runrig_feeder.tickets import Standings
from runrig_shared.core import Now
from runrig_shared.events.feeder import Permit
from runrig_shared.room import Room, total
from runrig_shared.units import MILLI

EARMARK_AFTER = 0.5  # for a task that nothing smaller can overtake: an earmark costs a commit
MOST_JOBS = 64
MOST_TASKS = 64  # for one job at a time

_Pools = tuple[str, ...]


class _Lack(NamedTuple):
    tasks: int
    in_sum: bool  # the pools' free room would not do even if it were on one node


class Permits:
    """In each set of pools, two jobs may wait on an earmark: one that is due room, and the first
    that does not fit. Besides them, any job that is owed room may have it cleared."""

    def __init__(self) -> None:
        self.order: list[Claim] = []
        self.given: dict[int, Permit] = {}
        self.overdue: set[int] = set()
        self._due_holders: dict[_Pools, int] = {}
        self._blocked_since: dict[tuple[int, int], float] = {}  # by job and its `placed`

    def renew(self, claims: Claims, standings: Standings | None, now: Now) -> None:
        """With no `standings`, the order is that of arrival."""
        before, self.given = self.given, {}
        holders = {
            job: permit.placed for job, permit in before.items() if permit.waits and standings
        }
        eligibility = ordering.Eligibility(claims, standings, now.wall) if standings else None
        self.overdue = eligibility.overdue if eligibility else set()
        order = ordering.in_order(claims, self.overdue, holders, now.wall)
        blocked = dict(_blocked(claims, order))
        self._blocked_since = {
            (key := (claim.job, claim.demand.placed)): self._blocked_since.get(key, now.mono)
            for claim in islice(blocked, MOST_JOBS)
        }
        self._keep_due_holders(order, blocked, before)
        self._let_wait(order, blocked, before, now.mono, eligibility)
        self._let_evict(claims, order)
        front = {*self.overdue, *self._due_holders.values()}
        front.update(job for job, permit in self.given.items() if permit.evicts)
        if front:
            order.sort(key=lambda claim: (claim.shape.job_class.priority, claim.job not in front))
        self.order = order

    def _keep_due_holders(
        self, order: list[Claim], blocked: dict[Claim, _Lack], before: dict[int, Permit]
    ) -> None:
        """Until it has had what it was gathering room for, or is no longer due any."""
        holders, self._due_holders = self._due_holders, {}
        for claim in order if holders else ():
            if claim.due and holders.get(claim.shape.pools) == claim.job:
                had = before[claim.job]
                if had.placed == claim.demand.placed or (claim in blocked and had.tasks > 1):
                    self._give_due(claim, blocked.get(claim))

    def _let_wait(
        self,
        order: list[Claim],
        blocked: dict[Claim, _Lack],
        before: dict[int, Permit],
        now: float,
        eligibility: ordering.Eligibility | None,
    ) -> None:
        smallest = Room(*map(min, zip(*{claim.shape.size for claim in order}, strict=True)))
        firsts, by_arrival = set[_Pools](), eligibility is None
        for claim in order:
            pools, job, lack = claim.shape.pools, claim.job, blocked.get(claim)
            if job in self.given or not claim.headroom:
                continue
            if pools in firsts and (not claim.due or pools in self._due_holders):
                continue
            if lack is None:  # the room that it waited for may have come, and be about to be taken
                old = before.get(job)
                if old and old.waits and old.placed == claim.demand.placed and pools not in firsts:
                    self.given[job] = old.model_copy(update={"evicts": 0})
                continue
            size, overdue = claim.shape.size, job in self.overdue
            is_big = size.millicpus > MILLI or not smallest.holds(size)
            is_ripe = (
                now - self._blocked_since.get((job, claim.demand.placed), now) >= EARMARK_AFTER
            )
            if claim.due and not (by_arrival or overdue):
                # A report of no room may only be late, so the sum of the room must agree.
                if pools not in self._due_holders and (is_ripe or (is_big and lack.in_sum)):
                    self._give_due(claim, lack)
            elif pools not in firsts and (
                not eligibility or overdue or eligibility.has_its_turn(claim)
            ):
                firsts.add(pools)
                if by_arrival or overdue or is_big or is_ripe:
                    self._give(claim, lack.tasks)

    def _let_evict(self, claims: Claims, order: list[Claim]) -> None:
        for claim in order if claims.evictable else ():
            lacks, priority = claim.owed - claim.shape.unmarked, claim.shape.job_class.priority
            pools, old = claim.shape.pools, self.given.get(claim.job)
            if lacks <= 0 or (not old and len(self.given) >= MOST_JOBS):
                continue
            if any(claims.evictable.get(pool, -1) >= priority for pool in pools):
                self._give(claim, max(lacks, old.tasks if old else 0), old is not None, lacks)

    def _give_due(self, claim: Claim, lack: _Lack | None) -> None:
        self._due_holders[claim.shape.pools] = claim.job
        self._give(claim, max(lack.tasks if lack else 1, claim.due - claim.shape.unmarked))

    def _give(self, claim: Claim, tasks: int, waits: bool = True, evicts: int = 0) -> None:
        self.given[claim.job] = Permit(
            job=claim.job,
            tasks=min(tasks, MOST_TASKS),
            placed=claim.demand.placed,
            waits=waits,
            overdue=claim.job in self.overdue,
            evicts=min(evicts, MOST_TASKS),
        )


def _blocked(claims: Claims, order: list[Claim]) -> Iterator[tuple[Claim, _Lack]]:
    """Those that lack room once the jobs before them have had theirs."""
    left: dict[_Pools, Room] = {}
    for claim in order:
        pools, shape = claim.shape.pools, claim.shape
        if pools not in left:
            held = total(claims.held[pool] for pool in pools if pool in claims.held)
            left[pools] = claims.reports.capacity(pools).minus(held)
        in_sum, tasks = left[pools].count(shape.size), claim.due or 1
        if (fits := min(shape.free, in_sum)) and claim.headroom:
            left[pools] = left[pools].minus(shape.size, min(fits, tasks))
        if fits < tasks:
            yield claim, _Lack(tasks - fits, in_sum < tasks)
