"""Checks DUCC's Class stanzas, and converts them into [classes]."""

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from runrig.importers.ducc.syntax import by_name
from runrig_shared.config import table as values
from runrig_shared.config.classes import MAX_CLASSES, PRIORITIES, Policy
from runrig_shared.config.flat_table import FlatTable, digits
from runrig_shared.config.table import suggest
from runrig_shared.errors import BadInput

T = TypeVar("T")

_POLICIES: dict[str, Policy] = {
    "FAIR_SHARE": "fair-share",
    "FIXED_SHARE": "fixed-share",
    "RESERVE": "reserve",
}
_RAMP = ("initialization-cap", "expand-by-doubling", "use-prediction", "prediction-fudge")
_COMMON = ("policy", "nodepool", "priority", "users", "cap", "abstract", "default")
_KEYS = {
    "FAIR_SHARE": (*_COMMON, "weight", "debug", "max-processes", *_RAMP),
    "FIXED_SHARE": (*_COMMON, "max-processes"),
    "RESERVE": (*_COMMON, "max-machines", "enforce"),
}
_NOT_INHERITED = ("parent", "abstract", "default")
_DROPPED = {
    "debug": "Runrig has no debug runs",
    **dict.fromkeys(("max-processes", "max-machines", "enforce"), "DUCC ignores it too"),
}


def _flag(value: str) -> bool:
    return values.one_of("true", "false")(value.lower()) == "true"


def _weight(value: str) -> int:
    if not (weight := digits(value)):
        raise BadInput("it must be 1 or more")
    return weight


def _cap(value: str) -> int | str | None:
    found = re.fullmatch(r"([0-9]{1,10})|([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%", value)
    if not found or float(found[2] or 0) > 100:
        raise BadInput(f"{value!r} is not a count, such as 20, or a part, such as 25%")
    if found[1]:
        return digits(found[1]) or None
    return f"{found[2]}%" if float(found[2]) else None


class DuccClass:
    def __init__(self, lineage: list[FlatTable]) -> None:
        """`lineage` is its own stanza, then its parent's, and so on up."""
        self.stanza = own = lineage[0]
        self.origins = {  # The stanza in which each key is written.
            key: each
            for each in reversed(lineage)
            for key in each.values
            if each is own or key not in _NOT_INHERITED
        }
        self.policy = self.get("policy", values.one_of(*_POLICIES)) or ""
        self.pool = self.get("nodepool", str) or ""
        self.abstract, self.default = self.get("abstract", _flag), self.get("default", _flag)

    @property
    def priority(self) -> int:
        written = self.get("priority", digits)
        return PRIORITIES[_POLICIES[self.policy]] if written is None else written

    def get(self, key: str, parse: Callable[[str], T]) -> T | None:
        return self.origins.get(key, self.stanza).get(key, parse, None)

    def refuse(self, key: str, cause: str) -> BadInput:
        return self.origins.get(key, self.stanza).refuse(key, cause)


def read(stanzas: list[FlatTable], pools: Collection[str]) -> dict[str, DuccClass]:
    tables = by_name(stanzas, MAX_CLASSES)
    classes = {
        name: DuccClass([tables[each] for each in lineage])
        for name, lineage in values.ancestry(tables, "class").items()
    }
    for name, each in classes.items():
        _check_keys(name, each)
        _check_names(name, each, classes, pools)
    concrete = {name: each for name, each in classes.items() if not each.abstract}
    _check_priorities(concrete)
    _check_defaults(concrete)
    return classes


def _check_keys(name: str, each: DuccClass) -> None:
    policy = each.policy
    every = dict.fromkeys(key for keys in _KEYS.values() for key in keys)
    for key, origin in each.origins.items():
        if key == "parent":
            continue
        if key not in every:
            hint = suggest(key, _KEYS.get(policy) or every)
            raise each.refuse(key, f"unknown key {key} in the class {origin.name}{hint}")
        if policy and key not in _KEYS[policy]:
            inherited = "" if origin is each.stanza else f", which inherits it from {origin.name}"
            raise each.refuse(key, f"{key} is not a key of the {policy} class {name}{inherited}")
    for key in ("policy", "nodepool"):
        if key not in each.origins:
            raise each.refuse(key, f"the class {name} has no {key}, and inherits none")
    if each.abstract and each.default:
        raise each.refuse("default", f"the class {name} is abstract, so it cannot be the default")


