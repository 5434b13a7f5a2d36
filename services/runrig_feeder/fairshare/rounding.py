"""Turns entitlements into whole tasks.

Each job first gets the whole tasks in its entitlement. The rest go one at a time: to those with a
fraction left, taking turns, and then as a bonus to whoever can use them.

A division goes on from the last one. Until a budget first refuses a task, the odd tasks simply
follow their order. So it mends that order where the tree has changed, and redoes only what came
after the refusal. The result is that of a division from scratch.
"""

import heapq
from collections.abc import Collection, Iterator
from typing import cast

from runrig_feeder.fairshare.budget import Amount, Budget, minus
from runrig_feeder.fairshare.claim import BY_SHARES, BY_USAGE, Claim
from runrig_feeder.fairshare.entitlements import RULES, among_children, among_classes
from runrig_feeder.fairshare.hierarchy import Level, Parent
from runrig_feeder.fairshare.odd_tasks import BONUS, EPSILON, FINEST, JobPart, ParentPart, Part
from runrig_feeder.fairshare.water_fill import Amounts
from runrig_shared.scheduling.resources import Resources, least

ROUND_UPS_TRIED = 4
NOISE = 1e-13  # An entitlement that moves by less than this part of itself has not changed.


class Division:
    """One level, divided by one rule."""

    def __init__(self, level: Level, rule: int) -> None:
        self.level, self._rule = level, rule
        self.fair: Amounts = ()  # by class, were no work pinned
        self._start_over()

    def _start_over(self) -> None:
        self.root = ParentPart(self.level.root, None, self._rule)
        self.redone: dict[ParentPart, None] = {}  # those that this run divided, children first
        self.jobs: list[JobPart] = []  # those that it may have changed
        self._spent: dict[Budget, Amount] = {}
        self._is_resumed = False
        self._is_cut = False  # whether a budget refused some whole tasks
        self._skipped: list[ParentPart] = []  # Their queues have lost a child to a refusal.
        self._late: list[JobPart] = []  # They were granted a task after the first refusal.
        self._donors: list[JobPart] = []

    def run(self, budgets: Collection[Budget]) -> list[Claim]:
        """Draw on what better priorities have left. Return the claims whose counts changed."""
        had = {budget: budget.left() for budget in budgets}
        if len(self.level.root.children) > 1 and self._rule == BY_USAGE:
            self.fair = among_classes(self.level, keep_pinned=False)
        amounts = among_classes(self.level)
        if self._is_cut or (self._is_resumed and not self._resume(amounts, had)):
            for budget, left in had.items():
                budget.restore(left)
            self._start_over()
        if not self._is_resumed:
            self._divide(self.root, amounts)
        self._hand_out()
        self._is_resumed = True
        self._spent = {b: minus(was, left) for b, was in had.items() if (left := b.left()) != was}
        changed, rule = [], self._rule
        for job in self.jobs:
            if job.claim.counts[rule] != (tasks := job.whole + job.odd - job.given_up):
                job.claim.counts[rule] = tasks
                changed.append(job.claim)
        return changed

    def turns_won(self) -> Iterator[tuple[Claim, Parent]]:
        """The jobs that have come to be granted more than they hold, and than their entitlement."""
        for job in self.jobs:
            if job.odd and not job.claim.won_turn and job.claim.is_current and job.above:
                most = max(job.owner.held, job.entitlement)
                if job.granted > most + job.owner.unit * EPSILON:
                    yield job.claim, cast(Parent, job.above.owner)

    def _resume(self, amounts: Amounts, had: dict[Budget, Amount]) -> bool:
        """Try to come to a point that a division from scratch would pass before any refusal."""
        self.redone, self.jobs = {}, self._late + self._donors
        for budget, spent in self._spent.items():
            budget.restore(minus(budget.left(), spent))
        self._repay_donors()
        for job in self._late:
            self.root.take_back(job, is_last=False)
        for parent in self._skipped:
            parent.heap = None
        self._skipped, self._late = [], []
        self._divide(self.root, amounts)
        for parent in self.redone:
            self._mend(parent)
        for budget, left in had.items():
            while budget.is_overspent(left):
                if not self.root.odd:
                    return False
                self._take_last(self.root)
        return True

    def _divide(self, parent: ParentPart, amounts: Amounts) -> None:
        """Give the children these entitlements, and go on down wherever anything has changed."""
        if cast(Parent, parent.owner).changed_at > parent.version:
            _adopt(parent)
        for part, amount in zip(parent.children, amounts, strict=True):
            part.entitlement = amount
            if isinstance(part, JobPart):
                self._round_down(part)
                continue
            part, owner = cast(ParentPart, part), cast(Parent, part.owner)
            version = owner.changed_at if self._rule == BY_SHARES else owner.touched_at
            if version > part.version or abs(amount - part.divided) > NOISE * amount:
                part.divided = amount
                self._divide(part, among_children(owner, amount, RULES[self._rule]))
        parent.version = cast(Parent, parent.owner).touched_at
        parent.heap = parent.latest = self.redone[parent] = None
        if not self._is_resumed:
            parent.add_up()

    def _round_down(self, job: JobPart) -> None:
        """A resumed division keeps the job's odd tasks, and may overspend until it is mended."""
        claim, unit, had = job.claim, job.owner.unit, job.whole + job.odd
        most = round(job.owner.maximum / unit) if claim.shape.cap_budgets else claim.maximum
        whole = int(job.entitlement / unit + EPSILON)
        whole = claim.pinned if whole < claim.pinned else most if whole > most else whole
        if whole > had and not self._is_resumed:
            fit = min([budget.count(claim.shape.size) for budget in claim.shape.budgets])
            if had + fit < whole:
                whole, self._is_cut = had + max(0, fit), True
        tasks = whole + job.odd if whole + job.odd < most else most
        job.whole, job.odd, job.open, job.granted = whole, tasks - whole, most - tasks, tasks * unit
        if tasks != had:
            job.spend(tasks - had)
        self.jobs.append(job)

    def _mend(self, parent: ParentPart) -> None:
        """See that no child has an odd task while a sibling that was ahead of it goes without."""
        parent.add_up()
        excess = 1
        while parent.odd and parent.open and parent.queue()[0] < (last := parent.last_served()[0]):
            while parent.open and parent.queue()[0] < last:
                if not self._grant_next(parent):
                    for _ in range(min(excess, parent.odd)):
                        self._take_last(parent)
                    excess *= 2  # Each change from granting to taking back costs a look at all.
                    break

    def _grant_next(self, parent: ParentPart) -> bool:
        if fits := (job := parent.foremost()).fits():
            parent.grant(job)
            self.jobs.append(job)
        return fits

    def _take_last(self, parent: ParentPart) -> None:
        _, job = parent.last_served()
        parent.take_back(job, is_last=True)
        self.jobs.append(job)

    def _hand_out(self) -> None:
        """Grant odd tasks until no job can take one."""
        root = self.root
        while root.open and self._grant_next(root):
            pass
        if not root.open:
            return
        sizes = {size for size, _, _ in self.level.kinds}
        round_ups, smallest = (ROUND_UPS_TRIED, least(sizes)) if len(sizes) > 1 else (0, None)
        top_pool = self.level.root.first_shape().pool_budgets[-1]
        while root.queue() and (round_ups or any(map(top_pool.holds, sizes))):
            part, is_turn = _next_hopeful(root, top_pool, is_turn=round_ups > 0)
            if isinstance(part, JobPart):
                fits = part.fits()
                if is_turn and not fits and self._may_round_up(part, smallest):
                    fits = self._make_room(part)
                    round_ups = 0 if fits else round_ups - 1
                if fits:
                    root.grant(part)
                    self._late.append(part)
                    continue
            assert part.above
            heapq.heappop(part.above.queue())
            self._skipped.append(part.above)
        self.jobs += self._late + self._donors

    def _may_round_up(self, job: JobPart, smallest: Resources | None) -> bool:
        claim, size = job.claim, job.claim.shape.size
        if job.granted or size == smallest:
            return False
        if any(not Resources(*budget.start[1:]).holds(size) for budget in claim.shape.budgets):
            return False
        # Only its first task may evict. The others wait their turns.
        is_first = not claim.demand.placed or (claim.held > 0 and claim.won_turn)
        return self._rule == BY_USAGE or is_first

    def _make_room(self, job: JobPart) -> bool:
        """Make an entitlement of less than one task into one, at the cost of smaller tasks.

        Otherwise those would always be there first, and a big task would never be due.
        """
        shape = job.claim.shape
        donors = [  # Whoever is furthest past their entitlement gives first.
            (round((donor.entitlement - donor.granted) * FINEST), -claim.job, donor)
            for donor in self.root.jobs()
            if donor.granted
            and (claim := donor.claim).shape.unit < shape.unit
            and donor.whole + donor.odd > claim.pinned
            and (claim.maximum > 1 or claim.shape.job_class.preempt)
        ]
        heapq.heapify(donors)
        while lacking := [budget for budget in shape.budgets if not budget.holds(shape.size)]:
            if not donors:
                self._repay_donors()
                return False
            _, order, donor = heapq.heappop(donors)
            if any(each in donor.claim.shape.budgets for each in lacking):
                donor.given_up += 1
                donor.spend(-1)
                self._donors.append(donor)
                if donor.whole + donor.odd - donor.given_up > donor.claim.pinned:
                    left = donor.entitlement - donor.granted + donor.given_up * donor.owner.unit
                    heapq.heappush(donors, (round(left * FINEST), order, donor))
        return True

    def _repay_donors(self) -> None:
        for donor in self._donors:
            donor.given_up -= 1
            donor.spend(1)
        self._donors = []


def _adopt(parent: ParentPart) -> None:
    """Give it a part for each child of its owner's, and free what the others were granted."""
    had = {part.owner: part for part in parent.children}
    parent.children = []
    for owner in cast(Parent, parent.owner).children:
        if owner in had:
            parent.children.append(had.pop(owner))
        elif owner.claim:
            parent.children.append(JobPart(owner, owner.claim, parent))
        else:
            parent.children.append(ParentPart(owner, parent, parent.rule))
    for part in had.values():
        for job in part.jobs() if isinstance(part, ParentPart) else [cast(JobPart, part)]:
            job.spend(job.claim.pinned - job.whole - job.odd)


def _next_hopeful(part: Part, pool: Budget, is_turn: bool) -> tuple[Part, bool]:
    """The foremost job and whether it is its turn, or a branch in which nothing can be granted."""
    while isinstance(part, ParentPart) and (queue := part.queue()):
        _, stage, penalty, _, _, part = queue[0]
        is_turn = is_turn and stage < BONUS and penalty <= 0
        if isinstance(owner := part.owner, Parent) and not is_turn:  # noqa: SIM102
            if not any(map(pool.holds, owner.task_sizes())):
                break
    return part, is_turn
