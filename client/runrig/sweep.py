"""A sweep's items, from a file of lines or rows: checked whole, then sent in pieces."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from runrig.api import Api, Json
from runrig.table import Table, is_units_row
from runrig.textfile import Pipe, TextFile
from runrig_shared import limits, template
from runrig_shared.errors import BadInput
from runrig_shared.units import format_size

Item = str | list[str]

REQUEST_CHARACTERS = 512 << 10  # JSON can make one character twelve bytes


@dataclass
class Items:
    read: Callable[[], Iterator[Item]]
    count: int
    columns: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    pipe: Pipe | None = None  # then they are not counted, and can be read only once

    def send(self, api: Api) -> Json:
        """The fields of a submission that stand for these items."""
        upload, first = secrets.token_hex(16), 1
        for batch in self._batches():
            if len(batch) == self.count:
                return {"items": batch, "columns": self.columns}
            api.call("PUT", f"/uploads/{upload}", {"first": first, "items": batch})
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
    """One that was not read from a file. A file's name that is not UTF-8 may be in it."""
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


def from_lines(file: TextFile, may_be_empty: bool = False) -> Items:
    """Blank lines are skipped. Nothing else is changed: a file's name may end in a space."""

    def read() -> Iterator[str]:
        return (line.removesuffix("\n") for line in file.lines() if line.strip())

    if file.pipe:
        return Items(read, 0, pipe=file.pipe)
    file.check_length()
    count, padded = 0, None
    for line in read():
        count += 1
        padded = padded or (line if line != line.strip() else None)
    if not count and not may_be_empty:
        raise BadInput(f"{file.name} has no lines, so there is nothing to run")
    notices = [f"Spaces around an item are kept, as in {padded[:80]!r}."] if padded else []
    return Items(read, count, notices=notices)


def from_rows(file: TextFile, names: Sequence[str], may_be_empty: bool = False) -> Items:
    """`names` are those that its header is expected to have."""
    file.check_length()
    table = Table(file, names)
    count, start, last = 0, list[list[str]](), list[str]()
    for last in table.rows():
        if (count := count + 1) <= 20:
            start.append(last)
    if not count and not may_be_empty:
        raise BadInput(f"{file.name} has a header and no rows, so there is nothing to run")
    notices = [f"Skipped above the header of {file.name}: {line!r}" for line in table.title[:3]]
    if is_units_row(start):
        notices.append(f"The first row looks like units, and is run as a task: {start[0]}")
    if count > 1 and last[0].casefold().rstrip(":") in ("total", "totals", "sum", "grand total"):
        notices.append(f"The last row looks like a total, and is run as a task: {last}")
    return Items(table.rows, count, table.columns, notices)


def unfilled(command: Sequence[str], env: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Notices of what looks meant to be filled in, and will not be."""
    known, notices = [*columns, "index", "item"], []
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
