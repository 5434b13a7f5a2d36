"""Converts DUCC's User stanzas into allotments."""

from typing import NamedTuple

from runrig.importers.ducc.class_stanzas import DuccClass
from runrig_shared import limits
from runrig_shared.config.flat_table import FlatTable, digits
from runrig_shared.config.table import suggest
from runrig_shared.errors import BadInput

MAX_REPORTED = 20

_OVERALL = "max-allotment"
_PREFIXES = (_OVERALL, "max_allotment")


class Limits(NamedTuple):
    overall: dict[str, object]  # By user.
    by_class: dict[str, dict[str, object]]  # By class, and then by user.


def read(stanzas: list[FlatTable], classes: dict[str, DuccClass], notices: list[str]) -> Limits:
    """No limit depends on another, so all the bad ones are reported together."""
    found, problems = Limits({}, {}), list[str]()
    for user in stanzas:
        for key in user.values:
            try:
                _add(found, user, key, classes, notices)
            except BadInput as error:
                problems.append(str(user.refuse(key, str(error))))
    if problems:
        if len(problems) > MAX_REPORTED:
            problems[MAX_REPORTED:] = [f"and {len(problems) - MAX_REPORTED:,} more"]
        raise BadInput("\n".join(problems))
    limited = {name for users in found.by_class.values() for name in users}
    if first := next((user for user in stanzas if user.name in limited), None):
        notices.append(
            f"{first.where()}: Runrig holds users to their limits in each class; DUCC does not"
        )
    return found


def _add(
    found: Limits, user: FlatTable, key: str, classes: dict[str, DuccClass], notices: list[str]
) -> None:
    prefix, _, name = key.partition(".")
    limit = f"the limit {key} for the user {user.name}"
    if key != _OVERALL and not (prefix and name):
        raise BadInput(f"{limit} has a malformed key: write {_OVERALL} or {_OVERALL}.CLASS")
    if name and name not in classes:
        hint = suggest(name, [each for each in classes if not classes[each].abstract])
        raise BadInput(f"{limit} names the class {name}, which is not defined{hint}")
    if name and classes[name].abstract:
        raise BadInput(f"{limit} names the class {name}, which is abstract")
    try:
        gigabytes = digits(user.values[key])
    except BadInput as error:
        raise BadInput(f"{limit}: {error}") from None
    if prefix not in _PREFIXES:
        notices.append(f"{user.where(key)}: {key} is dropped: only {_OVERALL}.CLASS is a limit")
        return
    if user.name == "default":
        raise BadInput(f"{limit} would hold for everyone: in Runrig, default stands for all users")
    table = found.by_class.setdefault(name, {}) if name else found.overall
    if user.name in table:
        raise BadInput(f"{limit} is repeated")
    if gigabytes > (most := limits.MAX_MEMORY >> 30):
        notices.append(f"{user.where(key)}: {key} is lowered to {most}G, the largest size")
    table[user.name] = {"memory": f"{min(gigabytes, most)}G"}
