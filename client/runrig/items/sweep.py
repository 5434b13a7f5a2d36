"""Reads a sweep's items from a file of lines or rows, checks them all, and sends them."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from runrig.api.connection import Api, JobBody
from runrig.items import odd_rows
from runrig.items.csv_table import BUILT_IN_NAMES, Table
from runrig.textfile import Pipe, TextFile
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.job import grid, template
from runrig_shared.units import format_size

Item = str | list[str]

REQUEST_CHARACTERS = 512 << 10  # In JSON, one character can take twelve bytes.

NULL_HELP = "NULs separate the items of --each-line, as from find -print0. Alone, it reads stdin."
_RAW_BYTE = re.compile("[\udc80-\udcff]")
# It matches {name}, --name={name} and {}.
_WHOLE_ARGUMENT = re.compile(r"(?:--?[\w-]+=)?\{((?:[^\W\d][\w-]*)?)\}")


@dataclass
class Items:
    read: Callable[[], Iterator[Item]]
    count: int
    columns: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    pipe: Pipe | None = None  # Items from a pipe are not counted, and can be read only once.
    is_iterator: bool = False  # The same goes for these, which come from a Python iterator.

    def send(self, api: Api) -> JobBody:
        """Upload the items if they are many, and return the submission's fields for them."""
        upload, first = secrets.token_hex(16), 1
        for batch in self._batches():
            if len(batch) == self.count:
                return {"items": batch, "columns": self.columns}
            api.send("PUT", f"/uploads/{upload}", {"first": first, "items": batch})
            first += len(batch)
        return {"upload": upload, "count": self.count, "columns": self.columns}

    def _batches(self) -> Iterator[list[Item]]:
        batch: list[Item] = []
        size = 0
        for item in self.read():
            batch.append(item)
            size += characters(item)
            if size >= REQUEST_CHARACTERS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def characters(item: Item) -> int:
    return 1 + (len(item) if isinstance(item, str) else len(item) + sum(map(len, item)))


def checked(item: Item, number: int) -> Item:
    """Check an item that was not read from a file. It may hold a name that is not UTF-8."""
    text = item if isinstance(item, str) else "".join(item)
    if "\0" in text:
        raise BadInput(f"item {number:,} holds a NUL, which no process can be given")
    try:
        size = len(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise BadInput(f"item {number:,} holds half of a character") from None
    if size > limits.MAX_ITEM_BYTES:
        raise BadInput(f"item {number:,} is past the limit of {format_size(limits.MAX_ITEM_BYTES)}")
    return item


def from_words(words: Sequence[str]) -> Items:
    listed = [checked(word, number) for number, word in enumerate(words, 1)]
    return Items(lambda: iter(listed), len(listed))


def from_grid(given: grid.Grid) -> Items:
    return Items(lambda: grid.rows(given), grid.count(given), list(grid.names(given)))


def from_lines(file: TextFile, may_be_empty: bool = False, null: bool = False) -> Items:
    """Make an item of each line that is not blank, or with `null` of all that NULs separate.

    Nothing is changed, since a file's name may end in a space, and need not be UTF-8.
    """

    def lines() -> Iterator[str]:
        return (line.removesuffix("\n") for line in file.lines(any_bytes=True) if line.strip())

    read = file.nul_separated if null else lines
    if file.pipe:
        return Items(read, 0, pipe=file.pipe)
    count, padded, not_utf8 = 0, None, None
    for line in read():
        count += 1
        padded = padded or (line if line != line.strip() else None)
        not_utf8 = not_utf8 or (None if line.isascii() or not _RAW_BYTE.search(line) else count)
    if not count and not may_be_empty:
        raise BadInput(f"{file.name} has no lines, so there is nothing to run")
    notices = [f"Spaces around an item are kept, as in {padded[:80]!r}."] if padded else []
    if not_utf8 and not null:
        notices.append(f"Item {not_utf8:,} is not UTF-8, and its task gets its bytes as they are.")
    return Items(read, count, notices=notices)


def from_rows(
    file: TextFile, names: Sequence[str], may_be_empty: bool = False, check: bool = True
) -> Items:
    """The header should have the `names`. With `check`, a row of units or totals is refused."""
    table = Table(file, names)
    start = list(islice(table.numbered_rows(), 20))
    count, last_line, last = 0, 0, list[str]()
    for row in table.numbered_rows():
        count, (last_line, last) = count + 1, row
    if not count and not may_be_empty:
        raise BadInput(f"{file.name} has a header and no rows, so there is nothing to run")
    if check and count > 1:
        first_line, first = start[0]
        if odd_rows.starts_with_units([cells for _, cells in start]):
            raise _not_data(f"{file.name}, line {first_line}", "units", first)
        if odd_rows.is_total(last, first, islice(table.rows(), count - 1)):
            raise _not_data(f"{file.name}, line {last_line}", "totals", last)
    notices = [f"Skipped above the header of {file.name}: {line!r}" for line in table.title[:3]]
    for name, written in zip(table.columns, table.as_written, strict=True):
        if name != written and name in BUILT_IN_NAMES:
            notices.append(f"{{{name}}} is filled in from the column {written}.")
    return Items(table.rows, count, table.columns, notices)


def _not_data(where: str, kind: str, cells: list[str]) -> BadInput:
    return BadInput(
        f"{where} looks like a row of {kind}, {cells!r:.100}: delete it, or add --no-check to run "
        "it as a task"
    )


def check_arguments(command: Sequence[str], others: Sequence[str], columns: Sequence[str]) -> None:
    """Refuse an argument such as {name} that nothing fills in. `others` are filled in too."""
    known = [*columns, *BUILT_IN_NAMES]
    if not columns and set(template.names_in([*command, *others])).intersection(known):
        return  # No column can have been misspelt, and awk's {print} is such an argument.
    for found in filter(None, map(_WHOLE_ARGUMENT.fullmatch, command)):
        if found[1] not in known:
            filled = ", ".join(f"{{{name}}}" for name in known)
            raise BadInput(
                f"nothing fills in {{{found[1]}}}: the names are {filled}. Use one of those, or "
                "add --no-check to pass it as it is"
            )


def unfilled(command: Sequence[str], env: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return notices about names in braces that will not be filled in."""
    known, notices = [*columns, *BUILT_IN_NAMES], []
    names = [
        f"{{{name}}}"
        for name in template.names_in(command)
        if name not in known and name.isidentifier()
    ]
    if unknown := names or [word for word in command if word == "{}"]:
        filled = ", ".join(f"{{{name}}}" for name in known)
        notices.append(f"{unknown[0]} is left as it is. Only these are filled in: {filled}.")
    for name in known:
        if any(f"${{{name}}}" in word for word in command):
            notices.append(f"${{{name}}} is left for a shell. To fill it in, write {{{name}}}.")
        if any(f"{{{name}}}" in setting for setting in env):
            notices.append(
                f"{{{name}}} is not filled in --env. Tasks get RUNRIG_TASK_INDEX and RUNRIG_ITEM."
            )
    return notices
