"""The commands `jobs`, `show`, `tasks` and `why`."""

import json
import shlex
from collections.abc import Iterator

import click

from runrig.api import pipelines
from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.cli import options, selection
from runrig.cli.output import efficiency, pipeline_view, printing
from runrig.cli.output.job_table import SHOWN, print_jobs
from runrig.cli.output.printing import moment, plain
from runrig_shared.answers.conversion import to_json
from runrig_shared.answers.job_details import JobDetails, Replication, Task
from runrig_shared.answers.use import JobUse
from runrig_shared.answers.users import User
from runrig_shared.job.causes import BEFORE_THE_COMMAND, Cause
from runrig_shared.job.options import CHANGED
from runrig_shared.job.states import ENDED, LIVE
from runrig_shared.units import format_size, format_time, plural

_STATES = click.Choice([*LIVE, *ENDED])
_CSV_COLUMNS = (
    *("index", "item", "state", "outcome", "exit_code", "signal", "node", "attempts", "duration"),
    *("started", "cpu_time", "peak_memory", "detail", "gpus", "version", "slot", "validity"),
    *("cached", "gpu_time", "peak_gpu_memory"),
)


@click.command()
@click.option("--state", multiple=True, type=_STATES, help="Only jobs in this state.")
@click.option("--search", metavar="TEXT", help="Only jobs with this in their name.")
@click.option("--since", type=options.TIME, help="Leave out jobs that ended longer ago than this.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the latest N.")
@options.as_json
@selection.whose
def jobs(
    selector: Selector,
    state: list[str],
    search: str | None,
    since: float | None,
    limit: int | None,
    json_output: bool,
) -> None:
    """List your jobs; an administrator sees everyone's.

    \b
    Examples:
      runrig jobs
      runrig jobs --all-users --state waiting --state running
    """
    found = selector.latest(state, limit or (None if json_output else SHOWN + 1), search, since)
    if json_output:
        printing.as_json_list(reversed(found))
    else:
        print_jobs(found, limit or SHOWN)


@click.command()
@options.as_json
@selection.job_or_pipeline
def show(selector: Selector, job: str, json_output: bool) -> None:
    """Show what a job asked for and used, and how far it is, or a pipeline's stages.

    Another user's job is shown without its command, paths and environment.

    \b
    Example:
      runrig show last --json
    """
    api = selector.api
    if (pipeline := selector.pipeline(job)) is not None:
        show_stages = printing.as_json if json_output else pipeline_view.print_stages
        show_stages(pipelines.show(api, pipeline))
        return
    found = api.job(selector.one(job))
    use = api.get(JobUse, f"/jobs/{found.id}/use")
    if json_output:
        totals = {
            key: value for key, value in vars(use).items() if key not in ("job", "step", "points")
        }
        printing.as_json(to_json(found) | {"use": totals})
    else:
        _print_job(found, api.me())
        for label, text in efficiency.lines(use):
            click.echo(f"{label:14}{plain(text)}")
    api.tell_doubts(found)


def _print_job(job: JobDetails, reader: User) -> None:
    def fields(*names: str) -> dict[str, object]:
        return {name: getattr(job, name) for name in names}

    is_whole = reader.admin or reader.name == job.user
    counts = [f"{count:,} {state}" for state, count in vars(job.tasks).items() if count]
    command = "the functions of an Executor" if job.function else shlex.join(job.command)
    # An Executor's workers use the client's folder on the nodes that share it.
    slot = "a copy of the project" if job.ship else not job.function and "a fresh slot folder"
    lines = {
        "job": f"{job.id} ({job.name})",
        "user": job.user,
        "pipeline": job.pipeline and f"p{job.pipeline}",
        "state": f"{job.state}: {job.reason}" if job.reason else job.state,
        "tasks": ", ".join(counts) or ("none yet" if job.open else "none"),
        **fields("cached"),
        "open": job.open and _while_open(job),
        **fields("driver", "columns", "indices", "app", "image", "secrets"),
        "command": command if is_whole else "(private)",
        "worker": job.worker and _as_worker(job),
        "folder": job.folder or (is_whole and slot),
        "needs": ", ".join(_needs(job)),
        "nodes": job.nodes,
        "contract": job.contract and f"{job.contract}; if broken, {job.on_violation}",
        "outputs": "what a task changes" if job.outputs == [CHANGED] else shlex.join(job.outputs),
        **fields("setup", "checkpoint", "memory_growth", "stdin", "stdout", "stderr", "warn"),
        "untrusted": job.replication and _replication(job.replication),
        **fields("assign", "validator_job", "validates", "rechecks", "rechecked_by"),
        **fields("suspect", "refuted", "class", "project", "priority", "max_running", "retries"),
        **fields("max_failures", "retry_of", "retried_by"),
        **fields("after", "after_any", "after_each", "input_from"),
        **fields("after_failure", "after_start", "after_task", "singleton", "on", "not_on"),
        **fields("every", "timezone", "notify", "notify_on"),
        "first_run": job.recurs,
        "begin": moment(job.begin),
        "submitted": moment(job.submitted),
        "started": moment(job.started),
        "ended": moment(job.ended),
    }
    for name, value in lines.items():
        if value:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            click.echo(f"{name.replace('_', ' '):14}{plain(text)}")


