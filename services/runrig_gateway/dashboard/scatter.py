"""Works out a plot of one column of results against another, in percentages of its box."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from runrig_gateway.api.table import as_number, sort_key
from runrig_shared.answers.table import Cell, Table

MOST_LABELS = 10
MOST_DOTS = 1000

Tick = tuple[float, str]


class Dot(NamedTuple):
    x: float
    y: float
    task: Cell
    words: str


class Scatter(NamedTuple):
    dots: list[Dot]
    means: list[tuple[float, float]]  # of the dots at each x, where some x has several
    across: list[Tick]
    up: list[Tick]
    is_log: bool  # across
    tasks: int


def is_finite(cell: Cell) -> bool:
    return isinstance(cell, int | float) and abs(cell) < 1e300  # Sums of these cannot overflow.


def scatter(table: Table, x: str, y: str) -> Scatter | None:
    """Plot the tasks that succeeded, and have a number for `y`."""
    rows = [row for row in table.rows if row["state"] == "succeeded" and is_finite(row[y])]
    if not rows:
        return None
    values = [float(row[y] or 0) for row in rows]
    places, across, is_log = _across({row[x] for row in rows}, lambda cell: table.in_words(x, cell))
    low, high, up = _axis(min(values), max(values))
    heights = [100 * (high - value) / (high - low) for value in values]
    columns: defaultdict[float, list[float]] = defaultdict(list)
    for row, height in zip(rows, heights, strict=True):
        columns[places[row[x]]].append(height)
    # In a large sweep, one dot stands for all that are near it.
    step = 0.001 if len(rows) <= MOST_DOTS else 100 / math.isqrt(MOST_DOTS)
    points = list(zip(rows, heights, strict=True))
    if len(rows) > MOST_DOTS:  # In index order, the dots that are kept would form stripes.
        random.Random(0).shuffle(points)
    apart = {(places[row[x]] // step, height // step): (row, height) for row, height in points}
    named = list(dict.fromkeys(["index", *table.parameters[:MOST_LABELS], x, y]))
    dots = [
        Dot(
            round(places[row[x]], 2),
            round(height, 2),
            row["index"],
            ", ".join(f"{name} {table.in_words(name, row[name])}" for name in named),
        )
        for row, height in apart.values()
    ]
    means = [(round(at, 2), round(sum(ys) / len(ys), 2)) for at, ys in sorted(columns.items())]
    has_means = len(means) < len(rows) and len(means) <= MOST_DOTS
    down = [(round(100 - at, 2), words) for at, words in up]
    return Scatter(dots, means if has_means else [], across, down, is_log, len(rows))


def _across(
    cells: Collection[Cell], words: Callable[[Cell], str]
) -> tuple[dict[Cell, float], list[Tick], bool]:
    """A grid's few values are evenly spaced, and so is text. Many numbers get a scale."""
    numbers = {cell: number for cell in cells if (number := as_number(cell)) is not None}
    if len(cells) <= MOST_LABELS or len(numbers) < len(cells):
        ordered = sorted(cells, key=sort_key)
        places = {cell: 100 * (n + 0.5) / len(ordered) for n, cell in enumerate(ordered)}
        labelled = ordered[:: math.ceil(len(ordered) / MOST_LABELS)]
        return places, [(round(places[cell], 2), words(cell)) for cell in labelled], False
    least, most = min(numbers.values()), max(numbers.values())
    middle = sorted(numbers.values())[len(numbers) // 2]
    if is_log := least > 0 and middle < most / 20:
        numbers = {cell: math.log10(number) for cell, number in numbers.items()}
    low, high, ticks = _axis(min(numbers.values()), max(numbers.values()), is_log)
    places = {cell: 100 * (number - low) / (high - low) for cell, number in numbers.items()}
    return places, ticks, is_log


def _axis(least: float, most: float, is_log: bool = False) -> tuple[float, float, list[Tick]]:
    """Widen a range to round figures. Give its ends, and each figure with its place."""
    span = max(most - least, abs(most) * 1e-5, 1e-300) if most > least else abs(most) or 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(n * power for n in (1, 2, 5, 10) if 5 * n * power >= span * 0.999)
    step = max(step, 1) if is_log else step
    first, last = math.floor(least / step), math.ceil(most / step)
    if first == last:
        first, last = first - 1, last + 1
    ticks = [
        (
            round(100 * (n - first) / (last - first), 2),
            f"{10 ** (n * step):g}" if is_log else f"{n * step:.8g}",
        )
        for n in range(first, last + 1)
    ]
    return first * step, last * step, ticks
