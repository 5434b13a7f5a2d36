"""Prints the table of `runrig jobs`, without loading click."""

import json
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from runrig.api.transport import Transport
from runrig.cli.output import printing
from runrig.cli.output.printing import moment, notice
from runrig_shared.units import format_time

if TYPE_CHECKING:
    from runrig_shared.answers.jobs import JobsPage, JobSummary
    from runrig_shared.answers.users import User

SHOWN = 50


def print_usual() -> None:
    """Do what `runrig jobs` does with no options. It is run all day, so it must start quickly.

    Loading `dataclasses` would take longer than its work, so namespaces stand in for the answers.
    """
    gateway = Transport(notice)

    def get(path: str, **query: object) -> Any:
        text = json.dumps(gateway.send("GET", path, None, **query))
        return json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))

    me: User = get("/me")
    page: JobsPage = get("/jobs", user=None if me.admin else me.name, limit=SHOWN + 1)
    print_jobs(page.jobs, SHOWN)


def print_jobs(found: list["JobSummary"], most: int) -> None:
    header = ("ID", "NAME", "USER", "STATE", "DONE", "RUNNING", "FAILED", "SUBMITTED", "TOOK")
    printing.table(header, map(_job_row, reversed(found[:most])))
    if len(found) > most:
        notice(f"These are the latest {most}. --limit or --state shows others.")


def tasks_done(job: "JobSummary") -> str:
    """Such as 5/20, with a + if the job may get more."""
    counts = job.tasks
    return f"{counts.succeeded + counts.failed:,}/{counts.total:,}{'+' if job.open else ''}"


def _job_row(job: "JobSummary") -> tuple[object, ...]:
    took = format_time(max(0, (job.ended or time.time()) - job.started)) if job.started else None
    progress = (tasks_done(job), job.tasks.running, job.tasks.failed)
    name = f"{job.name} (p{job.pipeline})" if job.pipeline else job.name
    return job.id, name, job.user, job.state, *progress, moment(job.submitted), took
