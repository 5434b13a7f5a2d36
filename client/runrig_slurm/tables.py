"""Prints Slurm's tables: by a format such as `%.8i %j`, or by names such as `State%20`."""

import itertools
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from runrig_slurm import messages
from runrig_slurm.options import Given

T = TypeVar("T")

BATCH = 250


class Field(NamedTuple, Generic[T]):
    title: str
    read: Callable[[T], object]
    width: int = 0  # The default in a table by names. Below 0, the text is aligned left.


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int  # 0 means as wide as the text.
    after: str = ""

    def cell(self, text: str) -> str:
        size = abs(self.width)
        return (text.ljust if self.width < 0 else text.rjust)(size)[: size or None] + self.after


def _batches(
    things: Iterable[T], columns: list[Column[T]], cell: Callable[[Column[T], str], str]
) -> Iterator[list[Sequence[str]]]:
    """Make rows of cells, a column and a batch at a time, so that each batch is one write."""

    def writer(column: Column[T]) -> Callable[[Any], str]:
        # Most values come again and again.
        return lru_cache(256, typed=True)(lambda value: cell(column, messages.plain(str(value))))

    cells, rest = [(writer(column), column.field.read) for column in columns], iter(things)
    while batch := list(itertools.islice(rest, BATCH)):
        texts = [map(write, map(read, batch)) for write, read in cells]
        yield list(zip(*texts, strict=True)) if texts else [()] * len(batch)


class Formatted(Generic[T]):
    """A table as squeue and sinfo print it."""

    def __init__(self, text: str, fields: Mapping[str, Field[T]], widest: int = 0) -> None:
        self._before, *parts = re.split(r"%(\.?)(#|\d{0,4})(.?)", text, flags=re.DOTALL)
        self.columns = []
        for dot, width, letter, after in zip(*[iter(parts)] * 4, strict=True):
            if letter not in fields:
                raise messages.error(f"the format %{letter} is not supported by Runrig")
            size = widest if width == "#" else int(width or 0)
            self.columns.append(Column(fields[letter], size if dot else -size, after))

    def show(self, things: Iterable[T], given: Given) -> None:
        if "noheader" not in given:
            if "long" in given:
                print(time.ctime())
            print(self._before + "".join(each.cell(each.field.title) for each in self.columns))
        for rows in _batches(things, self.columns, Column.cell):
            sys.stdout.write("".join([f"{self._before}{''.join(row)}\n" for row in rows]))


def as_letters(text: str, letters: Mapping[str, str]) -> str:
    """Convert the long form, such as `JobID:.12,State:|`, to a format."""
    found = ""
    for word in text.split(","):
        name, colon, rest = word.partition(":")
        if (letter := letters.get(name.lower())) is None:
            raise messages.error(f"the field {name} is not supported by Runrig")
        size, after = re.findall(r"^(\.?\d*)(.*)", rest)[0] if colon else ("20", "")
        found += f"%{size}{letter}{after}"
    return found


def show_by_names(text: str, fields: list[Field[T]], things: Iterable[T], given: Given) -> None:
    """Print a table as sacct, sacctmgr and sshare do. A name may be abbreviated."""
    columns = [_column(word, fields) for word in re.split(r"[,\s]+", text) if word]
    bar, bare = given.get("delimiter", "|"), "parsable2" in given

    is_parsable = bare or "parsable" in given
    between, end = bar * is_parsable, bar * (is_parsable and not bare)

    def cell(column: Column[T], text: str) -> str:
        return text.replace(bar, "?") if is_parsable else column.cell(_cut(text, abs(column.width)))

    batches = _batches(things, columns, cell)
    first = next(batches, [])  # It is read before the header, so that an error prints nothing.
    header: list[Sequence[str]] = [[cell(each, each.field.title) for each in columns]]
    header += [] if is_parsable else [[cell(each, "-" * abs(each.width)) for each in columns]]
    for rows in itertools.chain([[] if "noheader" in given else header, first], batches):
        sys.stdout.write("".join([f"{between.join(row)}{end}\n" for row in rows]))


def _column(word: str, fields: list[Field[T]]) -> Column[T]:
    name, _, width = word.lower().partition("%")
    alike = [each for each in fields if each.title.lower().startswith(name)]
    if not alike or not re.fullmatch(r"(-?\d{1,4})?", width):
        raise messages.error(f'Invalid field requested: "{word}"')
    field = next((each for each in alike if each.title.lower() == name), alike[0])
    return Column(field, int(width or 0) or field.width, " ")


def _cut(text: str, size: int) -> str:
    return text if len(text) <= size else text[: size - 1] + "+"
