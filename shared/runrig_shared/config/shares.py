"""[shares] and [queue]: how past usage counts, and how waiting jobs are ordered."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from runrig_shared.config import table as values
from runrig_shared.config.share_tree import BadTree, ShareTree
from runrig_shared.config.table import Table


class Counters(NamedTuple):
    """Usage, or a setting for each kind of it. Room counts as reserved, used or not."""

    cpu: float = 0.0  # CPU seconds
    memory: float = 0.0  # gigabyte seconds
    io: float = 0.0  # gigabytes read and written
    gpu: float = 0.0  # GPU seconds
    size: float = 0.0  # seconds, times the dominant share of the node, times the node's CPUs

    def plus(self, other: "Counters", times: float = 1.0) -> "Counters":
        return Counters(*(mine + theirs * times for mine, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Shares:
    tree: ShareTree
    half_lives: Counters  # 0: no decay
    weights: Counters
    compensation: float


@dataclass(frozen=True)
class Queue:
    order: Literal["tickets", "arrival"]
    small_first: float
    overdue_after: float
    backfill: bool
    predict: bool
    window: int  # jobs with room that it may list
    refill: int  # how many of those may enter in one recalculation


MAX_WINDOW = 100_000

SHARES_DEFAULTS: dict[str, Any] = {
    "half_life": "7d",
    "compensation": 5,
    "usage_weights": {"size": 1},
}
QUEUE_DEFAULTS: dict[str, Any] = {
    "order": "tickets",
    "small_first": 2,
    "overdue_after": "2d",
    "backfill": True,
    "predict": True,
    "window": 1024,
    "refill": 1024,
}


def read_shares(table: Table) -> Shares:
    table.only((*SHARES_DEFAULTS, "half_lives", "projects", "tree"))
    half_life = table.get("half_life", values.time_from("0s"), 0.0)
    own = table.table("half_lives").only(Counters._fields)
    weights = table.table("usage_weights").only(Counters._fields)
    if "default" in (projects := table.get("projects", values.names, ())):
        raise table.refuse("projects", "default stands for users, so it cannot be a project")
    return Shares(
        tree=_tree(table.table("tree"), projects),
        half_lives=Counters(*(own.get(n, values.time_from("0s"), half_life) for n in _COUNTERS)),
        weights=Counters(*(weights.get(name, values.number, 0.0) for name in _COUNTERS)),
        compensation=table.get("compensation", values.number, 0.0),
    )


def read_queue(table: Table) -> Queue:
    table.only(QUEUE_DEFAULTS)
    if (small_first := table.get("small_first", values.number, 0.0)) > 10:
        raise table.refuse("small_first", "small_first is from 0 to 10")
    for key in ("window", "refill"):
        if not 1 <= table.get(key, values.whole, 1) <= MAX_WINDOW:
            raise table.refuse(key, f"{key} is from 1 to {MAX_WINDOW:,}")
    return Queue(
        order="arrival" if table.get("order", _ORDER, "") == "arrival" else "tickets",
        small_first=small_first,
        overdue_after=table.get("overdue_after", values.time_from("1s"), 0.0),
        backfill=table.get("backfill", values.flag, True),
        predict=table.get("predict", values.flag, True),
        window=table.get("window", values.whole, 1),
        refill=table.get("refill", values.whole, 1),
    )


_COUNTERS = Counters._fields
_ORDER = values.one_of("tickets", "arrival")


def _tree(table: Table, projects: tuple[str, ...]) -> ShareTree:
    for key, value in table.values.items():
        if isinstance(value, dict):
            raise table.refuse(key, f'write each path in quotes, such as "{key}/ann" = 1')
    shares = {tuple(key.split("/")): table.get(key, values.whole, 0) for key in table.values}
    try:
        return ShareTree(shares, projects)
    except BadTree as error:
        hint = ". List projects under `projects`" * ("outside all projects" in str(error))
        raise table.refuse("/".join(error.path), f"{error}{hint}") from None
