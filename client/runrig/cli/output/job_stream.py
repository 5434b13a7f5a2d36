"""Copies a job's output to the terminal as it comes, and exits as the job did."""

import re
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from runrig import interrupts
from runrig.api import waiting
from runrig.api.connection import STOPPING, Api
from runrig.cli.output.printing import notice
from runrig.cli.output.progress import ByteBar, ProgressBar
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.jobs import Accepted, JobSummary
from runrig_shared.answers.output import OutputPage, OutputsPage
from runrig_shared.errors import BadInput
from runrig_shared.job import assign_target
from runrig_shared.job.states import ENDED
from runrig_shared.net.http import Unreachable
from runrig_shared.units import format_size, plural

EXPLAIN_AFTER = 3.0


def check_printable(shown: JobDetails) -> None:
    if shown.function and sys.stdout.isatty():
        raise BadInput(
            f"job {shown.id} is an Executor's, so its stdout is pickles, which are not for a "
            f"terminal. `runrig logs {shown.id} --stderr` shows what its functions printed"
        )


def open_job_notice(job: int, assign: str | None) -> str:
    if assign and assign_target.parse(assign).each:
        return f"Job {job} runs once on each node, now or later, until `runrig close {job}`."
    return (
        f"Job {job} is open: `runrig add {job}` gives it items, and it ends after "
        f"`runrig close {job}`."
    )


def write(page: OutputPage, apart: bool) -> bool:
    """Write a page. With `apart`, stderr goes to stderr. False if a terminal is left mid-line."""
    whole, last = True, None
    for piece in page.pieces:
        target = sys.stderr if apart and piece.stream == "stderr" else sys.stdout
        if last and last is not target:
            last.buffer.flush()
        data, last = piece.data, target
        target.buffer.write(data)
        whole = data.endswith(b"\n") or not target.isatty()
    if last:
        last.buffer.flush()
    return whole


def run_to_end(
    api: Api,
    accepted: Accepted,
    has_outputs: bool,
    driver: str | None,
    assign: str | None,
    shipped: bool = False,
) -> NoReturn:
    """Stream the output and exit as the job did. Ctrl-C cancels it.

    If it was `shipped` from the current folder, a single task's results are brought back there.
    """
    ident, single, driven = accepted.id, not accepted.sweep, bool(driver)
    api.patience = waiting.PATIENCE
    try:
        if accepted.open and not driven:
            notice(open_job_notice(ident, assign))
        job = follow(api, accepted, explain=not accepted.notices, driven=driven)
    except KeyboardInterrupt:
        interrupt(api, ident, has_outputs)
    except (Unreachable, BrokenPipeError):
        notice(f"Job {ident} was not cancelled. `runrig logs {ident} --follow` returns to it.")
        raise
    if driven and job.state == "failed":
        _show_driver(api, ident)
    if job.cached:
        which = "It" if single else f"{job.cached:,} of {plural(job.tasks.total, 'task')}"
        notice(f"{which} did not run: that output is from the cache.")
    status = _task_status(api, job) if single else report(api, job)
    if has_outputs:
        offer_outputs(api, job, fetch=shipped and single and job.state == "succeeded")
    sys.exit(status)


def follow(api: Api, job: JobSummary, explain: bool, driven: bool) -> JobSummary:
    """Stream the output until the job is over. With `explain`, say why if it is slow to start."""
    ident, single = job.id, not job.sweep
    explain_at = time.monotonic() + EXPLAIN_AFTER if explain else None
    with ProgressBar(wanted=not single) as bar:
        whole, timeout, held = True, 0.2 if bar.shown else 1, job.state == "held"
        # A sweep's tasks are given whole and in order, and only from their last attempt.
        for page in waiting.output_pages(api, ident, follow=True, live=single, timeout=timeout):
            job = page.job
            if page.pieces:
                bar.clear()
                whole = write(page, apart=True)
            if whole:
                bar.update([job])
            if waiting.is_stuck(page):
                break
            newly_held, held = job.state == "held" and not held, job.state == "held"
            if not job.tasks.total and not driven and explain_at:
                explain_at = time.monotonic() + EXPLAIN_AFTER  # it has nothing to start yet
            overdue = explain_at and not job.started and time.monotonic() > explain_at
            if (newly_held and not job.held_for_failures) or overdue:
                bar.clear()
                notice(api.why(ident).summary)
                explain_at = None
    while job.state not in ENDED and not job.held_for_failures:
        job = api.summary(ident, wait=30)
    return job


def offer_outputs(api: Api, job: JobSummary, fetch: bool = False) -> None:
    """What a failed task left is only offered, since it may replace an earlier run's results."""
    page = api.get(OutputsPage, f"/jobs/{job.id}/outputs", limit=100)
    if not page.tasks and (page.next is None or not job.tasks.succeeded):
        return
    offer = f"To get its output files:\n  runrig fetch {job.id}"
    if not fetch:
        notice(offer)
        return
    from runrig.files import outputs  # A job with no files does not pay for loading it.

    try:
        fetched = outputs.fetch(api, shown := api.job(job.id), Path(), None, ByteBar)
    except BaseException:
        notice(offer)
        raise
    if fetched.files:
        notice(f"Brought back {plural(fetched.files, 'file')} ({format_size(fetched.bytes)}).")
        if shown.cache:
            notice("For --cache, that changes the project, unless an ignore file names them.")


def interrupt(api: Api, job: int, has_outputs: bool = False) -> NoReturn:
    interrupts.clear()
    api.connection.close()  # it was in the middle of a request
    api.patience = 5
    api.change("cancel", [job])
    notice(f"\nCancelled job {job}. To run what is left of it:\n  runrig retry {job}")
    stopped = api.summary(job, wait=STOPPING)
    if has_outputs:
        offer_outputs(api, stopped)
    sys.exit(130)


def report(api: Api, job: JobSummary) -> int:
    """Give a job's exit status, and say why if it did not succeed."""
    if job.state == "succeeded":
        return 0
    notice(waiting.in_words(api.why(job.id)))
    return 1


def _show_driver(api: Api, job: int) -> None:
    """Print the driver's stderr, if it was the driver that failed."""
    driver = api.job(job).driver_job
    if driver and api.summary(driver).state == "failed":
        for page in waiting.output_pages(api, driver, stream="stderr"):
            write(page, apart=True)


def _task_status(api: Api, job: JobSummary) -> int:
    """Give the exit status of a job's only task."""
    if job.state == "succeeded":
        return 0
    task = next(api.tasks(job.id))
    if task.outcome != "exit" or not task.exit_code:  # else its own stderr has said why
        report(api, job)
    if task.outcome == "signal":
        name = task.signal or ""  # an untrusted node may have said anything
        digits = re.fullmatch(r"SIG(\d\d?)", name)
        number = int(digits[1]) if digits else signal.Signals.__members__.get(name)
        return 128 + number if number else 1
    return (task.exit_code or 1) if task.outcome in ("exit", "start-failed") else 1
