"""The command `top`."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from runrig import interrupts
from runrig.api import table
from runrig.api.connection import Api
from runrig.cli import options
from runrig.cli.output import printing
from runrig.cli.output.job_table import tasks_done
from runrig_shared.answers import idle_gpus, reservations
from runrig_shared.answers.cluster import Load, Status
from runrig_shared.answers.jobs import JobsPage, JobSummary
from runrig_shared.answers.nodes import Amounts, Providers
from runrig_shared.answers.table import Row, Table
from runrig_shared.errors import BadInput
from runrig_shared.net.http import Unreachable
from runrig_shared.units import format_size, format_time, plural

USERS, POOLS, JOBS = 5, 5, 30
OF_EACH = 3  # Of reservations, providers, pipelines, results and jobs with idle GPUs.
LATEST, FIELDS, PARAMETERS = 10, 6, 4  # The tasks that are read, and the columns that are shown.
BAR, LABEL = 30, 10
SHORTEST = 0.2


@click.command()
@click.option(
    "--interval", type=options.TIME, default="2s", help="Time between updates. Default: 2s."
)
@click.option("--once", is_flag=True, help="Print it once, as it does where there is no terminal.")
@options.as_json
def top(interval: float, once: bool, json_output: bool) -> None:
    """Watch what is in use, by whom, and what waits.

    Ctrl-C leaves it.

    \b
    Examples:
      runrig top
      runrig top --json
    """
    if interval < SHORTEST:
        raise BadInput(f"--interval must be {format_time(SHORTEST)} or more")
    api = Api(printing.notice)
    if json_output:
        printing.as_json(api.get(Load, "/load", users=1000))
    elif once or not sys.stdout.isatty():
        click.echo("\n".join(_lines(api, JOBS)))
    else:
        _watch(api, interval)


def _watch(api: Api, interval: float) -> None:
    from rich.live import Live
    from rich.text import Text

    lines = list(_lines(api, JOBS))  # a cluster that is not there is an error, not a screen
    api.may_repeat = True
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            text = Text.from_ansi("\n".join(lines), no_wrap=True, overflow="ellipsis")
            live.update(text, refresh=True)
            time.sleep(interval)
            interrupts.check()
            try:
                lines[:] = _lines(api, shutil.get_terminal_size().lines)
            except Unreachable as error:
                lines[0] = click.style(printing.plain(f"Still trying: {error}."), fg="red")


def _lines(api: Api, jobs: int) -> Iterator[str]:
    load = api.get(Load, "/load", users=USERS)
    running = api.get(JobsPage, "/jobs", state=["running"], limit=jobs).jobs
    others = api.get(JobsPage, "/jobs", state=["waiting", "held"], limit=jobs).jobs
    yield f"{api.login.url}  {time.strftime('%H:%M:%S')}"
    yield from _summary(load)
    for label, text in (*_held(load), *_idle(load), *_supplies(api), *_results(api, running)):
        yield f"{label:{LABEL}}{printing.plain(text)}"
    if len(load.pools) > 1:
        rows = (
            (each.name, each.nodes["up"], *_used(each.used, each.capacity))
            for each in load.pools[:POOLS]
        )
        yield from _table(("POOL", "UP", "CPUS", "MEMORY", "GPUS"), list(rows))
    users = [
        (each.name, *_used(each.used), *(f"{each.tasks[n]:,}" for n in ("running", "waiting")))
        for each in load.users
    ]
    yield from _table(("USER", "CPUS", "MEMORY", "GPUS", "RUNNING", "WAITING"), users)
    header = ("ID", "USER", "STATE", "DONE", "RUNNING", "FAILED", "FOR", "NAME")
    yield from _table(header, [_job_row(job) for job in (running + others)[:jobs]])


def _summary(load: Load) -> Iterator[str]:
    used, capacity, rates = load.used, load.capacity, load.throughput
    labels = {"cpus": "CPUs", "memory": "Memory", "gpus": "GPUs"}
    for (name, label), figure in zip(labels.items(), _used(used, capacity), strict=True):
        if getattr(capacity, name) or name != "gpus":
            filled = min(BAR, round(BAR * getattr(used, name) / (getattr(capacity, name) or 1)))
            bar = click.style(("|" * filled).ljust(BAR), fg="cyan")
            yield f"{label:{LABEL}}[{bar}] {figure}"
    yield f"{'Nodes':{LABEL}}{_in_words(load.nodes)}"
    yield f"{'Jobs':{LABEL}}{_in_words(load.jobs)}"
    lately = f"lately {rates['succeeded']:,.1f} succeed and {rates['failed']:,.1f} fail a second"
    yield f"{'Tasks':{LABEL}}{_in_words(load.tasks)}; {lately}"


def _held(load: Load) -> Iterator[tuple[str, str]]:
    counted = [
        f"{each.name} {each.used:,}/{each.total:,}"
        + (f" ({each.waiting_jobs:,} waiting)" if each.waiting_jobs else "")
        for each in load.resources
    ]
    if counted:
        yield "Resources", ", ".join(counted)
    for booked in load.reservations[:OF_EACH]:
        yield "Reserved", reservations.with_nodes(booked, time.time())
    for each in load.pipelines[:OF_EACH]:
        ended = f"{each.stages - sum(each.jobs.values()):,}/{each.stages:,} stages ended"
        yield "Pipeline", f"p{each.id} {each.name} of {each.user}: {ended}, {_in_words(each.jobs)}"


def _idle(load: Load) -> Iterator[tuple[str, str]]:
    jobs = idle_gpus.by_job(load.idle_gpus)
    for gpus in jobs[:OF_EACH]:
        yield "Idle GPU", f"job {idle_gpus.in_words(gpus, time.time())}"
    if len(jobs) > OF_EACH:
        yield "Idle GPU", f"and those of {plural(len(jobs) - OF_EACH, 'more job')}"


def _results(api: Api, running: Sequence[JobSummary]) -> Iterator[tuple[str, str]]:
    """Even an administrator is shown only their own, as `top` is often on a shared screen."""
    if not running:
        return
    own = api.get(JobsPage, "/jobs", user=api.me().name, state=["running"], limit=JOBS).jobs
    for job, found in table.latest(api, own, OF_EACH, LATEST):
        for row in reversed(found.rows):
            if fields := [name for name in found.fields if row[name] is not None][:FIELDS]:
                given = _cells(found, row, found.parameters[:PARAMETERS])
                task = f"task {row['index']} ({given})" if given else f"task {row['index']}"
                yield "Result", f"job {job.id}, {task}: {_cells(found, row, fields)}"
                break


def _cells(found: Table, row: Row, names: Sequence[str]) -> str:
    return " ".join(f"{name[:80]}={found.in_words(name, row[name])}" for name in names)


def _supplies(api: Api) -> Iterator[tuple[str, str]]:
    status = api.get(Status, "/status")
    if any(each.name == "feeder" and each.healthy for each in status.services):  # It has the list.
        providers = api.get(Providers, "/providers").providers
        for each in sorted(providers, key=lambda each: not each.problem)[:OF_EACH]:
            phases = _in_words(Counter(node.phase for node in each.nodes))
            problem = f"; {each.problem}" if each.problem else ""
            yield "Provider", f"{each.name}: {phases}, of at most {each.max_nodes:,}{problem}"
    if (store := status.object_store) and (store.problem or store.unmoved):
        yield "Files", store.problem or f"{store.unmoved:,} have yet to move to {store.url}"


def _in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _used(used: Amounts, capacity: Amounts | None = None) -> list[str]:
    def figures(amounts: Amounts) -> tuple[str, str, str]:
        return f"{amounts.cpus:,}", format_size(amounts.memory), f"{amounts.gpus:,}"

    both = [figures(each) for each in (used, capacity) if each]
    return ["/".join(pair) for pair in zip(*both, strict=True)]


def _job_row(job: JobSummary) -> tuple[object, ...]:
    since = format_time(max(0, round(time.time() - (job.started or job.submitted))))
    busy = (f"{job.tasks.running:,}", f"{job.tasks.failed:,}")
    name = f"{job.name} (p{job.pipeline})" if job.pipeline else job.name
    return job.id, job.user, job.state, tasks_done(job), *busy, since, name


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if rows:
        first, *rest = printing.table_lines(header, rows)
        yield from ("", click.style(first, bold=True), *rest)
