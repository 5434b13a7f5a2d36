"""The answer that holds a job's table of results."""

import math
from dataclasses import dataclass

from runrig_shared.units import format_time

Cell = str | int | float | bool | None
Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """Each row is one task's, and has all the columns. JSON has null for NaN and Infinity."""

    columns: list[str]
    parameters: list[str]  # the columns that come from items
    fields: list[str]  # and those that come from what the tasks wrote
    rows: list[Row]
    total: int  # how many rows there would be with no limit
    notices: list[str]
    unreadable: int = 0  # successes that seem meant to have fields, and have none

    def in_words(self, column: str, cell: Cell) -> str:
        """Shorten a cell for people to read."""
        if isinstance(cell, float) and column not in self.parameters:
            return format_time(cell) if column == "duration" else f"{cell:.6g}"
        text = "-" if cell is None else str(cell)
        return text if len(text) <= 80 else f"{text[:79]}…"


def as_strict_json(row: Row) -> Row:
    """Other programs cannot read the NaN and Infinity that Python would write."""
    return {
        name: None if isinstance(cell, float) and not math.isfinite(cell) else cell
        for name, cell in row.items()
    }