def _check_names(
    name: str, each: DuccClass, classes: dict[str, DuccClass], pools: Collection[str]
) -> None:
    if not each.abstract and (pool := each.pool) not in pools:
        cause = f"the class {name} names the pool {pool}, which is not defined"
        raise each.refuse("nodepool", cause + suggest(pool, pools))
    if debug := each.get("debug", str):
        cause = f"the class {each.origins['debug'].name} names the debug class {debug}, which is"
        if debug not in classes:
            raise each.refuse("debug", f"{cause} not defined{suggest(debug, classes)}")
        if classes[debug].abstract:
            raise each.refuse("debug", f"{cause} abstract")


def _check_priorities(concrete: dict[str, DuccClass]) -> None:
    firsts: dict[int, DuccClass] = {}
    for name, each in concrete.items():
        first = firsts.setdefault(each.priority, each)
        if first.policy != each.policy:
            raise each.refuse(
                "priority",
                f"priority {each.priority} is used by two policies: {first.stanza.name} is "
                f"{first.policy}, and {name} is {each.policy}",
            )


def _check_defaults(concrete: dict[str, DuccClass]) -> None:
    for policy in _POLICIES:
        using = [name for name, each in concrete.items() if each.policy == policy]
        marked = [name for name in using if concrete[name].default]
        if len(marked) > 1:
            cause = f"{marked[0]} and {marked[1]} are both the default for {policy}"
            raise concrete[marked[1]].refuse("default", cause)
        if using and not marked:
            cause = f"no {policy} class is the default: add default = true to one, such as"
            raise concrete[using[0]].refuse("default", f"{cause} {using[0]}")


def convert(
    classes: dict[str, DuccClass],
    pool_names: dict[str, str],
    allotments: dict[str, dict[str, object]],
    notices: list[str],
) -> dict[str, object]:
    effective = {
        name: _effective(each, pool_names, allotments.get(name)) for name, each in classes.items()
    }
    tables: dict[str, object] = {}
    for name, each in classes.items():
        notices += _notices(each)
        parent, table = each.get("parent", str) or "", dict[str, object]()
        inherited = effective.get(parent, {})
        # A class cannot unset a key, so one that must not have all of its parent's stands alone.
        if unwanted := sorted(inherited.keys() - effective[name].keys()):
            inherited = {}
            notices.append(
                f"{each.stanza.where()}: {name} is written out in full, so that it does not "
                f"inherit the {' and '.join(unwanted)} of {parent}"
            )
        elif parent:
            table["parent"] = parent
        table |= {flag: True for flag in ("abstract", "default") if each.get(flag, _flag)}
        implied = {"preempt": False} | inherited
        for key, value in effective[name].items():
            if key in each.stanza.values or value != implied.get(key):
                table[key] = value
        tables[name] = table
    return tables


def _effective(
    each: DuccClass, pool_names: dict[str, str], allotments: dict[str, object] | None
) -> dict[str, object]:
    """Return every value that Runrig's class must have, whether written or inherited."""
    policy, margin = _POLICIES[each.policy], each.get("prediction-fudge", digits)
    keys = {
        "policy": policy,
        "pool": pool_names.get(each.pool),  # An abstract class may name a missing one.
        "priority": each.priority,
        "preempt": policy == "fair-share",
        "weight": each.get("weight", _weight),
        "users": each.get("users", lambda text: [values.name(user) for user in text.split()]),
        "cap": each.get("cap", _cap),
        "first_workers": each.get("initialization-cap", digits),
        "doubling": each.get("expand-by-doubling", _flag),
        "prediction": each.get("use-prediction", _flag),
        "prediction_margin": None if margin is None else f"{margin}ms",
        "allotments": allotments,
    }
    return {key: value for key, value in keys.items() if value is not None}


def _notices(each: DuccClass) -> list[str]:
    stanza, cap = each.stanza, each.get("cap", _cap)
    found = [
        f"{stanza.where(key)}: {key} is dropped: {_DROPPED[key]}"
        for key in stanza.values
        if key in _DROPPED
    ]
    if cap and "cap" in stanza.values:
        unit = " tasks, not shares of memory" if isinstance(cap, int) else " of the pool"
        found.append(
            f"{stanza.where('cap')}: DUCC ignores cap, but Runrig enforces it: {cap}{unit}"
        )
    for flag in ("abstract", "default"):
        if each.get(flag, _flag) is False:
            found.append(
                f"{stanza.where(flag)}: {flag} is false here, though DUCC took it for true"
            )
    return found
