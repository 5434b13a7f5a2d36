"""A job's claim on the cluster, and the shape that it has in common with the rest of its group."""

import math
from dataclasses import dataclass, field

from runrig_feeder.fairshare.budget import Budget
from runrig_feeder.inputs.demand import JobGroup
from runrig_shared.config.classes import JobClass
from runrig_shared.config.pools import Pool
from runrig_shared.config.share_tree import Path
from runrig_shared.events.feeder import Target
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.scheduler import FitReport
from runrig_shared.scheduling.caps import UNLIMITED, Allowance
from runrig_shared.scheduling.resources import Resources

# Jobs compete for earmarks if they use the same pools, and all or none of them need GPUs.
EarmarkGroup = tuple[tuple[str, ...], bool]

Rank = tuple[float, float]  # A score, of which less is better, and then the job's id.
NOT_WAITING: Rank = (-math.inf, 0)

BY_USAGE, BY_SHARES, BY_HOLDINGS = range(3)  # The rules of `entitlements`.


@dataclass(slots=True, eq=False)
class Shape:
    """What all the jobs in a group have in common."""

    group: JobGroup
    job_class: JobClass
    pool: Pool
    pools: tuple[str, ...]  # all that they may use
    leaf: Path | None  # their place in the share tree
    size: Resources  # of one task, on the average node
    unit: float  # the same, as a dominant share of the top-level pool
    possible: int  # tasks that would fit on empty nodes
    allowances: list[Allowance]
    pool_budgets: tuple[Budget, ...]  # innermost first
    cap_budgets: tuple[Budget, ...]  # those of the allowances first
    budgets: tuple[Budget, ...]  # both kinds
    earmark_group: EarmarkGroup
    report: FitReport | None = None
    free: int = 0  # tasks that fit now
    unmarked: int = 0  # tasks that fit now outside earmarked room
    claims: list["Claim"] = field(default_factory=list)  # It has none once it is gone.
    holding: list["Claim"] = field(default_factory=list)

    def set_report(self, report: FitReport | None) -> None:
        self.report = report
        if report:
            self.free, self.unmarked = report.free, sum(report.unmarked.values())
        else:
            self.free = self.unmarked = self.possible


@dataclass(slots=True, eq=False)
class Claim:
    """One job, until its demand or its shape changes. Counts are of allocations, one a task."""

    job: int
    demand: Demand
    shape: Shape
    unmet: int  # how many more it could use
    maximum: int  # how many it could use in all
    counts: list[int]  # how many it is granted, by each rule
    since: float  # as in its demand, which is slower to reach
    is_current: bool = True
    held: int = 0  # how many it has that count against its share
    pinned: int = 0  # those of them that neither a task's end nor an eviction will free
    seconds: float | None = None  # that a task is predicted to take
    handicap: float = 0.0  # what its size and length add to its score
    rank: Rank = NOT_WAITING  # its place by tickets
    won_turn: bool = False  # it was once granted more than its entitlement, as its turn
    has_shares: bool = True
    debt: float = 0.0  # its own, and that of the branches above it
    shortfall: int = 0  # how many free room should bring it
    headroom: int = UNLIMITED  # how many its caps would let it add now
    due: int = 0  # its shortfall, within the headroom
    owed: int = 0  # the part of its shortfall that eviction may bring it
    targets: tuple[Target, ...] = ()  # where it holds more, it shrinks to these as tasks end
    floors: tuple[tuple[Target, Target], ...] = ()  # the same for eviction, and what is beyond

    @property
    def granted(self) -> int:
        return self.counts[BY_USAGE]
