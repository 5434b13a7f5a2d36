"""The order of the window: by priority, then overdue jobs, then holders of earmarks, then rank."""

from collections.abc import Collection, Mapping
from itertools import filterfalse, islice
from operator import attrgetter

from runrig_feeder.fairshare.claim import Claim
from runrig_feeder.fairshare.claims import Claims
from runrig_feeder.fairshare.share_tree import ActiveBranch, ShareTargets
from runrig_shared.config.share_tree import Path

OVERTAKEN_FOR = 10  # A job with an earmark lets shorter ones by for this many times its length.
TIE = 1e-9  # Shares this close are equal, however they were rounded.

_NO_PLACE = ActiveBranch((), shares=0, long_target=0.0, short_target=0.0)
_RANK, _PRIORITY = attrgetter("rank"), attrgetter("shape.job_class.priority")


class Eligibility:
    """Which jobs that are due no room may still have an earmark, which holds up others' tasks."""

    def __init__(self, claims: Claims, targets: ShareTargets, now: float) -> None:
        self._claims, self._targets = claims, targets
        self._held: dict[Path | None, float] = {}
        # An old backlog must not take the cluster one earmark at a time. So age counts only while
        # its owner is within their share and, with tasks too big for that, not far in debt.
        limit = claims.config.queue.overdue_after
        before = now - limit
        self.overdue = {
            claim.job
            for claim in claims.waiting
            if claim.since < before and claim.debt < limit and self._is_within(claim, long=True)
        }

    def may_lead(self, claim: Claim) -> bool:
        if claim.job in self.overdue:
            return True
        return claim.has_shares and not claim.debt and self._is_within(claim, long=False)

    def _is_within(self, claim: Claim, long: bool) -> bool:
        """Whether the job holds nothing, and its owner is within the long- or short-term target."""
        if claim.demand.held:
            return False
        leaf = claim.shape.leaf
        if (held := self._held.get(leaf)) is None:
            holding = [each for shape in self._claims.by_leaf[leaf] for each in shape.holding]
            held = self._held[leaf] = sum([each.held * each.shape.unit for each in holding])
        branch = self._targets.by_path[leaf] if leaf else _NO_PLACE
        share = branch.long_target if long else branch.short_target
        return not held or held < share * (1 - TIE) or 0 < share < claim.shape.unit * (1 - TIE)


def in_order(
    claims: Claims, overdue: set[int], holders: Mapping[int, int], now: float
) -> list[Claim]:
    """`holders` are the jobs that wait on earmarks, each with its `placed` as it then was."""
    claims.waiting.sort(key=_RANK)  # It then stays nearly in order, which makes this quick.
    order = list(claims.waiting)
    if claims.any_spills:
        order.sort(key=lambda claim: len(claim.shape.pools))
    late = [claims.by_job[job] for job in overdue]
    late.sort(key=lambda claim: (claim.since, len(claim.shape.pools), claim.job))
    order = put_first(late, order, claims)
    for holder in [c for c in among(order, holders, claims) if holders[c.job] == c.demand.placed]:
        before = order[: order.index(holder)]
        if not any(_takes_earmark(claim, holder) for claim in before):
            ahead = {c: None for c in before if c.job in overdue or _may_overtake(c, holder, now)}
            order[: len(before) + 1] = [*ahead, holder, *(c for c in before if c not in ahead)]
    return order


def put_first(front: list[Claim], order: list[Claim], claims: Claims) -> list[Claim]:
    """Move some jobs of the order to the front of their priorities."""
    if front and front != order[: len(front)]:
        order = [*front, *filterfalse(set(front).__contains__, order)]
    return sorted(order, key=_PRIORITY) if len(claims.priorities) > 1 else order


def among(order: list[Claim], jobs: Collection[int], claims: Claims) -> list[Claim]:
    """Those in the order that are of these jobs."""
    if not jobs:
        return []
    wanted = {claim for claim in map(claims.by_job.get, jobs) if claim and claim.unmet > 0}
    return list(islice(filter(wanted.__contains__, order), len(wanted)))


def _takes_earmark(claim: Claim, holder: Claim) -> bool:
    """Whether an earlier job, which does not fit either, takes the holder's earmark over."""
    shape = claim.shape
    if shape.free or shape.earmark_group != holder.shape.earmark_group or not claim.headroom:
        return False
    if shape.job_class.priority < holder.shape.job_class.priority:
        return True
    if claim.demand.needs.user == holder.demand.needs.user:
        return claim.demand.priority > holder.demand.priority
    return claim.debt <= holder.debt


def _may_overtake(claim: Claim, holder: Claim, now: float) -> bool:
    """Whether an earlier job may start in the room that is being gathered for the holder."""
    if claim.shape.job_class.priority < holder.shape.job_class.priority:
        return True
    if len(claim.shape.pools) < len(holder.shape.pools):  # The pool is its class's own.
        return True
    if claim.seconds is None or holder.seconds is None or claim.seconds >= holder.seconds:
        return False
    return now - holder.since < OVERTAKEN_FOR * holder.seconds
