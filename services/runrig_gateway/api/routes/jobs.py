"""Routes that list, show and change jobs."""

from typing import Annotated, Any, Literal

from fastapi import Header, Query, Response
from pydantic import Field, StrictFloat, StrictInt

from runrig_gateway.api import privacy
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas import views
from runrig_gateway.api.schemas.parameters import (
    Authenticated,
    Body,
    JobId,
    Number,
    Text,
    Timeout,
    job_ids,
)
from runrig_gateway.api.schemas.submission import Name
from runrig_gateway.context import Call
from runrig_gateway.http.json_response import json_or_msgpack
from runrig_shared import units
from runrig_shared.answers.conversion import from_columns
from runrig_shared.answers.job_details import JobDetails, Task, TaskColumns, TasksPage, TasksReached
from runrig_shared.answers.jobs import Jobs, JobsPage, JobSummary
from runrig_shared.errors import Refused
from runrig_shared.events import gateway as asks
from runrig_shared.events.base import Request
from runrig_shared.events.orchestrator import TasksNudged
from runrig_shared.events.views import JobShown, JobsListed, TasksListed
from runrig_shared.job.index_ranges import IndexSet, Runs
from runrig_shared.job.process import signals
from runrig_shared.job.states import ENDED, State

PAGE = 1000

Limit = Annotated[int, Query(ge=1, le=PAGE)]
Like = Annotated[
    int | None, Query(ge=0, lt=1 << 62, description="Only those that failed as this task did")
]

router = new_router()


class SomeTasks(Body):
    tasks: str | None = None

    def runs(self) -> Runs | None:
        return None if self.tasks is None else IndexSet.parse(self.tasks).to_runs()


class Control(SomeTasks):
    jobs: list[int] = Field(max_length=PAGE)


class Signalling(SomeTasks):
    signal: StrictInt | str
    to: signals.Audience = "main"


class Update(Body):
    """0 lifts a limit."""

    jobs: list[int] = Field(max_length=PAGE)
    time: StrictInt | StrictFloat | str | None = None
    max_running: int | None = None
    priority: int | None = None
    job_class: Name | None = Field(default=None, alias="class")


@router.get("/jobs")
async def list_jobs(
    call: Authenticated,
    user: str | None = None,
    state: Annotated[list[State] | None, Query()] = None,
    search: Text = "",
    before: Number | None = None,
    limit: Limit = PAGE,
    since: Annotated[float | None, Query(gt=-(1 << 62), lt=1 << 62)] = None,
    ids: str | None = None,
) -> JobsPage:
    """List jobs, newest first."""
    if ids is not None:
        if user or state or search or before is not None or since is not None:
            raise Refused("invalid", "ids names the jobs, so it goes with no filter")
        return JobsPage(await ask_for_jobs(call, asks.ListJobs(ids=job_ids(ids, limit))), None)
    if user is not None:
        call.gateway.accounts.user(user)  # a misspelt name must not pass for one with no jobs
    states = tuple(state or ())
    request = asks.ListJobs(
        user=user, states=states, search=search, since=since, before=before, limit=limit
    )
    listed = await call.gateway.runtime.ask(request, JobsListed)
    return JobsPage(summaries(call, listed), listed.next)


@router.get("/jobs/{job}", response_model=views.DESCRIBED_JOB)
async def show_job(job: JobId, call: Authenticated) -> JobDetails:
    """Show a job and its options."""
    shown = await call.gateway.runtime.ask(asks.ShowJob(caller=call.user.caller, job=job), JobShown)
    return privacy.job_details(call.user, shown)


