"""The commands `wait` and `logs`. Ctrl-C on either leaves the job running."""

import contextlib
import math
import sys
import time

import click

from runrig.api import waiting
from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.api.waiting import is_over
from runrig.cli import options, selection
from runrig.cli.output import job_stream, printing
from runrig.cli.output.printing import notice
from runrig.cli.output.progress import ProgressBar
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.net.http import Unreachable
from runrig_shared.units import plural

EXPLAINED = 20  # Of the jobs that did not succeed. The others are only named.


@click.command()
@click.option("--timeout", type=options.TIME, help="Give up after this long, with status 124.")
@options.as_json
@selection.several_jobs
def wait(selector: Selector, jobs: list[str], timeout: float | None, json_output: bool) -> None:
    """Wait for jobs or pipelines to end.

    Exits 0 if all succeeded, and 1 if not. Ctrl-C leaves them running.

    \b
    Examples:
      runrig wait last
      runrig wait 12 15-20 p21 --timeout 1h
    """
    api, deadline = selector.api, math.inf if timeout is None else time.monotonic() + timeout
    found, told = waiting.standing(api, selector.several(jobs)), set[tuple[int, str]]()
    with ProgressBar() as bar:
        for job in waiting.poll_all(api, found, deadline, 0.25 if bar.shown else 1):
            if (need := _need(job)) and (job.id, need) not in told:
                told.add((job.id, need))
                bar.clear()
                _say_what_it_needs(api, job, need)
            bar.update(found.values())
    _conclude(api, list(found.values()), json_output)


def _need(job: JobSummary) -> str | None:
    """Say what somebody must do before the job can end."""
    if job.state == "held" and not job.held_for_failures:
        return "release"
    idle = not job.tasks.waiting and not job.tasks.running
    return "close" if job.open and idle and not is_over(job) else None


def _say_what_it_needs(api: Api, job: JobSummary, need: str) -> None:
    if need == "release":
        notice(f"Job {job.id} is held: {job.reason}.")
        return
    with contextlib.suppress(Unreachable):  # The next poll deals with an outage.
        shown = api.job(job.id)
        if not shown.driver and not shown.function:
            notice(job_stream.open_job_notice(job.id, shown.assign))


def _conclude(api: Api, jobs: list[JobSummary], json_output: bool) -> None:
    if json_output:
        printing.as_json_list(jobs)
        sys.stdout.flush()
    if unfinished := waiting.unfinished(jobs):
        notice(f"The time is up, and job {unfinished[0].id} is still {unfinished[0].state}.")
        sys.exit(124)
    failed = [job for job in jobs if job.state != "succeeded"]
    for job in failed[:EXPLAINED]:
        job_stream.report(api, job)
    if others := IndexSet.of(job.id for job in failed[EXPLAINED:]):
        notice(f"{plural(len(others), 'more job')} did not succeed: {others}.")
    sys.exit(bool(failed))


@click.command()
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Only this task's.")
@click.option("--stderr", is_flag=True, help="Print stderr, not stdout.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the job ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="This attempt's output.")
@click.option("--rank", type=click.IntRange(0), metavar="N", help="Only this rank's.")
@click.option("--driver", is_flag=True, help="Print the stderr of the job's driver.")
@selection.one_job
def logs(
    api: Api,
    job: int,
    task: int | None,
    stderr: bool,
    follow: bool,
    attempt: int | None,
    rank: int | None,
    driver: bool,
) -> None:
    """Print a job's output, byte for byte.

    A sweep's comes in index order. A worker's results are one line of JSON for each item.

    \b
    Examples:
      runrig logs last --follow
      runrig logs 12 --task 340 --stderr
    """
    if not (stderr or driver) and sys.stdout.isatty():
        job_stream.check_printable(api.job(job))
    for page in waiting.logs(api, job, task, stderr, follow, attempt, rank, driver):
        job_stream.write(page, apart=False)
