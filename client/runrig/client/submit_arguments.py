"""Turns the arguments of `Client.submit` into a job's options and its items."""

from collections.abc import Mapping

from runrig.arguments import checked, command_words, each
from runrig.client import items as iterables
from runrig.items import sweep
from runrig.submit import options
from runrig_shared.errors import BadInput
from runrig_shared.job.value_types import word

_KNOWN = frozenset({*options.OPTIONS, "self", "command", "items", "columns"})


def parse(
    named: Mapping[str, object], lazily: bool
) -> tuple[options.JobOptions, sweep.Items | None]:
    """With `lazily`, an open job's iterator is left to be read once the job has been accepted."""
    if unknown := named.keys() - _KNOWN:
        raise TypeError(f"submit() has no argument {min(unknown)!r}")
    keywords = {**named, "command": checked("command", command_words, named.get("command"))}
    keywords.pop("self", None)
    items, is_open = keywords.pop("items", None), bool(keywords.get("open"))
    columns = checked("columns", each(word), keywords.pop("columns", None)) or []
    parsed = options.parse(keywords)
    if items is None and not columns:
        return parsed, None
    if items is None and not is_open:
        raise BadInput("columns are the keys of dicts in items=, or of those added with open=True")
    items, columns = iterables.with_columns(() if items is None else items, columns)
    found = iterables.read(items, columns, lazily=is_open and lazily)
    if not found.count and not is_open:
        raise BadInput("items is empty, so there is nothing to run")
    return parsed, found
