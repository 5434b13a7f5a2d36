"""What a user may see of another user's job.

Each table here lists what is public. Whatever is in none of them is private, so a new field shows
nothing until it is added. An answer keeps its keys, and a private value is empty.
"""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from runrig_gateway.api.schemas import views
from runrig_gateway.auth.accounts import User
from runrig_shared.answers import job_options
from runrig_shared.answers.contracts import Performance
from runrig_shared.answers.conversion import from_json
from runrig_shared.answers.job_details import JobDetails, Task
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.events import orchestrator as replies
from runrig_shared.events.views import FailureGroup, JobView, Statistics, TaskView
from runrig_shared.job.causes import public_detail

T = TypeVar("T")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


JOB_FIELDS = job_options.PUBLIC | _names("""
    id user state held_for_failures tasks submitted started ended pipeline replication
    retry_of retried_by driver_job validator_job rechecked_by suspect refuted cached
""")
TASK_FIELDS = _names("""
    index state outcome exit_code signal node attempts duration started cpu_time peak_memory
    gpu_time peak_gpu_memory gpus version validity ranks cause cached
""")
FAILURE_FIELDS = _names("outcome exit_code signal count tasks node cause")
CONTRACT_FIELDS = _names("""
    job task state contract on_violation migrate_gain verdict grade ratio limit total_iterations
    expected_finish attempts iterations violations moves
""")


def may_read(reader: User, owner: str) -> bool:
    """Whether this user sees the whole of a job of that owner's."""
    return reader.admin or reader.name == owner


def summary(reader: User, job: replies.JobSummary) -> JobSummary:
    return _job(reader, job, views.summary(job))


def job_details(reader: User, shown: JobView) -> JobDetails:
    return _job(reader, shown.job, views.job_details(shown))


def _job(reader: User, job: replies.JobSummary, whole: T) -> T:
    if may_read(reader, job.user):
        return whole
    return _only(JOB_FIELDS, whole, reason=job.public_reason)


def task(reader: User, owner: str, view: TaskView) -> Task:
    whole = views.task_columns([view], ())
    columns = whole if may_read(reader, owner) else task_columns(whole)
    return from_json(Task, {name: cell for name, (cell,) in columns.items()})


def task_columns(whole: dict[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    shown = {n: cells if n in TASK_FIELDS else [*map(_empty, cells)] for n, cells in whole.items()}
    ends = (whole[name] for name in ("outcome", "exit_code", "signal", "cause"))
    return shown | {"item": [None] * len(whole["item"]), "detail": [*map(public_detail, *ends)]}


def statistics(whole: Statistics) -> Statistics:
    return whole.model_copy(update={"failures": tuple(map(_failure, whole.failures))})


def _failure(whole: FailureGroup) -> FailureGroup:
    detail = public_detail(whole.outcome, whole.exit_code, whole.signal, whole.cause)
    return _only(FAILURE_FIELDS, whole, detail=detail)


def contract(whole: Performance) -> Performance:
    return _only(CONTRACT_FIELDS, whole)


def public_text(public: str, kind: str) -> str:
    """Give what the writer of a reason or event has made public, or else only its kind."""
    return public or f"Only its owner and administrators see the details ({kind})."


def _only(public: frozenset[str], whole: T, **replaced: object) -> T:
    """Copy an answer, and empty every field that is not public or replaced."""
    shown = copy.copy(whole)
    emptied = {name: _empty(value) for name, value in vars(whole).items() if name not in public}
    vars(shown).update(emptied | replaced)
    return shown


def _empty(value: object) -> object:
    if isinstance(value, list | tuple):
        return []
    return type(value)() if isinstance(value, dict | bool) else None
