"""Prints what was used over what was reserved."""

import time
from collections.abc import Collection, Iterator

from runrig.cli.output import printing
from runrig_shared.answers.use import Efficiency, EfficiencyReport, JobUse
from runrig_shared.units import format_time, plural

IDLE_SHOWN = 8
_COLUMNS = {
    "cpu_hours": "CPU HOURS",
    "cpu_efficiency": "USED",
    "memory_gb_hours": "MEMORY GB HOURS",
    "memory_efficiency": "USED",
    "gpu_hours": "GPU HOURS",
    "gpu_efficiency": "USED",
}


def print_tables(report: EfficiencyReport, by: Collection[str]) -> None:
    if "user" in by:
        users = ((each.user, f"{each.jobs:,}", *_cells(each)) for each in report.users)
        printing.table(("USER", "JOBS", *_COLUMNS.values()), users)
    if "job" in by:
        if "user" in by:
            print()
        jobs = ((each.job, each.user, *_cells(each), each.name) for each in report.jobs)
        printing.table(("JOB", "USER", *_COLUMNS.values(), "NAME"), jobs)
        if report.more_jobs:
            printing.notice(
                f"{plural(report.more_jobs, 'more job')} left less unused: see --limit."
            )


def print_csv(report: EfficiencyReport, by: Collection[str]) -> None:
    if "job" in by:
        printing.as_csv(["job", "user", "name", *_COLUMNS], map(vars, report.jobs))
    else:
        printing.as_csv(["user", "jobs", *_COLUMNS], map(vars, report.users))


def lines(use: JobUse) -> Iterator[tuple[str, str]]:
    """Give the lines that `runrig show` adds, each with its label."""
    ratios = {
        "CPUs": use.cpu_efficiency,
        "memory": use.memory_efficiency,
        "GPUs": use.gpu_efficiency,
    }
    if used := [f"{_percent(r)} of its {name}" for name, r in ratios.items() if r is not None]:
        yield "used", ", ".join(used)
    for gpu in use.idle_gpus[:IDLE_SHOWN]:
        yield "idle GPU", f"{gpu.uuid} on {gpu.node}, for {idle_for(gpu.since)}"
    if len(use.idle_gpus) > IDLE_SHOWN:
        yield "idle GPU", f"and {len(use.idle_gpus) - IDLE_SHOWN:,} more"
    for each in use.suggestions:
        yield "suggestion", each.text


def idle_for(since: float) -> str:
    return format_time(max(1, round(time.time() - since)))


def _percent(ratio: float) -> str:
    return "<1%" if 0 < ratio < 0.01 else f"{ratio:.0%}"


def _cells(row: Efficiency) -> Iterator[str]:
    for key, title in _COLUMNS.items():
        value = getattr(row, key)
        words = "-" if value is None else _percent(value) if title == "USED" else f"{value:,.2f}"
        yield words.rjust(len(title))
