"""`--grid`: named parameters, whose every combination of values is the item of one task."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.job.value_types import TEXT, ValueType, byte_length, several
from runrig_shared.units import format_size

Grid = tuple[tuple[str, tuple[str, ...]], ...]  # Each parameter's name, and its values.


def names(grid: Grid) -> tuple[str, ...]:
    return tuple(name for name, _ in grid)


def count(grid: Grid) -> int:
    return math.prod(len(values) for _, values in grid)


def rows(grid: Grid) -> Iterator[list[str]]:
    """The last parameter changes fastest, as in nested loops."""
    return map(list, itertools.product(*(values for _, values in grid)))


def longest_row(grid: Grid) -> int:
    """Count its bytes, with one for each cell."""
    return sum(1 + max(byte_length([value]) for value in values) for _, values in grid)


def _parse(given: Any) -> Grid:
    """Take NAME=A,B,C for each parameter, or a mapping of names to their values."""
    pairs = given.items() if isinstance(given, Mapping) else map(_split, several(given))
    found, tasks = dict[str, tuple[str, ...]](), 1
    for name, values in pairs:
        if not (isinstance(name, str) and re.fullmatch(r"[^\W\d][\w.-]*", name)):
            raise BadInput(f"{name!r:.80} cannot be a parameter's name: use one such as lr")
        if name in ("index", "item"):
            raise BadInput(f"every sweep has {{{name}}} already: give the parameter another name")
        if name in found:
            raise BadInput(f"{name} is given twice: list all its values at once, as {name}=A,B")
        found[name] = _values(name, values)
        _check_count(tasks := tasks * len(found[name]))
    grid = tuple(found.items())
    if (width := longest_row(grid)) > limits.MAX_ITEM_BYTES:
        raise BadInput(f"a task's values are limited to {format_size(limits.MAX_ITEM_BYTES)}")
    if width * tasks > limits.MAX_GRID_BYTES:
        raise BadInput(f"all the tasks' values are limited to {format_size(limits.MAX_GRID_BYTES)}")
    return grid


def _split(word: Any) -> tuple[str, list[str]]:
    import csv  # Only a job with a grid pays for loading it.

    name, equals, text = TEXT(word).partition("=")
    if not equals:
        raise BadInput(f"{name!r:.80} has no values: write NAME=A,B,C, as in lr=0.1,0.01")
    try:
        cells = next(csv.reader([text], skipinitialspace=True, strict=True), [])
    except csv.Error as error:
        raise BadInput(f"check the quotes in the values of {name:.80} ({error})") from None
    if not all(values := [cell.strip() for cell in cells]):
        raise BadInput(f"{name:.80} has an empty value: look for a stray comma or space")
    return name.strip(), values


def _values(name: str, values: Any) -> tuple[str, ...]:
    if isinstance(values, Mapping | bytes):
        raise BadInput(f"give the values of {name} as a list")
    if isinstance(values, range):  # It may be too long for `len`, or to spell out.
        _check_count(len(values[: limits.MAX_LINES + 1]))
    elif isinstance(values, Iterator):
        values = itertools.islice(values, limits.MAX_LINES + 1)
    if not (listed := several(values)):
        raise BadInput(f"{name} has no values, so there is nothing to run")
    _check_count(len(listed))
    return tuple(map(TEXT, listed))


def _check_count(tasks: int) -> None:
    if tasks > limits.MAX_LINES:
        raise BadInput(
            f"that makes at least {tasks:,} tasks, which is past the limit of "
            f"{limits.MAX_LINES:,} in one grid: give fewer values"
        )


GRID = ValueType("NAME=A,B", dict[str, list[str | int | float | bool]] | list[str], _parse, dict)