def _needs(job: JobDetails) -> Iterator[str]:
    yield f"{job.cpus} CPU{'' if job.cpus == 1 else 's'}"
    if job.memory:
        yield f"{format_size(job.memory)} of memory"
    if job.gpus:
        shared = f"{format_size(job.gpu_memory)} of " if job.gpu_memory else ""
        yield shared + plural(job.gpus, "GPU")
    yield from (f"{key}={value}" for key, value in job.require.items())
    yield from (f"{count:,} {name}" for name, count in job.uses.items())
    if job.exclusive:
        yield "a whole node"
    if job.time:
        yield f"up to {format_time(job.time)}{' an item' if job.worker else ''}"


def _replication(rules: Replication) -> str:
    """Describe the rules by the names of their options."""
    shown = {**rules, "deadline": format_time(rules["deadline"])}
    words = {name.replace("_", "-"): value for name, value in shown.items() if value}
    return ", ".join(name if value is True else f"{name} {value}" for name, value in words.items())


def _while_open(job: JobDetails) -> str:
    idle = job.close_after and f"it is closed, or is idle for {format_time(job.close_after)}"
    end = idle or "its driver ends"
    return f"until {end}; a backlog of up to {job.backlog:,}"


def _as_worker(job: JobDetails) -> str:
    kind = "runs an Executor's functions" if job.function else "answers items in JSON"
    return f"{kind}; up to {format_time(job.init_time or 0)} to get ready"


@click.command()
@click.option("--state", multiple=True, type=_STATES, help="Only tasks in this state.")
@click.option("--csv", "csv_output", is_flag=True, help="Print CSV, safe for a spreadsheet.")
@options.as_json
@selection.one_job
def tasks(api: Api, job: int, state: list[str], csv_output: bool, json_output: bool) -> None:
    """List a job's tasks, and how each ended.

    \b
    Examples:
      runrig tasks last --state failed
      runrig tasks 12 --csv > results.csv
    """
    if csv_output and json_output:
        raise click.UsageError("give --csv or --json, not both")
    found = (t for t in api.tasks(job) if not state or t.state in state)
    if csv_output:
        printing.as_csv(_CSV_COLUMNS, map(_in_cells, found))
    else:
        header = ("INDEX", "STATE", "OUTCOME", "EXIT", "NODE", "ATTEMPTS", "TOOK", "CPU", "MEMORY")
        printing.listing(found, json_output, (*header, "ITEM"), _task_row)


def _item(task: Task) -> str | None:
    item = task.item
    return json.dumps(item, ensure_ascii=False) if isinstance(item, dict) else item


def _in_cells(task: Task) -> dict[str, object]:
    return vars(task) | {"item": _item(task), "gpus": " ".join(task.gpus)}


def _task_row(task: Task) -> tuple[object, ...]:
    times = (None if each is None else format_time(each) for each in (task.duration, task.cpu_time))
    memory = format_size(task.peak_memory) if task.peak_memory else None
    end = task.signal or task.exit_code
    outcome: str | None = "evicted" if task.cause == Cause.EVICTED else task.outcome
    mark = "cached" if task.cached else task.validity
    outcome = f"{outcome} ({mark})" if mark else outcome
    nodes = [rank["node"] for rank in task.ranks]
    more = f" +{len(nodes) - 4}" if len(nodes) > 4 else ""
    where = ",".join(nodes[:4]) + more if nodes else task.node or None
    state = task.cause.replace("-", " ") if task.cause in BEFORE_THE_COMMAND else task.state
    head = (task.index, state, outcome, end, where, task.attempts)
    return (*head, *times, memory, _item(task))


@click.command()
@options.as_json
@selection.job_or_pipeline
def why(selector: Selector, job: str, json_output: bool) -> None:
    """Say why a job or a pipeline waits, or how it failed.

    \b
    Example:
      runrig why last
    """
    api = selector.api
    if (pipeline := selector.pipeline(job)) is not None:
        pipeline_view.print_why(api, pipelines.show(api, pipeline), json_output)
        return
    answer = api.why(selector.one(job))
    if json_output:
        printing.as_json(answer)
        return
    click.echo(plain(answer.summary))
    for reason in answer.reasons[1:]:  # The summary holds the first.
        click.echo(plain(reason.text))
