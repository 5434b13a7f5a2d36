"""Goes down the order, and finds the jobs that will have no room once earlier ones have theirs."""

from collections.abc import Callable

from runrig_feeder.fairshare.claim import Claim, EarmarkGroup
from runrig_feeder.fairshare.claims import Claims
from runrig_shared.scheduling.resources import Resources, total

# The tasks that a job lacks room for, and the room that is left after what earlier jobs are due.
Shortage = tuple[int, Resources]


def is_certain(claim: Claim, shortage: Shortage) -> bool:
    """Whether it shows in the sums of room, and not only in a report that may be late."""
    return shortage[1].count(claim.shape.size) < claim.due


class Blocking:
    """A job that `may_lead` keeps its place in the order for one task, though it is due none."""

    def __init__(
        self, claims: Claims, order: list[Claim], may_lead: Callable[[Claim], bool]
    ) -> None:
        self.blocked: dict[Claim, Shortage] = {}
        self.leaders: set[int] = set()  # jobs that may lead, and fit
        self.unhindered: set[int] = set()  # leaders before which nobody waits
        self.first_blocked: dict[EarmarkGroup, Claim] = {}
        # By pools: the room that is left after all earlier jobs, and after what they are due.
        left: dict[tuple[str, ...], tuple[Resources, Resources]] = {}
        for pools, _ in claims.earmark_groups if order else ():
            held = total(claims.held[pool] for pool in pools if pool in claims.held)
            left[pools] = (claims.reports.capacity(pools).minus(held),) * 2
        all_behind = False
        for claim in order:
            shape = claim.shape
            if all_behind and not shape.free:  # In a full cluster, this is nearly every job.
                if claim.due:
                    self.blocked[claim] = claim.due, left[shape.pools][1]
                continue
            behind = shape.earmark_group in self.first_blocked
            leads = (shape.free > 0 or not behind) and claim.headroom > 0 and may_lead(claim)
            if leads and behind:  # Whether it may backfill is for a scheduler to say.
                self.leaders.add(claim.job)
                leads = False
            if not (claim.due or leads):
                continue
            pools = shape.pools
            (room, after_due), tasks, size = left[pools], claim.due or 1, shape.size
            fit = min(tasks, shape.free, room.count(size)) if shape.free else 0
            if fit < tasks:
                self.blocked[claim] = tasks - fit, after_due
                if leads:
                    self.first_blocked[shape.earmark_group] = claim
                    all_behind = len(self.first_blocked) == len(claims.earmark_groups)
            elif leads:
                self.leaders.add(claim.job)
                self.unhindered.add(claim.job)
            if fit:
                left[pools] = room.minus(size, fit), after_due.minus(size, min(fit, claim.due))
