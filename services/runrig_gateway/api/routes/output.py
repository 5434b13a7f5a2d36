"""Routes that give tasks' output, in pages that survive a dropped connection or as bytes."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from runrig_gateway.api import privacy
from runrig_gateway.api.output_reader import Cursor, Reader
from runrig_gateway.api.routes.jobs import PAGE, Limit
from runrig_gateway.api.routing import BYTES, gives, new_router
from runrig_gateway.api.schemas import views
from runrig_gateway.api.schemas.parameters import Authenticated, Body, JobId, Number, Timeout
from runrig_gateway.http.json_response import json_or_msgpack
from runrig_shared.answers.output import (
    OutputPage,
    OutputsPage,
    OutputsSoFar,
    RankSoFar,
    TaskOutputs,
)
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import FindTask, ListTasks
from runrig_shared.events.views import TaskFound, TasksListed
from runrig_shared.job.states import STREAMS, Stream

LOOK_AGAIN = 0.1  # small output comes with results, which the gateway does not hear

Rank = Annotated[int | None, Query(ge=0, lt=1 << 62)]
Tail = Annotated[
    int | None, Query(ge=1, lt=1 << 62, description="Only so many bytes, from each stream's end")
]
Marked = Annotated[
    bool, Query(description="Keep the bytes that tell an Executor's stdout from its stderr")
]

router = new_router()


class OneTask(Body):
    task: Number | None = None  # by default, the only one that is running


@router.get("/jobs/{job}/output", response_model=OutputPage)
async def output(
    job: JobId,
    call: Authenticated,
    stream: Stream | None = None,
    task: Number | None = None,
    attempt: Number | None = None,
    rank: Rank = None,
    tail: Tail = None,
    cursor: str = str(Cursor()),
    follow: bool = False,
    live: bool = True,
    timeout: Timeout = 0,
    accept: Annotated[str, Header()] = "",
) -> Response:
    """Read tasks' output in pages."""
    reader = Reader(
        call,
        job,
        streams=(stream,) if stream else STREAMS,
        cursor=Cursor.parse(cursor),
        task=task,
        attempt=attempt,
        follow=follow,
        live=live,
        rank=rank,
        tail=tail,
    )
    started = time.monotonic()
    with call.gateway.job_watches.watching(job, timeout) as watch:
        while True:
            summary = await reader.read()
            if reader.pieces or reader.done or watch.is_over:
                break
            if reader.blocked:
                await watch.sleep(max(LOOK_AGAIN, (time.monotonic() - started) / 4))
    page = OutputPage(
        pieces=reader.pieces,
        next=None if reader.done else str(reader.cursor),
        caught_up=reader.blocked,
        job=views.summary(summary),
    )
    return json_or_msgpack(page, accept)


@router.get("/jobs/{job}/outputs")
async def outputs(
    job: JobId, call: Authenticated, first: Number = 0, limit: Limit = PAGE
) -> OutputsPage:
    """List the manifests of the files that tasks left."""
    request = ListTasks(caller=call.user.caller, job=job, first=first, limit=limit, output=True)
    listed = await call.gateway.runtime.ask(request, TasksListed)
    tasks = [
        TaskOutputs(view.task, rank, view.state, manifest)
        for view in listed.tasks
        for rank, manifest in enumerate([view.outputs, *(each.outputs for each in view.ranks[1:])])
        if manifest and view.shown != 0 and view.state != "running"
    ]
    more = listed.next is not None and listed.next < listed.untouched_from
    running = [view.task for view in listed.tasks if view.state == "running"]
    return OutputsPage(tasks, listed.next if more else None, running)


@router.post("/jobs/{job}/running-outputs")
async def running_outputs(job: JobId, body: OneTask, call: Authenticated) -> OutputsSoFar:
    """Have a running task's node store the outputs that it has so far."""
    found = await call.gateway.runtime.ask(FindTask(job=job, task=body.task), TaskFound)
    if not privacy.may_read(call.user, found.user):
        raise Refused("forbidden", f"job {job} belongs to {found.user}")
    ranks = []
    for where in found.ranks:
        reply = await call.gateway.exec_relay.ask(found.user, where, '{"outputs":true}')
        ranks.append(RankSoFar(where.rank, **reply))
    return OutputsSoFar(found.task, ranks)


@router.get("/jobs/{job}/logs", **gives(BYTES))
async def logs(
    job: JobId,
    call: Authenticated,
    stream: Stream = "stdout",
    task: Number | None = None,
    attempt: Number | None = None,
    rank: Rank = None,
    tail: Tail = None,
    marked: Marked = False,
) -> StreamingResponse:
    """Read tasks' output as it was written."""
    reader = Reader(
        call, job, (stream,), task=task, attempt=attempt, rank=rank, tail=tail, marked=marked
    )
    await reader.read()  # here, so that a refusal still has a status of its own

    async def everything() -> AsyncIterator[bytes]:
        while True:
            yield b"".join(piece.data for piece in reader.pieces)
            if reader.done:
                return
            await reader.read()

    headers = {"X-Content-Type-Options": "nosniff"}
    return StreamingResponse(everything(), media_type=BYTES, headers=headers)
