"""The pages of one job: its state, timeline, logs and files, and its forms."""

import asyncio
import re
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from runrig_gateway.api import privacy
from runrig_gateway.api.file_access import Access
from runrig_gateway.api.routes import files, job_reports, jobs, output, submit
from runrig_gateway.api.routes.use import job_use
from runrig_gateway.api.schemas.parameters import JobId, TaskIndex
from runrig_gateway.api.schemas.submission import Retry
from runrig_gateway.dashboard import charts, formatting, results, retrying, task_card, use_charts
from runrig_gateway.dashboard.visit import Downloading, Form, Submitting, Visiting, see_other
from runrig_shared.answers.job_details import Task
from runrig_shared.events.views import RunningTask, Statistics
from runrig_shared.job.states import State, Stream
from runrig_shared.units import format_time

ROWS = 20

router = APIRouter()


@router.get("/jobs/{job}")
async def job_page(
    job: JobId,
    visit: Visiting,
    choices: results.Chosen,
    task: TaskIndex = None,
    attempt: TaskIndex = None,
    first: TaskIndex = None,
    state: State | None = None,
    like: TaskIndex = None,
) -> Response:
    call = visit.call
    shown = await visit.required("orchestrator", jobs.show_job(job, call))
    statistics, why, tasks = await asyncio.gather(
        visit.required("orchestrator", job_reports.statistics(job, call)),
        visit.optional("feeder", job_reports.why(job, call), "why it waits"),
        visit.required("orchestrator", jobs.list_tasks(job, call, first or 0, ROWS, state, like)),
    )
    own = privacy.may_read(call.user, shown.user)
    is_filtered = state is not None or like is not None
    index = _to_show(statistics, tasks.tasks, is_filtered) if task is None else task
    may_retry = own and shown.ended and (shown.state != "succeeded" or shown.refuted)
    use = await visit.optional("orchestrator", job_use(job, call), "its use over time")
    contract = None
    if shown.contract:
        showing = job_reports.show_contract(job, call, task)
        contract = await visit.optional("monitor", showing, "how it keeps its contract")
    return visit.page(
        "job.html",
        job=shown,
        own=own,
        why=why,
        statistics=statistics,
        so_far=_so_far(statistics.running),
        durations=charts.histogram(statistics.duration, format_time),
        peaks=charts.histogram(statistics.peak_memory, formatting.size),
        tasks=tasks,
        first=first,
        wanted={"state": state, "like": like},
        card=None if index is None else await task_card.read(visit, shown, index, attempt),
        may_retry=may_retry,
        no_retry=await retrying.refusal(visit, job) if may_retry else "",
        results=await results.read(visit, shown, choices) if own else None,
        pinned=task is not None,
        use=use,
        use_plots=use and use_charts.plots(use),
        contract=contract,
        plot=contract and contract.iterations and charts.contract_chart(contract),
        retry_key=secrets.token_hex(16),  # so that a double click makes one job
    )


@router.get("/jobs/{job}/story")
async def timeline_page(job: JobId, visit: Visiting, task: TaskIndex = None) -> Response:
    shown = await visit.required("orchestrator", jobs.show_job(job, visit.call))
    timeline = await visit.required("orchestrator", job_reports.story(job, visit.call, task))
    if shown.contract:
        visit.lacks("monitor", "when it broke its contract")
    return visit.page("story.html", job=shown, task=task, events=timeline.events)


@router.get("/jobs/{job}/log")
async def log_page(
    job: JobId,
    call: Downloading,
    stream: Stream = "stdout",
    task: TaskIndex = None,
    attempt: TaskIndex = None,
) -> Response:
    answer = await output.logs(job, call, stream, task, attempt)
    answer.headers["Content-Type"] = "text/plain; charset=utf-8"
    return answer


@router.get("/files/{digest}")
async def file_page(
    digest: files.Named, call: Downloading, name: Annotated[str, Query(max_length=1000)] = ""
) -> Response:
    answer = await files.download(digest, Access(call.gateway, call.user))
    name = re.sub(r"[\\/]", "_", formatting.visible(name)) or digest
    answer.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return answer


@router.post("/jobs/{job}/retry")
async def retry_form(job: JobId, call: Submitting, form: Form) -> Response:
    given = {name: form.get(name, "").strip() or None for name in ("memory", "time", "key")}
    made = await submit.retry(job, Retry.model_validate(given), call)
    return see_other(f"/jobs/{made.id}")


@router.post("/jobs/{job}/{action}")
async def job_form(
    job: JobId, action: Literal["cancel", "hold", "release"], call: Submitting
) -> Response:
    await jobs.control_jobs(action, jobs.Control(jobs=[job]), call)
    return see_other(f"/jobs/{job}")


def _so_far(running: Sequence[RunningTask]) -> int | None:
    return max((max(0, round(time.time() - each.started)) for each in running), default=None)


def _to_show(statistics: Statistics, listed: list[Task], is_filtered: bool) -> int | None:
    """Choose a task that is running, or else one that failed, or else the first on the page."""
    if is_filtered and listed:
        return listed[0].index
    running = (each.task for each in statistics.running)
    failed = (each.tasks[0] for each in statistics.failures)
    return next(iter([*running, *failed, *(each.index for each in listed)]), None)
