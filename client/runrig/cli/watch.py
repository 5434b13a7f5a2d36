"""wait and logs. Ctrl-C on either only detaches."""

import math
import sys
import time

import click

from runrig.api import ENDED, LIVE, Json
from runrig.cli import following, options, printing
from runrig.cli.printing import notice
from runrig.cli.progress import ProgressBar
from runrig.selection import Selector
from runrig_shared.http import Unreachable


@click.command()
@click.option("--timeout", type=options.TIME, help="Give up after this long, with status 124.")
@options.as_json
@options.several_jobs
def wait(selector: Selector, jobs: list[str], timeout: float | None, json_output: bool) -> None:
    """Wait for jobs to end.

    Exits 0 if all succeeded, and 1 if not. Ctrl-C leaves them running.

    \b
    Examples:
      runrig wait last
      runrig wait 12 15-20 --timeout 1h
    """
    api, deadline = selector.api, math.inf if timeout is None else time.monotonic() + timeout
    found = {job: api.get(f"/jobs/{job}/wait", timeout=0) for job in selector.several(jobs)}
    with ProgressBar() as bar:
        for ident in found:
            told = False
            while not _is_over(job := found[ident]):
                if job["state"] == "held" and not job["held_for_failures"] and not told:
                    bar.clear()
                    notice(f"Job {ident} is held: {job['reason']}.")
                    told = True
                if (left := deadline - time.monotonic()) <= 0:
                    break
                api.be_patient(min(left, following.PATIENCE), notice)
                try:
                    pause = min(left, 0.25 if bar.shown else 1)
                    found[ident] = api.get(f"/jobs/{ident}/wait", timeout=pause)
                    if bar.shown and len(found) > 1:
                        found |= {j["id"]: j for j in api.jobs(state=LIVE) if j["id"] in found}
                except Unreachable:
                    if time.monotonic() < deadline:
                        raise
                bar.update(found.values())
    _conclude(selector, list(found.values()), json_output)


def _is_over(job: Json) -> bool:
    """A sweep held for its failures needs a person, and a script must not wait for ever."""
    return job["state"] in ENDED or (job["held_for_failures"] and not job["tasks"]["running"])


def _conclude(selector: Selector, jobs: list[Json], json_output: bool) -> None:
    if json_output:
        printing.as_json_list(jobs)
        sys.stdout.flush()
    if unfinished := [job for job in jobs if not _is_over(job)]:
        notice(f"The time is up, and job {unfinished[0]['id']} is still {unfinished[0]['state']}.")
        sys.exit(124)
    sys.exit(max((following.report(selector.api, job) for job in jobs), default=0))


@click.command()
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Only this task's.")
@click.option("--stderr", is_flag=True, help="Print stderr, not stdout.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the job ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Not the latest attempt.")
@options.one_job
def logs(
    selector: Selector, job: str, task: int | None, stderr: bool, follow: bool, attempt: int | None
) -> None:
    """Print a job's output, byte for byte.

    A sweep's comes in index order.

    \b
    Examples:
      runrig logs last --follow
      runrig logs 12 --task 340 --stderr
    """
    if follow and attempt:
        raise click.UsageError(
            "--attempt cannot go with --follow, which moves on to later attempts"
        )
    stream = "stderr" if stderr else "stdout"
    query = {"stream": stream, "task": task, "attempt": attempt, "follow": follow, "timeout": 5}
    for page in following.pages(selector.api, selector.one(job), **query):
        following.write(page, apart=False)
