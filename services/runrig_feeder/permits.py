"""The order of the window, and which jobs in it may hold earmarks or have work evicted."""

from collections.abc import Iterator

from runrig_feeder.claims import Claim, Claims
from runrig_feeder.tickets import Standings
from runrig_shared.config.share_tree import Path
from runrig_shared.events.feeder import Permit
from runrig_shared.room import Room, total

EARMARK_AFTER = 0.5  # most waits are over sooner, and an earmark costs a commit
MOST_JOBS = 64
MOST_TASKS = 64  # for one job at a time

_Pools = tuple[str, ...]


class Permits:
    """In each set of pools, two jobs may wait on an earmark: one that is due room, and the first
    that does not fit. Besides them, any job that is owed room may have it cleared."""

    def __init__(self) -> None:
        self.order: list[Claim] = []
        self.given: dict[int, Permit] = {}
        self.forecast_only: set[int] = set()  # first in line, with nobody who could overtake it
        self.overdue: set[int] = set()
        self._due_holders: dict[_Pools, int] = {}
        self._blocked_since: dict[tuple[int, int], float] = {}  # by job and its `placed`

    def renew(self, claims: Claims, standings: Standings | None, mono: float, wall: float) -> None:
        before, self.given, self.forecast_only = self.given, {}, set()
        self.overdue = set(_overdue(claims, standings, wall)) if standings else set()
        order = sorted(claims.waiting, key=self._place)
        blocked = dict(_blocked(claims, order))
        self._blocked_since = {
            (key := (claim.job, claim.demand.placed)): self._blocked_since.get(key, mono)
            for claim in list(blocked)[:MOST_JOBS]
        }
        self._let_wait(order, blocked, before, mono, bool(standings))
        self._let_evict(claims, order)
        front = set(self._due_holders.values()).union(j for j, p in self.given.items() if p.evicts)
        self.order = sorted(order, key=lambda c: (c.shape.job_class.priority, c.job not in front))

    def _place(self, claim: Claim) -> tuple[int, float, int, float, int]:
        priority, reach = claim.shape.job_class.priority, len(claim.demand.needs.pools)
        if claim.job in self.overdue:
            return priority, claim.demand.since, reach, 0.0, claim.job
        return priority, float("inf"), reach, claim.debt, claim.rank

    def _let_wait(
        self,
        order: list[Claim],
        blocked: dict[Claim, int],
        before: dict[int, Permit],
        now: float,
        by_shares: bool,
    ) -> None:
        sizes = [claim.shape.size for claim in order]
        smallest = Room(*map(min, zip(*sizes, strict=True)))
        holders, self._due_holders = self._due_holders, {}
        for claim in order if holders else ():  # it keeps its earmarks while it is due
            if claim.due and holders.get(claim.demand.needs.pools) == claim.job:
                had = before[claim.job]
                if had.placed == claim.demand.placed or (claim in blocked and had.tasks > 1):
                    self._give_due(claim, blocked)
        firsts: set[_Pools] = set()
        for claim in order:
            pools, job, lacks = claim.demand.needs.pools, claim.job, blocked.get(claim)
            if job in self.given or not claim.headroom:
                continue
            if lacks is None:  # the room that it waited for has come, and it is about to take it
                old = before.get(job)
                if old and old.waits and old.placed == claim.demand.placed and pools not in firsts:
                    self.given[job] = old.model_copy(update={"evicts": 0})
                continue
            overtaken = not smallest.holds(claim.shape.size)
            ripe = now - self._blocked_since.get((job, claim.demand.placed), now) >= EARMARK_AFTER
            if claim.due and by_shares and job not in self.overdue:
                if pools not in self._due_holders and (overtaken or ripe):
                    self._give_due(claim, blocked)
            elif pools not in firsts and (claim.due or self._is_next(claim)):
                if overtaken or job in self.overdue:
                    firsts.add(pools)
                    self._give(claim, lacks)
                elif ripe and not self.forecast_only:
                    self.forecast_only.add(job)
                    self._give(claim, 1)

    def _is_next(self, claim: Claim) -> bool:
        return claim.job in self.overdue or not (claim.demand.held or claim.debt)

    def _give_due(self, claim: Claim, blocked: dict[Claim, int]) -> None:
        self._due_holders[claim.demand.needs.pools] = claim.job
        self._give(claim, max(blocked.get(claim, 1), claim.due - claim.shape.unmarked))

    def _give(self, claim: Claim, tasks: int, waits: bool = True, evicts: int = 0) -> None:
        self.given[claim.job] = Permit(
            job=claim.job,
            tasks=min(tasks, MOST_TASKS),
            placed=claim.demand.placed,
            priority=claim.shape.job_class.priority,
            waits=waits,
            overdue=claim.job in self.overdue,
            evicts=min(evicts, MOST_TASKS),
        )

    def _let_evict(self, claims: Claims, order: list[Claim]) -> None:
        for claim in order if claims.evictable else ():
            lacks, priority = claim.owed - claim.shape.unmarked, claim.shape.job_class.priority
            pools, old = claim.demand.needs.pools, self.given.get(claim.job)
            if lacks <= 0 or (not old and len(self.given) >= MOST_JOBS):
                continue
            if any(claims.evictable.get(pool, -1) >= priority for pool in pools):
                waits = old is not None and claim.job not in self.forecast_only
                self.forecast_only.discard(claim.job)
                self._give(claim, max(lacks, old.tasks if old else 0), waits, lacks)


def _blocked(claims: Claims, order: list[Claim]) -> Iterator[tuple[Claim, int]]:
    """Those that lack room once the jobs before them have had theirs, and for how many tasks."""
    left: dict[_Pools, Room] = {}
    for claim in order:
        pools, shape = claim.demand.needs.pools, claim.shape
        if pools not in left:
            held = total(claims.held[pool] for pool in pools if pool in claims.held)
            left[pools] = claims.reports.capacity(pools).minus(held)
        fits = min(shape.free, left[pools].count(shape.size)) if shape.free else 0
        if fits and claim.due:
            left[pools] = left[pools].minus(shape.size, min(fits, claim.due))
        if fits < max(1, claim.due):
            yield claim, max(1, claim.due) - fits


def _overdue(claims: Claims, standings: Standings, now: float) -> Iterator[int]:
    """Age wins an earmark only while the job's owner is within their share, so that an old
    backlog cannot take the cluster one earmark at a time."""
    since = now - claims.config.queue.overdue_after
    late = [c for c in claims.waiting if c.demand.since < since and not c.demand.held]
    held: dict[Path | None, float] = {}
    for claim in claims.all if late else ():
        held[claim.shape.leaf] = held.get(claim.shape.leaf, 0.0) + claim.staying * claim.shape.unit
    for claim in late:
        leaf = claim.shape.leaf
        if not held[leaf] or (leaf is not None and held[leaf] < standings.by_path[leaf].long):
            yield claim.job
