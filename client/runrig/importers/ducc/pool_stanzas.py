"""Checks DUCC's Nodepool stanzas, and converts them into [pools]."""

import itertools
import os

from runrig.importers.ducc.node_files import NodeFiles
from runrig.importers.ducc.syntax import by_name
from runrig_shared import limits
from runrig_shared.config.flat_table import FlatTable, digits
from runrig_shared.config.pools import DEFAULT, MAX_POOLS
from runrig_shared.config.table import ancestry, suggest
from runrig_shared.errors import BadInput

MASTER_FILE = "ducc.nodes"

_KEYS = ("nodefile", "parent", "domain", "share-quantum", "search-order")


def convert(
    stanzas: list[FlatTable], folder: str, notices: list[str]
) -> tuple[dict[str, object], dict[str, str]]:
    """Return the tables, and each pool's new name by its old one."""
    pools = by_name(stanzas, MAX_POOLS)
    for pool in stanzas:
        _check_keys(pool, stanzas[0])
    ancestry(pools, "pool")
    names = _new_names(pools, notices)
    files = NodeFiles(folder, _owners(stanzas, folder), notices)
    tables: dict[str, object] = {}
    for pool in stanzas:
        parent = names.get(pool.get("parent", str, ""))
        quantum = pool.get("share-quantum", _quantum, None)
        order = pool.get("search-order", digits, None)
        keys = {"parent": parent, "quantum": quantum, "search_order": order}
        given = keys | _nodes(pool, files, folder, notices)
        tables[names[pool.name]] = {key: each for key, each in given.items() if each is not None}
        if "domain" in pool.values:
            notices.append(
                f"{pool.where('domain')}: domain is dropped: a short name matches in any"
            )
        if not parent and not quantum:
            notices.append(
                f"{pool.where()}: {pool.name} has no share-quantum, so memory is not rounded up; "
                "DUCC took one from ducc.properties"
            )
    return tables, names


def _check_keys(pool: FlatTable, first: FlatTable) -> None:
    for key in pool.values:
        if key not in _KEYS:
            raise pool.refuse(
                key, f"unknown key {key} in the pool {pool.name}{suggest(key, _KEYS)}"
            )
    if "domain" in pool.values and pool is not first:
        raise pool.refuse(
            "domain", f"domain belongs in the first pool, {first.name}, and not in {pool.name}"
        )
    if "share-quantum" in pool.values and "parent" in pool.values:
        raise pool.refuse(
            "share-quantum",
            f"share-quantum belongs on a top-level pool, and {pool.name} is not one",
        )


def _new_names(pools: dict[str, FlatTable], notices: list[str]) -> dict[str, str]:
    names = {name: name for name in pools}
    top = next((name for name, pool in pools.items() if "parent" not in pool.values), DEFAULT)
    if top == DEFAULT:
        return names
    names[top] = DEFAULT
    notices.append(
        f"{pools[top].where()}: {top} takes the unlisted nodes, so it is named {DEFAULT}"
    )
    if DEFAULT in pools:
        numbered = (f"{DEFAULT}-{number}" for number in itertools.count(2))
        names[DEFAULT] = next(name for name in numbered if name not in pools)
        notices.append(f"{pools[DEFAULT].where()}: the pool {DEFAULT} is named {names[DEFAULT]}")
    return names


def _owners(pools: list[FlatTable], folder: str) -> dict[str, FlatTable]:
    owners: dict[str, FlatTable] = {}
    for pool in pools:
        name = pool.values.get("nodefile", MASTER_FILE)
        other = owners.setdefault(os.path.realpath(os.path.join(folder, name)), pool)
        if other is pool:
            continue
        both = f"two pools, {other.name} and {pool.name},"
        if "nodefile" in pool.values or "nodefile" in other.values:
            raise pool.refuse("nodefile", f"{both} have the same nodefile, {name}")
        raise pool.refuse(None, f"{both} have no nodefile: give one of them its own")
    return owners


def _nodes(pool: FlatTable, files: NodeFiles, folder: str, notices: list[str]) -> dict[str, object]:
    name, where = pool.values.get("nodefile", MASTER_FILE), pool.where("nodefile")
    if name.endswith(".regex"):
        return {"regex": files.pattern(name, where, pool.name)}
    if "nodefile" not in pool.values and not os.path.lexists(os.path.join(folder, name)):
        notices.append(
            f"{where}: there is no {name} beside this file, so {pool.name} lists no nodes"
        )
        return {}
    return {"nodes": files.hosts(name, where, pool.name) or None}


def _quantum(value: str) -> str:
    if not 0 < (gigabytes := digits(value)) <= limits.MAX_MEMORY >> 30:
        raise BadInput(f"it is in gigabytes, from 1 to {limits.MAX_MEMORY >> 30:,}")
    return f"{gigabytes}G"