@router.get("/jobs/{job}/wait")
async def wait_for_job(job: JobId, call: Authenticated, timeout: Timeout = 30) -> JobSummary:
    """Wait until a job ends or the time is up, and show how it then stands."""
    gateway = call.gateway
    with gateway.job_watches.watching(job, timeout) as watch:
        watch.hears_output = False
        if timeout and gateway.job_watches.just_accepted(job):  # Asking would delay it.
            await watch.sleep()
        while not (summary := gateway.job_watches.just_ended(job)):
            listed = await gateway.runtime.ask(asks.ListJobs(ids=(job,)), JobsListed)
            if not listed.jobs:
                raise Refused("not-found", f"there is no job {job}")
            if (summary := listed.jobs[0]).state in ENDED or watch.is_over:
                break
            await watch.sleep()
    return privacy.summary(call.user, summary)


@router.get("/jobs/{job}/tasks")
async def list_tasks(
    job: JobId,
    call: Authenticated,
    first: Number = 0,
    limit: Limit = PAGE,
    state: State | None = None,
    like: Like = None,
) -> TasksPage:
    """List a job's tasks."""
    page = await _task_columns(job, call, first, limit, state, like)
    return TasksPage(from_columns(Task, page.columns), page.next)


@router.get("/jobs/{job}/task-columns", response_model=TaskColumns)
async def list_task_columns(
    job: JobId,
    call: Authenticated,
    first: Number = 0,
    limit: Limit = PAGE,
    state: State | None = None,
    like: Like = None,
    accept: Annotated[str, Header()] = "",
) -> Response:
    """List a job's tasks, with a list for each field."""
    return json_or_msgpack(await _task_columns(job, call, first, limit, state, like), accept)


async def _task_columns(
    job: int, call: Call, first: int, limit: int, state: State | None, like: int | None
) -> TaskColumns:
    request = asks.ListTasks(
        caller=call.user.caller, job=job, first=first, limit=limit, state=state, like=like
    )
    listed = await call.gateway.runtime.ask(request, TasksListed)
    columns = views.task_columns(listed.tasks, listed.columns)
    if not privacy.may_read(call.user, listed.job.user):
        columns = privacy.task_columns(columns)
    return TaskColumns(columns, listed.next)


@router.post("/jobs/{job}/signal")
async def signal(job: JobId, body: Signalling, call: Authenticated) -> TasksReached:
    """Signal a job's running tasks."""
    return await _signal_or_requeue(
        call, job, body, signal=signals.name_of(body.signal), to=body.to
    )


@router.post("/jobs/{job}/requeue")
async def requeue(job: JobId, body: SomeTasks, call: Authenticated) -> TasksReached:
    """Stop a job's running tasks, to start again."""
    return await _signal_or_requeue(call, job, body)


@router.post("/jobs/update")
async def update(body: Update, call: Authenticated) -> Jobs:
    """Change jobs' limits, priority or class."""
    seconds = units.parse_time(body.time) if isinstance(body.time, str) else body.time
    request = asks.UpdateJobs(
        caller=call.user.caller,
        jobs=tuple(body.jobs),
        time=seconds,
        max_running=body.max_running,
        priority=body.priority,
        job_class=body.job_class,
    )
    return Jobs(await ask_for_jobs(call, request))


@router.post("/jobs/{action}")
async def control_jobs(
    action: Literal["cancel", "hold", "release"], body: Control, call: Authenticated
) -> Jobs:
    """Cancel, hold or release jobs."""
    if body.tasks is not None and action != "cancel":
        raise Refused("invalid", "only cancel takes part of a sweep")
    request = asks.ControlJobs(
        caller=call.user.caller, action=action, jobs=tuple(body.jobs), tasks=body.runs()
    )
    return Jobs(await ask_for_jobs(call, request))


async def ask_for_jobs(call: Call, request: Request) -> list[JobSummary]:
    return summaries(call, await call.gateway.runtime.ask(request, JobsListed))


def summaries(call: Call, listed: JobsListed) -> list[JobSummary]:
    return [privacy.summary(call.user, job) for job in listed.jobs]


async def _signal_or_requeue(call: Call, job: int, body: SomeTasks, **how: Any) -> TasksReached:
    request = asks.NudgeTasks(caller=call.user.caller, job=job, tasks=body.runs(), **how)
    return TasksReached((await call.gateway.runtime.ask(request, TasksNudged)).tasks)
