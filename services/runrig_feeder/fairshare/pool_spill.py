"""In which pools each job's tasks should lie. Work spills into subpools, and leaves those first."""

from runrig_feeder.fairshare.claim import Claim
from runrig_feeder.fairshare.claims import Claims


def granted_by_pool(claims: Claims, holding: list[Claim], rule: int) -> dict[Claim, dict[str, int]]:
    """The division by one rule, for some of the jobs that hold something."""
    if not claims.any_spills:
        return {claim: {claim.shape.pool.name: claim.counts[rule]} for claim in holding}
    spill, every = _Spill(claims, rule), claims.all
    for claim in every:
        if claim.pinned:
            spill.keep_holdings(claim)
    movable = [claim for claim in every if claim.counts[rule] > claim.pinned]
    # Jobs with the fewest pools go first, and what a job holds is moved only if it must be.
    for pool_count in sorted({len(claim.shape.pools) for claim in movable}):
        peers = [claim for claim in movable if len(claim.shape.pools) == pool_count]
        for claim in peers:
            if not claim.pinned:
                spill.keep_holdings(claim)
        for claim in peers:
            spill.place_rest(claim)
    return {claim: spill.tasks.get(claim, {}) for claim in holding}


class _Spill:
    def __init__(self, claims: Claims, rule: int) -> None:
        self.tasks: dict[Claim, dict[str, int]] = {}  # by pool
        self._claims, self._rule, self._free = claims, rule, dict(claims.reports.pools)

    def keep_holdings(self, claim: Claim) -> None:
        if held := {each.pool: each.tasks for each in claim.demand.staying}:
            for pool in claim.shape.pools:
                self._put(claim, pool, held.get(pool, 0))

    def place_rest(self, claim: Claim) -> None:
        granted = claim.counts[self._rule]
        for pool in claim.shape.pools:
            self._put(claim, pool, granted)
        # The division goes by the average node, so a little may be left. That stays where it is.
        tasks = self.tasks.setdefault(claim, {})
        for pool, held, _ in claim.demand.staying:
            if pool in claim.shape.pools and (rest := granted - sum(tasks.values())):
                tasks[pool] = min(max(held, tasks.get(pool, 0)), tasks.get(pool, 0) + rest)

    def _put(self, claim: Claim, pool: str, wanted: int) -> None:
        if pool not in self._free:
            return
        tasks, needs, size = self.tasks.setdefault(claim, {}), claim.demand.needs, claim.shape.size
        if needs.is_plain and not (needs.takes_node or needs.nodes):
            capacity = self._claims.reports.pools[pool]
            size = needs.room_on(capacity, self._claims.driver_memory((pool,)))
        rest = claim.counts[self._rule] - sum(tasks.values())
        count = min(wanted, rest, self._free[pool].count(size))
        if report := claim.shape.report:
            count = min(count, report.pools.get(pool, 0) - tasks.get(pool, 0))
        if count > 0:
            tasks[pool] = tasks.get(pool, 0) + count
            self._free[pool] = self._free[pool].minus(size, count)
