"""Past usage, decayed by its half-life and added up for the leaves of the share tree."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runrig_shared.config.share_tree import Path
from runrig_shared.config.shares import Counters, Shares


class Account(NamedTuple):
    user: str
    project: str = ""


class Decayed(NamedTuple):
    counters: Counters = Counters()
    at: float = 0.0  # when they were last decayed


def decay(seconds: float, half_life: float) -> float:
    """The part that is left. Grid Engine decays by the minute, a little faster than stated."""
    if not half_life or seconds <= 0:
        return 1.0
    if half_life < 60:  # Its formula would take over 100% a minute.
        return math.pow(0.5, seconds / half_life)
    return math.pow(1 - 60 * math.log(2) / half_life, seconds / 60)


class Usage:
    def __init__(self, settings: Shares, records: Mapping[Account, Decayed] | None = None) -> None:
        self.settings = settings
        self.version = 0  # It rises with each charge.
        self.records: dict[Account, Decayed] = dict(records or {})
        all_weights = sum(settings.weights) or 1.0
        self._terms = [
            (kind, weight / all_weights, settings.half_lives[kind])
            for kind, weight in enumerate(settings.weights)
            if weight
        ]
        self._by_path: dict[Path, set[Account]] = defaultdict(set)  # for leaves and projects
        for account in self.records:
            self._index(account)

    def charge(self, account: Account, used: Counters, now: float) -> None:
        self.version += 1
        if account not in self.records:
            self._index(account)
        self.records[account] = Decayed(self.counters(account, now).plus(used), now)

    def counters(self, account: Account, now: float) -> Counters:
        counters, at = self.records.get(account, Decayed())
        pairs = zip(counters, self.settings.half_lives, strict=True)
        return Counters(*(value * decay(now - at, half_life) for value, half_life in pairs))

    def at(self, path: Path, now: float) -> float:
        """The weighted usage of a leaf or a project. A group has none of its own."""
        return self.of(self._by_path.get(path, ()), now)

    def of(self, accounts: Iterable[Account], now: float) -> float:
        total = 0.0
        for account in accounts:
            counters, at = self.records[account]
            for kind, weight, half_life in self._terms:
                total += weight * counters[kind] * decay(now - at, half_life)
        return round(total, 6)  # A sum depends on its order, and equal users must tie.

    def _index(self, account: Account) -> None:
        tree = self.settings.tree
        for path in filter(None, (tree.place(*account), tree.project_path(account.project))):
            self._by_path[path].add(account)
