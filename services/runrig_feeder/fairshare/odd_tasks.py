"""The order in which the tasks that are left over after rounding down are handed out.

Each goes to the foremost class, to the foremost branch in that, and so on down to a job. A
claimant's place depends only on its own figures, and never improves as it is granted more. So the
tasks can also be taken back, latest first, with no record of how they were handed out.
"""

import math
from bisect import insort
from heapq import heapify, heappop, heapreplace
from typing import cast

from runrig_feeder.fairshare.claim import BY_SHARES, BY_USAGE, Claim, Rank
from runrig_feeder.fairshare.hierarchy import Claimant

EPSILON = 1e-6  # of a task
FINEST = 1e12  # Shares are compared in steps of its inverse, so that equal ones tie.

WHOLE, FRACTION, BONUS = range(3)  # How much of a task a claimant is still entitled to.
# Lower goes first: the tier, one of those stages, a penalty such as debt, and two tie-breakers.
Place = tuple[int, int, float, Rank, int, "Part"]

_UNRANKED: Rank = (math.inf, math.inf)


class Part:
    """What one claimant gets by one rule."""

    __slots__ = ("above", "entitlement", "granted", "odd", "open", "owner", "rule")

    def __init__(self, owner: Claimant, above: "ParentPart | None", rule: int) -> None:
        self.owner, self.above, self.rule = owner, above, rule
        self.entitlement = self.granted = 0.0  # before rounding, and after it
        self.odd = 0  # its tasks beyond those that rounding down gave
        self.open = 0  # how many more it could use

    def place(self, granted: float) -> Place:
        """Its place among its siblings for the next task, once it has been granted so much."""
        owner, rank = self.owner, _UNRANKED
        left, unit = self.entitlement - granted, owner.unit
        penalty: float
        stage = WHOLE if left >= unit * (1 - EPSILON) else FRACTION
        if left <= unit * EPSILON:
            weight = owner.weight if self.rule == BY_USAGE else owner.shares
            stage, penalty = BONUS, round((granted + unit) / weight * FINEST)
        elif self.rule == BY_USAGE:
            penalty, rank = owner.debt, rank if owner.claim and granted else owner.rank
        elif self.rule == BY_SHARES:  # The largest remainder wins, whoever holds what.
            penalty = -round(left * FINEST) if owner.path else 0
        else:  # A turn that was won ends with its task, and not by eviction.
            holds_turn = granted + unit * EPSILON < owner.held < self.entitlement + unit
            penalty = -1.0 if owner.won_turn and holds_turn else owner.debt
        return owner.tier, stage, penalty, rank, owner.oldest, self

    def last_place(self) -> tuple[Place, "JobPart"]:
        """The place at which it got its latest odd task, and the job to which that went."""
        job = self.last_served()[1] if isinstance(self, ParentPart) else cast(JobPart, self)
        return self.place(self.granted - job.owner.unit), job


class JobPart(Part):
    __slots__ = ("claim", "given_up", "whole")

    def __init__(self, owner: Claimant, claim: Claim, above: "ParentPart") -> None:
        Part.__init__(self, owner, above, above.rule)
        self.claim, self.whole = claim, claim.pinned
        self.given_up = 0  # its tasks that went to make up a bigger one

    def fits(self) -> bool:
        shape = self.claim.shape
        for budget in shape.budgets:  # noqa: SIM110  (A generator would take twice as long.)
            if not budget.holds(shape.size):
                return False
        return True

    def spend(self, tasks: int) -> None:
        shape = self.claim.shape
        for budget in shape.budgets:
            budget.spend(shape.size, tasks)


class ParentPart(Part):
    __slots__ = ("children", "divided", "heap", "latest", "version")

    def __init__(self, owner: Claimant, above: "ParentPart | None", rule: int) -> None:
        Part.__init__(self, owner, above, rule)
        self.children: list[Part] = []
        self.divided, self.version = 0.0, 0  # its entitlement and its owner's, when last divided
        self.heap: list[Place] | None = None
        self.latest: list[tuple[Place, JobPart]] | None = None

    def queue(self) -> list[Place]:
        """A heap of the children that could use more."""
        if self.heap is None:
            self.heap = [each.place(each.granted) for each in self.children if each.open]
            heapify(self.heap)
        return self.heap

    def foremost(self) -> JobPart:
        part: Part = self
        while isinstance(part, ParentPart):
            part = (part.heap or part.queue())[0][-1]
        return part  # type: ignore[return-value]

    def last_served(self) -> tuple[Place, JobPart]:
        if self.latest is None:
            self.latest = sorted([each.last_place() for each in self.children if each.odd])
        return self.latest[-1]

    def jobs(self) -> list[JobPart]:
        found = [each for each in self.children if isinstance(each, JobPart)]
        for each in self.children if len(found) < len(self.children) else ():
            found += each.jobs() if isinstance(each, ParentPart) else ()
        return found

    def add_up(self) -> None:
        granted, odd, more = 0.0, 0, 0
        for part in self.children:
            granted += part.granted
            odd += part.odd
            more += part.open
        self.granted, self.odd, self.open = granted, odd, more

    def grant(self, job: JobPart) -> None:
        """Give one more task to a job that heads each queue from here down."""
        job.spend(1)
        part: Part = job
        unit = job.owner.unit
        while True:
            part.granted += unit
            part.odd += 1
            part.open -= 1
            if part is self or (above := part.above) is None or (heap := above.heap) is None:
                return
            if part.open:
                heapreplace(heap, part.place(part.granted))
            else:
                heappop(heap)
            above.latest, part = None, above

    def take_back(self, job: JobPart, is_last: bool) -> None:
        """Undo a `grant`. It is quicker for the job that was served last."""
        job.spend(-1)
        part: Part = job
        unit = job.owner.unit
        while True:
            part.granted -= unit
            part.odd -= 1
            part.open += 1
            if part is self or (above := part.above) is None:
                return
            if is_last and above.latest:
                above.latest.pop()
                if part.odd:
                    insort(above.latest, part.last_place())
            else:
                above.latest = None
            above.heap, part = None, above
