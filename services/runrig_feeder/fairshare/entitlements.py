"""What each claimant is entitled to, before that is rounded to whole tasks.

There are three rules for dividing a parent's amount among its children. `by_usage` decides who gets
free room. The other two together bound eviction.
"""

import math
from collections.abc import Callable

from runrig_feeder.fairshare.budget import Budget
from runrig_feeder.fairshare.hierarchy import Claimant, Level, Parent
from runrig_feeder.fairshare.water_fill import Amounts, fill_by_tier, water_fill

Rule = Callable[[float, list[Claimant]], Amounts]


def by_usage(amount: float, siblings: list[Claimant]) -> Amounts:
    """By shares, corrected for past usage."""
    return _fill(amount, siblings, [each.weight for each in siblings])


def by_shares(amount: float, siblings: list[Claimant]) -> Amounts:
    """By shares alone. This ignores who holds what, so evictions cannot go round in a circle."""
    return _fill(amount, siblings, [each.shares for each in siblings])


def by_holdings(amount: float, siblings: list[Claimant]) -> Amounts:
    """What each holds now, moved only as far as both of the other rules demand."""
    if siblings[0].claim:  # Past usage does not tell one user's jobs apart.
        return by_shares(amount, siblings)
    tiers, shares = [each.tier for each in siblings], [each.shares for each in siblings]
    both = zip(siblings, by_shares(amount, siblings), by_usage(amount, siblings), strict=True)
    parts = [min(max(each.held, min(one, other)), max(one, other)) for each, one, other in both]
    if sum(parts) <= amount:
        return fill_by_tier(amount, tiers, shares, parts, [each.maximum for each in siblings])
    lows = [max(e.minimum, min(e.held, part)) for e, part in zip(siblings, parts, strict=True)]
    if sum(lows) > amount:
        lows = [each.minimum for each in siblings]
    return fill_by_tier(amount, tiers, shares, lows, parts)


def _fill(amount: float, siblings: list[Claimant], weights: Amounts) -> Amounts:
    lows, highs = [each.minimum for each in siblings], [each.maximum for each in siblings]
    return fill_by_tier(amount, [each.tier for each in siblings], weights, lows, highs)


RULES = (by_usage, by_shares, by_holdings)  # in the order of a claim's `counts`


def among_children(parent: Parent, amount: float, rule: Rule) -> Amounts:
    children = parent.children
    if len(children) == 1:
        return [min(amount, children[0].maximum)]
    if amount >= parent.maximum >= sum(maxima := [child.maximum for child in children]):
        return maxima
    return rule(amount, children)


def among_classes(level: Level, keep_pinned: bool = True) -> Amounts:
    """Divide each pool among the classes inside it, from the innermost pool out.

    A class never gets more in an outer pool than it had after the inner ones.
    """
    parts = {top: top.maximum for top in level.root.children}

    def divide(amount: float, classes: list[Claimant]) -> None:
        lows = [top.minimum if keep_pinned else 0.0 for top in classes]
        weights, highs = [top.shares for top in classes], [parts[top] for top in classes]
        parts.update(zip(classes, water_fill(amount, weights, lows, highs), strict=True))

    inside: dict[Budget, list[Claimant]] = {}
    depths: dict[Budget, int] = {}
    for top in parts:
        assert isinstance(top, Parent)
        for depth, pool in enumerate(reversed(top.first_shape().pool_budgets)):
            inside.setdefault(pool, []).append(top)
            depths[pool] = depth
    # Room is converted to shares at the worst rate of any task, so that no mix can overrun it.
    tasks = [(size, unit) for size, unit, is_movable in level.kinds if is_movable]
    cpu_rate = max([size.millicpus / unit for size, unit in tasks], default=1.0)
    memory_rate = max([size.memory / unit for size, unit in tasks], default=1.0)
    gpu_tasks = [(size.milligpus, unit) for size, unit in tasks if size.milligpus]
    for pool in sorted(inside, key=lambda pool: -depths[pool]):
        by_cpus = pool.millicpus / cpu_rate if cpu_rate else math.inf  # Drivers take no CPU.
        amount = max(0.0, min(by_cpus, pool.memory / memory_rate))
        # Tasks for which no GPU can be had must not bound the others.
        if gpu_rates := [size / unit for size, unit in gpu_tasks if size <= pool.milligpus]:
            amount = min(amount, pool.milligpus / max(gpu_rates))
        divide(amount + sum(top.minimum for top in inside[pool]), inside[pool])
    if sum(parts.values()) > level.root.maximum:  # They all draw on one cap.
        divide(level.root.maximum, list(parts))
    return list(parts.values())
