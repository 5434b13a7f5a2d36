"""Prints results on stdout and notices on stderr, with control characters escaped."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TypeVar

from runrig_shared.answers.conversion import to_json

T = TypeVar("T")

_RED, _GREEN, _YELLOW, _CYAN = 31, 32, 33, 36
_COLOURS = {
    **dict.fromkeys(("succeeded", "up", "healthy"), _GREEN),
    **dict.fromkeys(("failed", "lost", "quarantined", "unhealthy"), _RED),
    **dict.fromkeys(("held", "draining", "unapproved", "cancelled", "disabled"), _YELLOW),
    "running": _CYAN,
}


def plain(value: object) -> str:
    text = "-" if value is None else str(value)
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def notice(text: str) -> None:
    print("\n".join(map(plain, text.split("\n"))), file=sys.stderr, flush=True)


def result(answer: object, json_output: bool, text: object) -> None:
    """Print an answer as JSON, or else the line that stands for it."""
    if json_output:
        as_json(answer)
    else:
        print(plain(text), flush=True)


def listing(
    found: Iterable[T],
    json_output: bool,
    header: Sequence[str],
    row: Callable[[T], Sequence[object]],
) -> None:
    """Print answers as JSON, or else as a table."""
    if json_output:
        as_json_list(found)
    else:
        table(header, map(row, found))


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=to_json), flush=True)


def as_json_list(values: Iterable[object]) -> None:
    """Write each as it comes, since a sweep's tasks may not fit in memory."""
    before, encode = "[", json.JSONEncoder(default=to_json).encode
    for batch in _batches(map(encode, values)):
        sys.stdout.write(f"{before}\n  " + ",\n  ".join(batch))
        before = ","
    sys.stdout.write("[]\n" if before == "[" else "\n]\n")


def _batches(texts: Iterator[str]) -> Iterator[list[str]]:
    """With PYTHONUNBUFFERED, a write for each line would take longer than all the rest."""
    while batch := list(islice(texts, 250)):
        yield batch


def as_csv(columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
    import csv

    rows = ([_as_cell(record[name]) for name in columns] for record in records)
    first = list(islice(rows, 1))  # before the header, so that a refusal prints nothing
    header = [_as_cell(name) for name in columns]
    csv.writer(sys.stdout, lineterminator="\n").writerows(chain([header], first, rows))


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value) if sys.stdout.isatty() else value.encode(errors="backslashreplace").decode()
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", text) else text


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for batch in _batches(table_lines(header, rows)):
        sys.stdout.write("\n".join(batch) + "\n")


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Columns are as wide as the first thousand rows need."""
    texts = ([plain(cell) for cell in row] for row in rows)
    first = list(islice(texts, 1000))
    widths = [max(map(len, column)) for column in zip(header, *first, strict=True)]
    coloured = [name for name in ("state", "STATE") if name in header and sys.stdout.isatty()]
    state = header.index(coloured[0]) if coloured else None
    for part in ([list(header)], first, texts):
        for row in part:
            cells = list(map(str.ljust, row, widths))
            if state is not None and row[state] in _COLOURS:
                cells[state] = f"\x1b[{_COLOURS[row[state]]}m{cells[state]}\x1b[0m"
            yield "  ".join(cells).rstrip()


def moment(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else None
