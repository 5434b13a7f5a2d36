"""The commands `cancel`, `hold`, `release`, `update`, `signal` and `requeue`."""

import click

from runrig import arguments
from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.cli import options, selection
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.job_details import TasksReached
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.job import value_types
from runrig_shared.job.process import signals
from runrig_shared.job.states import ENDED, LIVE
from runrig_shared.units import plural

_TIME = options.Parsed("limit", arguments.time_limit)
_COUNT = options.Parsed("limit", arguments.running_limit)
_PRIORITY = options.Parsed("n", value_types.PRIORITY)


@click.command()
@click.option("--task", metavar="RANGE", help="Only these tasks of a sweep, such as 500-1000.")
@options.as_json
@selection.several_jobs
def cancel(selector: Selector, jobs: list[str], task: str | None, json_output: bool) -> None:
    """Cancel jobs, and stop all their processes.

    \b
    Examples:
      runrig cancel 12 15-20
      runrig cancel all
      runrig cancel last --task 500-1000
    """
    found = selector.api.cancel(selector.several(jobs, to_change=True), task)
    _report(found, ("cancelled",) if task is None else (*LIVE, "cancelled"), json_output)


@click.command()
@options.as_json
@selection.several_jobs
def hold(selector: Selector, jobs: list[str], json_output: bool) -> None:
    """Start no more of these jobs' tasks. Running ones finish.

    \b
    Example:
      runrig hold all
    """
    _report(_change(selector, "hold", jobs), ("held",), json_output)


@click.command()
@options.as_json
@selection.several_jobs
def release(selector: Selector, jobs: list[str], json_output: bool) -> None:
    """Let held jobs go on.

    \b
    Example:
      runrig release 12
    """
    _report(_change(selector, "release", jobs), ("waiting", "running"), json_output)


@click.command()
@click.option(
    "--time", type=_TIME, metavar="TIME|none", help="A new time limit, for running tasks too."
)
@click.option("--max-running", type=_COUNT, metavar="N|none", help="Run at most N tasks at once.")
@click.option("--priority", type=_PRIORITY, help="Among your own jobs, a higher one goes first.")
@click.option("--class", "class", metavar="NAME", help="Move it to this class.")
@options.as_json
@selection.several_jobs
def update(selector: Selector, jobs: list[str], json_output: bool, **changes: object) -> None:
    """Change the limits, priority or class of live jobs.

    \b
    Examples:
      runrig update 12 --time 8h
      runrig update last --max-running none --class urgent
    """
    _report(_change(selector, "update", jobs, **changes), LIVE, json_output)


@click.command()
@click.option("--task", metavar="RANGE", help="Only these tasks of a sweep.")
@click.option(
    "--to",
    type=click.Choice(signals.AUDIENCES),
    default="main",
    help="The task's first process (the default), all of them, or those that have RUNRIG_STEP set.",
)
@selection.one_job
@click.argument("name", metavar="SIGNAL", type=options.Parsed("signal", signals.name_of))
def signal(api: Api, job: int, name: str, task: str | None, to: str) -> None:
    """Send a signal to a job's running tasks.

    \b
    Examples:
      runrig signal last USR1
      runrig signal 12 STOP --task 7 --to all
    """
    body = {"signal": name, "tasks": task, "to": to}
    answer = api.post(TasksReached, f"/jobs/{job}/signal", body)
    notice(f"{name} is on its way to {plural(answer.tasks, 'running task')}.")


@click.command()
@click.option("--task", metavar="RANGE", help="Only these tasks of a sweep.")
@selection.one_job
def requeue(api: Api, job: int, task: str | None) -> None:
    """Stop a job's running tasks, to start again with no retry used.

    \b
    Example:
      runrig requeue 12 --task 7
    """
    answer = api.post(TasksReached, f"/jobs/{job}/requeue", {"tasks": task})
    notice(f"{plural(answer.tasks, 'running task')} will start again.")


def _change(selector: Selector, action: str, words: list[str], **more: object) -> list[JobSummary]:
    return selector.api.change(action, selector.several(words, to_change=True), **more)


def _report(jobs: list[JobSummary], wanted: tuple[str, ...], json_output: bool) -> None:
    if json_output:
        printing.as_json_list(jobs)
    if not jobs:
        notice("There is no such job that has not ended.")
    late = [job for job in jobs if job.state in ENDED and job.state not in wanted]
    if len(late) == 1:
        notice(f"Job {late[0].id} had already ended ({late[0].state}).")
    elif late:
        notice(f"{plural(len(late), 'job')} had already ended.")
