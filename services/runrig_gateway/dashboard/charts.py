"""Works out the geometry of charts, in a box of 100 by 100 that the page then stretches."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from runrig_gateway.api.routes.load import History
from runrig_gateway.dashboard import formatting
from runrig_shared.answers.contracts import Iteration, Performance
from runrig_shared.events.views import Spread
from runrig_shared.units import format_time

Formatter = Callable[[float], str]
Run = list[tuple[float, float]]  # points that a line joins


class Line(NamedTuple):
    label: str
    style: str
    path: str
    area: str = ""


class Chart(NamedTuple):
    lines: list[Line]
    heights: tuple[str, str]  # at the top, and half-way
    ends: tuple[str, str]
    readings: list[tuple[float, str]]  # what to say when pointing at each x
    bands: Sequence[tuple[float, float]] = ()


class Series(NamedTuple):
    key: str
    label: str
    style: str
    filled: bool = False


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    words: str


class Histogram(NamedTuple):
    bars: list[Bar]
    ends: tuple[str, str]


def ceiling(value: float, binary: bool = False) -> float:
    """Round a value up to the top of an axis, whose half is a round figure too."""
    if value <= 0:
        return 2 << 30 if binary else 2
    unit = 1024 ** math.floor(math.log(value, 1024)) if binary and value >= 1 else 1
    power = 10 ** math.floor(math.log10(value / unit))
    return next(
        top for n in (1, 2, 4, 6, 8, 10) if (top := float(n * power * unit)) >= value * 0.999
    )


def over_time(history: History, now: float, series: Sequence[Series], words: Formatter) -> Chart:
    points, step, span = history.points, history.step, history.span
    start = (now // step + 1) * step - span
    most = max((getattr(point, each.key) for point in points for each in series), default=0)
    limits = [
        getattr(point, each.key) for point in points for each in series if each.style == "limit"
    ]
    top = most if most and most in limits else ceiling(most, words is formatting.size)
    places = [100 * (point.at - start) / (span - step) for point in points]
    # Points are a step apart, so this is the same all through a stretch with no gap.
    stretches = [round(point.at / step) - n for n, point in enumerate(points)]
    lines = []
    for each in series:
        at = [
            (x, 100 - 100 * getattr(point, each.key) / top)
            for x, point in zip(places, points, strict=True)
        ]
        runs = [[at[n] for n in run] for _, run in groupby(range(len(at)), stretches.__getitem__)]
        lines.append(line(each, runs))
    readings = [
        (
            round(x, 1),
            ", ".join(f"{words(getattr(point, each.key))} {each.label}" for each in series),
        )
        for x, point in zip(places, points, strict=True)
    ]
    axis = formatting.short if words is formatting.number else words
    return Chart(lines, (axis(top), axis(top / 2)), (f"{format_time(span)} ago", "now"), readings)


def contract_chart(found: Performance) -> Chart:
    rows = found.iterations
    first = min(row.iteration for row in rows)
    last = max(row.iteration + row.count - 1 for row in rows)
    top = ceiling(max(max(row.actual, row.predicted or 0) for row in rows))

    def place(iteration: float) -> float:
        return min(max(100 * (iteration - first) / max(1, last - first), 0), 100)

    def middle(row: Iteration) -> float:
        return round(place(row.iteration + (row.count - 1) / 2), 1)

    lines = []
    for each in (Series("predicted", "predicted", "limit"), Series("actual", "actual", "first")):
        attempts = groupby(
            (row for row in rows if getattr(row, each.key) is not None), lambda r: r.attempt
        )
        runs = [
            [(middle(r), 100 - 100 * getattr(r, each.key) / top) for r in run]
            for _, run in attempts
        ]
        lines.append(line(each, runs))
    reached = {row.attempt: row.iteration + row.count for row in rows}
    bands = []
    for violation in found.violations:
        until = max(violation.iteration + 1, violation.until or reached.get(violation.attempt, 0))
        left = place(violation.iteration - 0.5)
        bands.append((left, place(until - 0.5) - left))
    readings = [
        (middle(row), f"iteration {row.iteration:,}: {format_time(row.actual)}") for row in rows
    ]
    ends = (f"iteration {first:,}", f"{last:,}")
    return Chart(lines, (format_time(top), format_time(top / 2)), ends, readings, bands)


def histogram(spread: Spread, words: Formatter) -> Histogram | None:
    if len(bins := spread.bins) < 2:
        return None
    most, width = max(each.count for each in bins), 100 / len(bins)
    bars = [
        Bar(
            round(width * (n + 0.06), 2),
            round(width * 0.88, 2),
            round(max(3, 100 * each.count / most), 1),  # one in a million still shows
            f"{each.count:,} from {words(each.least)} to {words(each.below)}",
        )
        for n, each in enumerate(bins)
        if each.count
    ]
    return Histogram(bars, (words(bins[0].least), words(bins[-1].below)))


def line(series: Series, runs: list[Run]) -> Line:
    joined = [" ".join(f"{x:.1f},{y:.1f}" for x, y in run) for run in runs]
    path = "".join(f"M{points}h0" for points in joined)  # so that a lone point is a dot
    area = "".join(
        f"M{run[0][0]:.1f},100 {points}V100z" for run, points in zip(runs, joined, strict=True)
    )
    return Line(series.label, series.style, path, area if series.filled else "")
