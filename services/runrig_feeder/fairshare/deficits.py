"""Carries fractions of a task over time: whoever has held more than their part waits a turn.

That is how three users share two CPUs, or two users share them 3:1.
"""

from collections.abc import Hashable, Iterable
from typing import cast

from runrig_feeder.fairshare.hierarchy import Parent, Tree
from runrig_feeder.fairshare.odd_tasks import EPSILON, ParentPart, Part
from runrig_feeder.fairshare.rounding import Division
from runrig_feeder.fairshare.water_fill import Amounts, fill_by_tier

Rates = dict[Hashable, float]

FORGIVEN = 0.1  # seconds of one task, which a placement in flight can cause
MANY_TASKS = 16  # For a class or a branch with this many, a fraction is not worth passing round.


class _Siblings:
    """The debts among one parent's children, in shares of a pool times seconds."""

    __slots__ = ("accrued_at", "below", "debts", "in_force", "rates")

    def __init__(self) -> None:
        self.debts: dict[Hashable, float] = {}
        self.rates: Rates = {}  # at which they grow
        self.in_force: dict[Hashable, float] = {}  # the debts when this turn began
        self.below: dict[Hashable, _Siblings] = {}
        self.accrued_at = 0.0

    def next_turn(self, now: float) -> None:
        if self.rates:
            self._accrue(now, settle=True)
            self.in_force = {key: debt for key, debt in self.debts.items() if debt > 1e-9}
        for each in self.below.values():
            each.next_turn(now)

    def set_rates(self, rates: Rates, now: float) -> bool:
        """Forget the debts of those who have no rate. Return whether any of them was in force."""
        have_changed = rates.keys() != self.rates.keys()
        self._accrue(now, settle=have_changed)
        self.rates, before = rates, len(self.in_force)
        if have_changed:
            self.debts = {key: self.debts.get(key, 0.0) for key in rates}
            self.in_force = {key: debt for key, debt in self.in_force.items() if key in rates}
        return len(self.in_force) < before

    def _accrue(self, now: float, settle: bool) -> None:
        seconds, self.accrued_at, debts = now - self.accrued_at, now, self.debts
        for key, rate in self.rates.items() if seconds else ():
            debts[key] += rate * seconds
        if settle and debts and (common := min(debts.values())) > 0:  # Their creditor has left.
            self.debts = {key: debt - common for key, debt in debts.items()}


_NONE = _Siblings()


class Deficits:
    def __init__(self) -> None:
        self._levels: dict[Hashable, _Siblings] = {}

    def next_turn(self, now: float) -> None:
        """Bring the debts into force. The order stays between calls, so a turn has a length."""
        for each in self._levels.values():
            each.next_turn(now)

    def clear(self) -> None:
        self._levels = {}

    def set_debts(self, tree: Tree) -> None:
        """Set the `debt` of the claimants and claims in the branches that were just updated."""
        for key, level in tree.levels.items():
            if level.root.touched_at == tree.version:
                _set_debts(level.root, self._levels.get(key, _NONE), tree.version)

    def track(self, tree: Tree, divisions: Iterable[Division], now: float) -> None:
        """After a division, let debts grow by what is held beyond what is fair."""
        before, self._levels = self._levels, {}
        for division in divisions:
            key = division.root.owner.key
            siblings = self._levels[key] = before.get(key) or _Siblings()
            _track(division.root, siblings, division, tree, now)


def _set_debts(parent: Parent, siblings: _Siblings, version: int) -> None:
    in_force, inherited = siblings.in_force, parent.total_debt
    for child in parent.children:
        debt = in_force.get(child.key, 0.0)
        debt = child.debt = debt if debt > FORGIVEN * child.unit else 0.0
        if child.claim:
            child.claim.debt = inherited + debt
        elif isinstance(child, Parent) and (
            child.touched_at == version or child.total_debt != inherited + debt
        ):
            child.total_debt = inherited + debt
            _set_debts(child, siblings.below.get(child.key, _NONE), version)


def _track(
    parent: ParentPart, siblings: _Siblings, division: Division, tree: Tree, now: float
) -> None:
    rivals = [each for each in parent.children if each.owner.wants_more]
    rates = _rates_among(rivals, parent, siblings, division) if len(rivals) > 1 else {}
    if (rates or siblings.rates) and siblings.set_rates(rates, now):
        tree.to_touch.append(cast(Parent, parent.owner))
    before, siblings.below = siblings.below, {}
    for part in rivals:
        if isinstance(part, ParentPart):
            old = before.get(part.owner.key)
            below = siblings.below[part.owner.key] = old or _Siblings()
            if part in division.redone or not old:
                _track(part, below, division, tree, now)


def _rates_among(
    rivals: list[Part], parent: ParentPart, siblings: _Siblings, division: Division
) -> Rates:
    owners = [each.owner for each in rivals]
    held = sum([each.held for each in owners])
    if parent is division.root:
        fair = dict(zip(parent.children, division.fair, strict=True))
        whole = sum(fair[top] for top in rivals) or 1.0
        return _rates(rivals, [fair[top] * held / whole for top in rivals]) if held else {}
    if not held:  # Room is changing hands between two turns, so keep the debts.
        return {each.key: 0.0 for each in owners if each.key in siblings.debts}
    whole = sum([each.entitlement for each in rivals])
    if not parent.owner.minimum and whole > parent.owner.unit * EPSILON:
        return _rates(rivals, [each.entitlement * held / whole for each in rivals])
    # Their entitlements are skewed by what they cannot give up.
    tiers, weights = [each.tier for each in owners], [each.weight for each in owners]
    lows, highs = [0.0] * len(owners), [each.maximum for each in owners]
    return _rates(rivals, fill_by_tier(held, tiers, weights, lows, highs))


def _rates(rivals: list[Part], fair_parts: Amounts) -> Rates:
    rates = {}
    for part, fair in zip(rivals, fair_parts, strict=True):
        each = part.owner
        task = each.unit * (1 - EPSILON)
        if fair < (task if each.claim else task * MANY_TASKS) or abs(each.held - fair) >= task:
            rates[each.key] = each.held - fair
    return rates
