"""The pages of one job: its state, timeline, logs and files, and its forms."""

import asyncio
import os
import re
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from runrig_gateway.api import privacy
from runrig_gateway.api.file_access import Access
from runrig_gateway.api.output_reader import Reader
from runrig_gateway.api.routes import files, job_reports, jobs, output, submit
from runrig_gateway.api.routes.use import job_use
from runrig_gateway.api.schemas.parameters import JobId, TaskIndex
from runrig_gateway.api.schemas.submission import Retry
from runrig_gateway.context import Call
from runrig_gateway.dashboard import charts, formatting, results, use_charts
from runrig_gateway.dashboard.visit import Downloading, Form, Submitting, Visit, Visiting, see_other
from runrig_gateway.http.errors import disk_errors
from runrig_shared.answers.job_details import Task
from runrig_shared.answers.output import TaskOutputs
from runrig_shared.errors import Refused
from runrig_shared.events.views import RunningTask, Statistics
from runrig_shared.files import manifest
from runrig_shared.job.states import STREAMS, Stream
from runrig_shared.units import format_time

ROWS = 20
TAIL = 32 << 10
FILES_SHOWN = 100
MANIFEST_READ = 1 << 20
# A call's stdout is a pickle, which no service may load. This finds the text in a failed call's.
_TRACEBACK = re.compile(rb"Traceback \(most recent call last\):.*?(?:\n(?=\x94)|\Z)", re.DOTALL)

router = APIRouter()


class LogTail(NamedTuple):
    stream: Stream | Literal["traceback"]
    text: str
    cut: bool  # it has more before this


class OutputFile(NamedTuple):
    path: str
    name: str
    size: int
    digest: str


class RankFiles(NamedTuple):
    rank: int
    files: list[OutputFile] | None  # None if they are gone, or too many to read on each refresh
    more: int = 0


@router.get("/jobs/{job}")
async def job_page(
    job: JobId,
    visit: Visiting,
    choices: results.Chosen,
    task: TaskIndex = None,
    first: TaskIndex = None,
) -> Response:
    call = visit.call
    shown = await visit.required("orchestrator", jobs.show_job(job, call))
    statistics, why, tasks = await asyncio.gather(
        visit.required("orchestrator", job_reports.statistics(job, call)),
        visit.optional("feeder", job_reports.why(job, call), "why it waits"),
        visit.required("orchestrator", jobs.list_tasks(job, call, first or 0, ROWS)),
    )
    own = privacy.may_read(call.user, shown.user)
    index = _to_show(statistics, tasks.tasks) if task is None else task
    chosen = None if index is None else await _task(visit, job, index, tasks.tasks)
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
        chosen=chosen,
        logs=await _logs(visit, job, chosen, shown.function) if chosen and own else [],
        outputs=await _outputs(visit, job, chosen) if chosen and own and shown.outputs else [],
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
    return visit.page("story.html", job=shown, task=task, events=timeline.events)


@router.get("/jobs/{job}/log")
async def log_page(
    job: JobId, call: Downloading, stream: Stream = "stdout", task: TaskIndex = None
) -> Response:
    answer = await output.logs(job, call, stream, task)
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


def _to_show(statistics: Statistics, listed: list[Task]) -> int | None:
    """Choose a task that is running, or else one that failed, or else the first on the page."""
    running = (each.task for each in statistics.running)
    failed = (each.tasks[0] for each in statistics.failures)
    return next(iter([*running, *failed, *(each.index for each in listed)]), None)


async def _task(visit: Visit, job: int, index: int, listed: list[Task]) -> Task:
    if all(each.index != index for each in listed):
        listing = jobs.list_tasks(job, visit.call, first=index, limit=1)
        listed = (await visit.required("orchestrator", listing)).tasks
    if (task := next((each for each in listed if each.index == index), None)) is None:
        raise Refused("not-found", f"job {job} has no task {index}")
    return task


async def _logs(visit: Visit, job: int, task: Task, is_call: bool) -> list[LogTail]:
    if not task.attempts:
        return []
    reader = Reader(visit.call, job, STREAMS, task=task.index, tail=TAIL)
    await visit.required("orchestrator", reader.read())
    tails = []
    for stream in STREAMS:
        data = b"".join(piece.data for piece in reader.pieces if piece.stream == stream)
        if not (is_call and stream == "stdout"):
            text = formatting.as_a_terminal_shows(data[-TAIL:])
            tails.append(LogTail(stream, text, cut=len(data) >= TAIL))
        elif task.state == "failed" and (found := _TRACEBACK.search(data)):
            tails.append(LogTail("traceback", formatting.as_a_terminal_shows(found[0]), cut=False))
    return tails


async def _outputs(visit: Visit, job: int, task: Task) -> list[RankFiles]:
    listing = output.outputs(job, visit.call, first=task.index, limit=1)
    ranks = (await visit.required("orchestrator", listing)).tasks[:ROWS]
    return [
        await asyncio.to_thread(_list_files, visit.call, each)
        for each in ranks
        if each.index == task.index
    ]


def _list_files(call: Call, outputs: TaskOutputs) -> RankFiles:
    try:
        with disk_errors(), call.gateway.files.open(outputs.manifest, call.user) as file:
            data = file.read(MANIFEST_READ)
        entries = [each for each in manifest.decode(data).entries if each.kind == "file"]
    except Refused:
        return RankFiles(outputs.rank, files=None)
    shown = [
        OutputFile(
            path=each.path.decode(errors="backslashreplace"),
            name=os.path.basename(each.path).decode(errors="replace"),
            size=each.size,
            digest=each.digest,
        )
        for each in entries[:FILES_SHOWN]
    ]
    return RankFiles(outputs.rank, shown, more=len(entries) - len(shown))
