"""Bounds how often work is evicted for one job.

Shares are worked out on sums of room, but tasks must fit on nodes. Where the shares cannot be had,
jobs could evict each other for ever.
"""

from dataclasses import dataclass

from runrig_feeder.fairshare.claim import Claim

ROUNDS = 2  # A job may win its whole share by eviction this many times.
RENEWED_AFTER = 600.0  # It may again after this, if the cluster has changed meanwhile.


@dataclass
class _Period:
    began: float
    version: int
    placed: int  # the job's count of allocations when it began
    allowed: int = 0
    capped: bool = False


class EvictionBudget:
    def __init__(self) -> None:
        self.cluster_version = 0  # It rises when jobs, nodes or the configuration change.
        self._periods: dict[int, _Period] = {}

    def forget(self, job: int) -> None:
        self._periods.pop(job, None)

    def renew(self, now: float) -> None:
        self._periods = {
            job: period
            for job, period in self._periods.items()
            if period.version == self.cluster_version or now < period.began + RENEWED_AFTER
        }

    def charge_for_cap(self, claim: Claim) -> None:
        """Work is shed for a job that only a cap holds back. Each time counts, placed or not."""
        if (period := self._periods.get(claim.job)) is None:
            return
        capped = min(claim.owed, claim.shape.free) > claim.headroom
        if period.capped and not capped:
            period.placed -= 1
        period.capped = capped

    def tasks_left(self, claim: Claim, share: int, now: float) -> int:
        """For how many more tasks work may be evicted, for a job that lacks some of its `share`."""
        placed = claim.demand.placed
        if (period := self._periods.get(claim.job)) is None:
            period = self._periods[claim.job] = _Period(now, self.cluster_version, placed)
        period.allowed = max(period.allowed, ROUNDS * share)
        return max(0, period.allowed - (placed - period.placed))
