"""Presents the cluster's classes as Slurm's partitions."""

import re
from typing import Any, NamedTuple, TypedDict

import runrig

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


class _Table(TypedDict, total=False):
    """The keys of a class or a pool that matter here."""

    parent: str
    abstract: bool
    default: bool
    policy: str
    pool: str
    max_time: str
    default_time: str


class Partition(NamedTuple):
    name: str
    is_default: bool
    pools: frozenset[str]
    max_time: float | None
    default_time: float | None


def list_all(client: runrig.Client) -> list[Partition]:
    return of(client.config().config)


def of(config: dict[str, Any]) -> list[Partition]:
    classes: dict[str, _Table] = config.get("classes", {})
    default = next((name for name, own in classes.items() if own.get("default")), "normal")
    found = []
    for name in dict.fromkeys([default, *classes]):
        keys = _Table()
        for ancestor in reversed(_lineage(classes, name)):
            keys |= classes.get(ancestor, {})
        pools = {pool := keys.get("pool", "default")}
        if keys.get("policy", "fair-share") == "fair-share":  # it spills into those below
            pools |= {p for p in config.get("pools", {}) if pool in _lineage(config["pools"], p)}
        if not classes.get(name, {}).get("abstract"):
            limits = _seconds(keys.get("max_time")), _seconds(keys.get("default_time"))
            found.append(Partition(name, name == default, frozenset(pools), *limits))
    return found


def _lineage(tables: dict[str, _Table], name: str | None) -> list[str]:
    return [name, *_lineage(tables, tables.get(name, {}).get("parent"))] if name else []


def _seconds(text: str | None) -> float | None:
    """Read a time as the configuration has it, such as 1h30m or 1-12:00:00."""
    if not text:
        return None
    if clock := re.search(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text):
        text = "{}d{}h{}m{}s".format(*clock.groups("0"))
    parts = re.findall(r"([\d.]+)\s*(ms|[wdhms])", text.lower())
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)
