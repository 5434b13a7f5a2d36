"""The charts of a job's use over time."""

from itertools import groupby
from typing import NamedTuple

from runrig_gateway.dashboard import charts, formatting
from runrig_gateway.dashboard.charts import Chart, Formatter, Run, Series
from runrig_shared.answers.use import JobUse, UsePoint
from runrig_shared.units import format_time


class Plot(NamedTuple):
    key: str
    title: str
    chart: Chart


def plots(use: JobUse) -> list[Plot]:
    """Leave out whatever was never measured."""
    kinds: list[tuple[str, str, str | None, Formatter]] = [
        ("cpus", "CPUs busy, for the mean task", "cpus_reserved", formatting.number),
        ("memory", "Memory of the largest task", "memory_reserved", formatting.size),
        ("gpus", "GPUs busy, for the mean task", None, formatting.number),
        ("gpu_memory", "GPU memory of the largest task", None, formatting.size),
    ]
    return [
        Plot(key, title, _chart(use, key, reserved, words))
        for key, title, reserved, words in kinds
        if any(getattr(point, key) is not None for point in use.points)
    ]


def _chart(use: JobUse, key: str, reserved: str | None, words: Formatter) -> Chart:
    series = [Series(key, "used", "first", filled=True)]
    series += [Series(reserved, "reserved", "limit")] if reserved else []
    start, span = use.points[0].at, use.points[-1].at + use.step - use.points[0].at
    points = [point for point in use.points if getattr(point, key) is not None]
    most = max(getattr(point, each.key) for point in points for each in series)
    top = charts.ceiling(max(most, 1), words is formatting.size)

    def level(point: UsePoint, name: str) -> Run:
        """A point stands for its whole step."""
        y = 100 - 100 * getattr(point, name) / top
        return [(100 * (at - start) / span, y) for at in (point.at, point.at + use.step)]

    # This is the same all through a stretch with no gap.
    stretch = {point: round(point.at / use.step) - n for n, point in enumerate(points)}
    stretches = [list(run) for _, run in groupby(points, stretch.__getitem__)]
    lines = [
        charts.line(each, [[xy for p in run for xy in level(p, each.key)] for run in stretches])
        for each in series
    ]
    readings = [
        (
            round(100 * (point.at + use.step / 2 - start) / span, 1),
            f"after {format_time(point.at + use.step - start)}: "
            + ", ".join(f"{words(getattr(point, each.key))} {each.label}" for each in series),
        )
        for point in points
    ]
    return Chart(lines, (words(top), words(top / 2)), ("start", format_time(span)), readings)
