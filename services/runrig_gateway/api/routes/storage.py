"""Routes that report storage, and that delete and keep jobs."""

import asyncio
import time
from collections import defaultdict
from typing import Annotated

from fastapi import Query
from pydantic import Field

from runrig_gateway.api.routes.jobs import PAGE, summaries
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated, Body
from runrig_gateway.context import Call
from runrig_gateway.files import holds
from runrig_gateway.files.space.reclaim import Freed
from runrig_gateway.http.errors import disk_errors
from runrig_shared.answers.jobs import Jobs
from runrig_shared.answers.storage import Deleted, Storage
from runrig_shared.errors import Refused
from runrig_shared.events.storage import (
    STILL_STOPPING,
    DeleteJobs,
    JobsChosen,
    KeepJobs,
    PlanDeletion,
)
from runrig_shared.events.views import JobsListed

WAIT_FOR_ROOM = 10.0  # A job that has just ended keeps its room for a moment.
LONGEST_WAIT = 60.0

router = new_router()


class SomeJobs(Body):
    jobs: list[int] = Field(max_length=PAGE)


class Keeping(SomeJobs):
    undo: bool = False


class Whose(Body):
    user: str | None = None


@router.get("/storage")
async def storage(
    call: Authenticated,
    user: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000_000)] = 100,
) -> Storage:
    """Show what is stored, by user and by job."""
    gateway, is_everyone = call.gateway, user is None and call.user.admin
    names = [each.name for each in gateway.accounts.everyone()]
    with disk_errors():
        users, jobs = await gateway.reports.make(names if is_everyone else [_name(call, user)])
    if is_everyone:
        users = [each for each in users if each.total or each.user == call.user.name]
    return Storage(gateway.quota.cap, users, jobs[:limit], more_jobs=len(jobs[limit:]))


@router.post("/jobs/delete")
async def delete_jobs(body: SomeJobs, call: Authenticated) -> Deleted:
    """Delete ended jobs, all or none, with their logs and the files that nothing else needs."""
    gateway, planned = call.gateway, await _plan(call, body.jobs)
    by_user: dict[str, dict[int, float]] = defaultdict(dict)
    for job, user, ended in planned.jobs:
        by_user[user][job] = ended
    idents = tuple(job for job, _, _ in planned.jobs)

    def delete_own() -> Freed:
        size = sum(map(gateway.logs.job_size, idents))
        if gateway.files.backup.is_held():  # The sweeps will find them.
            return Freed(held=size)
        for job in idents:
            gateway.logs.delete_job(job)
            gateway.checkpoints.delete_job(job)
        return Freed(size)

    with disk_errors():
        files = {user: await gateway.reclaimer.files_of([*own]) for user, own in by_user.items()}
        request = DeleteJobs(caller=call.user.caller, jobs=idents)
        await gateway.runtime.ask(request, JobsChosen, within=LONGEST_WAIT)
        gateway.job_watches.forget(idents)
        freed, held = await asyncio.to_thread(delete_own)
        for user, own in by_user.items():
            done = await gateway.reclaimer.free(user, files[user], max(own.values()))
            freed, held = freed + done.freed, held + done.held
    return Deleted(list(idents), freed, held)


@router.post("/jobs/keep")
async def keep_jobs(body: Keeping, call: Authenticated) -> Jobs:
    """Exempt jobs from `keep_finished`, or undo that."""
    request = KeepJobs(caller=call.user.caller, jobs=tuple(body.jobs), keep=not body.undo)
    return Jobs(summaries(call, await call.gateway.runtime.ask(request, JobsListed)))


@router.post("/storage/delete-unused")
async def delete_unused(body: Whose, call: Authenticated) -> Deleted:
    """Delete a user's files that no job refers to."""
    with disk_errors():
        name = _name(call, body.user)
        done = await call.gateway.reclaimer.free(name, (), 0.0, within=holds.ABANDONED_AFTER)
    return Deleted([], done.freed, done.held)


def _name(call: Call, given: str | None) -> str:
    if given is None or given == call.user.name:
        return call.user.name
    call.must_be_admin("see or free another user's storage")
    return call.gateway.accounts.user(given).name


async def _plan(call: Call, jobs: list[int]) -> JobsChosen:
    request = PlanDeletion(caller=call.user.caller, jobs=tuple(jobs))
    deadline = time.monotonic() + WAIT_FOR_ROOM
    while True:
        try:
            return await call.gateway.runtime.ask(request, JobsChosen)
        except Refused as refusal:
            if refusal.cause != STILL_STOPPING or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.1)
