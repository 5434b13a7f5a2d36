"""Makes a job's table of results: a row for each task, with its parameters and its JSON fields."""

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from runrig_shared import limits
from runrig_shared.answers.table import Cell, Row, Table
from runrig_shared.config.table import suggest
from runrig_shared.errors import BadInput
from runrig_shared.events.views import TaskView
from runrig_shared.job.states import ENDED
from runrig_shared.units import format_size

OWN_COLUMNS = ("index", "state", "duration")

# Text such as 007 is a name, and a float would change the last digits of a long id.
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,14})")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*|(?=[eE]))|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def last_line(data: bytes) -> bytes:
    """Blank lines do not count, and a progress bar ends at its carriage return."""
    return data.rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]


def fields_in(data: bytes) -> Row | None:
    """Flatten a JSON object, or give None if this is not one. NaN and Infinity are numbers."""
    try:
        if not isinstance(found := json.loads(data), dict):
            return None
        pairs = list(_flattened(found, ""))
        # Where "a.b" is also a key, the nested object stays whole, so that neither is lost.
        fields = flat if len(flat := dict(pairs)) == len(pairs) else found
        return {_text(name): _cell(value) for name, value in fields.items()}
    except (ValueError, RecursionError):
        return None


def as_number(cell: Cell) -> float | None:
    """Give the number that a cell holds or spells, unless it is NaN."""
    if not isinstance(cell, str):
        return None if cell is None or math.isnan(cell) else cell
    if _WHOLE.fullmatch(cell):
        return int(cell)
    return float(cell) if _DECIMAL.fullmatch(cell) else None


def sort_key(cell: Cell) -> tuple[bool, float | str]:
    """Numbers come in order, and then text."""
    number = as_number(cell)
    return (True, str(cell)) if number is None else (False, number)


class Builder:
    """Collects tasks as columns, since a column's name and type depend on all of its cells."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._own: dict[str, list[Cell]] = {name: [] for name in OWN_COLUMNS}
        self._parameters: dict[str, list[str]] = {_text(name): [] for name in columns}
        self._fields: dict[str, list[Cell]] = {}
        self._count = self._characters = 0

    def add(self, view: TaskView, fields: Row) -> None:
        own: list[Cell] = [view.task, view.state, view.duration and round(view.duration, 3)]
        for column, cell in zip(self._own.values(), own, strict=True):
            column.append(cell)
        if isinstance(view.item, str):
            self._parameters.setdefault("item", [])
        cells = (view.item,) if isinstance(view.item, str) else view.item or ()
        for texts, text in zip(self._parameters.values(), cells, strict=False):
            texts.append(_text(text))
            self._characters += len(text)
        for name, cell in fields.items():
            if name not in self._fields:
                self._fields[name] = []
                self._characters += len(name)
                self.check_size(self._count + 1)
            self._pad(self._fields[name]).append(cell)
            self._characters += len(cell) if isinstance(cell, str) else 0
        self._count += 1
        self.check_size(self._count)

    def check_size(self, tasks: int) -> None:
        width = len(self._own) + len(self._parameters) + len(self._fields)
        if tasks * width > limits.MAX_TABLE_CELLS or self._characters > limits.MAX_TABLE_TEXT:
            raise BadInput(
                f"a table of results is limited to {limits.MAX_TABLE_CELLS:,} cells and "
                f"{format_size(limits.MAX_TABLE_TEXT)} of text: choose fewer tasks with --task",
            )

    def table(self, sort: Sequence[str], limit: int | None, notices: list[str]) -> Table:
        columns = {"index": self._own["index"]}
        for name, texts in self._parameters.items():
            columns[_unused(name, {*columns, *OWN_COLUMNS}, "item")] = self._pad(_typed(texts))
        parameters = list(columns)[1:]
        columns |= self._own
        fields, taken = [], {*columns, *self._fields}
        for name, cells in self._fields.items():
            if name in columns and _repeats(self._pad(cells), columns[name]):
                continue  # Many programs print their parameters with their scores.
            fields.append(_unused(name, taken, "result") if name in columns else name)
            columns[fields[-1]] = self._pad(cells)
            taken.add(fields[-1])
        order = list(range(self._count))
        may_come = not fields and any(state not in ENDED for state in columns["state"])
        for name, descending in reversed(_sort_columns(sort, columns, may_come)):
            order = _sorted(order, columns[name], descending)
            if name in fields:  # A score from before a crash must not rank among the results.
                order.sort(key=lambda row: columns["state"][row] != "succeeded")
        rows = [{name: cells[row] for name, cells in columns.items()} for row in order[:limit]]
        return Table(list(columns), parameters, fields, rows, self._count, notices)

    def _pad(self, cells: list[Cell]) -> list[Cell]:
        cells += [None] * (self._count - len(cells))
        return cells


def _flattened(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        path = prefix + name
        if isinstance(value, dict) and len(path) <= limits.MAX_NAME:
            yield from _flattened(value, f"{path}.")
        else:
            yield path, value


def _cell(value: Any) -> Cell:
    """A list stays JSON, as does a number that neither msgpack nor pandas can hold."""
    if isinstance(value, list | dict) or (isinstance(value, int) and abs(value) >= 1 << 63):
        value = json.dumps(value, ensure_ascii=False)
    return _text(value) if isinstance(value, str) else value


def _text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _unused(name: str, taken: Collection[str], prefix: str) -> str:
    while name in taken:
        name = f"{prefix}.{name}"
    return name


def _typed(texts: list[str]) -> list[Cell]:
    """Make a parameter numbers if all its values are, and stay apart, as 1.1 and 1.10 do not."""
    numbers = {text: as_number(text) for text in set(texts)}
    if None in numbers.values() or len(set(numbers.values())) < len(numbers):
        return list(texts)
    return [numbers[text] for text in texts]


def _repeats(cells: list[Cell], others: list[Cell]) -> bool:
    pairs = zip(cells, others, strict=True)
    return all(cell in (None, other) or str(cell) == str(other) for cell, other in pairs)


def _sort_columns(
    sort: Sequence[str], columns: Collection[str], may_come: bool
) -> list[tuple[str, bool]]:
    """Give each column's name, and whether its largest value comes first.

    While the first fields `may_come`, an unknown name is no mistake.
    """
    found = []
    for text in sort:
        is_one = text in columns or text.removeprefix("-") in columns
        for word in [text] if is_one else text.split(","):
            name = word if word in columns else word.removeprefix("-")
            if name in columns:
                found.append((name, name != word))
            elif not may_come:
                raise BadInput(f"there is no column {name!r} to sort by{suggest(name, columns)}")
    return found


def _sorted(order: list[int], cells: list[Cell], descending: bool) -> list[int]:
    """In either direction, numbers come first, then text, and then empty cells and NaN."""
    numbers, texts, empty = list[int](), list[int](), list[int]()
    keys = [sort_key(cell) for cell in cells]
    for row in order:
        is_text = isinstance(cells[row], str)
        (numbers if not keys[row][0] else texts if is_text else empty).append(row)
    for rows in (numbers, texts):
        rows.sort(key=keys.__getitem__, reverse=descending)
    return numbers + texts + empty
