"""Routes for open jobs: they add items, withdraw items, and read results as they come."""

import asyncio
import contextlib
import secrets
from typing import Annotated

from fastapi import Header, Response
from pydantic import Field

from runrig_gateway.api import open_results
from runrig_gateway.api.file_access import claim_inputs
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas import submission, views
from runrig_gateway.api.schemas.parameters import Authenticated, Body, JobId, Timeout
from runrig_gateway.api.schemas.submission import Key
from runrig_gateway.http.errors import disk_errors
from runrig_gateway.http.json_response import json_or_msgpack, stream_of
from runrig_shared import limits
from runrig_shared.answers.output import ItemsAdded, ResultsPage, Withdrawn
from runrig_shared.events.base import Count, Digest
from runrig_shared.events.gateway import AddItems, WithdrawItems
from runrig_shared.events.orchestrator import ItemsTaken, ItemsWithdrawn
from runrig_shared.events.values import Edge, Item
from runrig_shared.job.index_ranges import IndexSet

LEAST_PAUSE = 0.02  # Each try at a full backlog sends all the items again.


router = new_router()


class Addition(Body):
    items: list[Item] = Field(default_factory=list)
    key: Key | None = None
    parcels: list[Digest] = Field(default_factory=list, max_length=limits.MAX_BLOBS)
    parents: list[Edge] = Field(default_factory=list, max_length=limits.MAX_PARENTS)
    call_keys: list[Digest] = Field(default_factory=list)
    close: bool = False


class Withdrawal(Body):
    tasks: str


@router.post("/jobs/{job}/items")
async def add_items(
    job: JobId, body: Addition, call: Authenticated, timeout: Timeout = 30
) -> ItemsAdded:
    """Give items to an open job, waiting while its backlog is full."""
    gateway, ask = call.gateway, call.gateway.runtime.ask
    if body.items:
        gateway.low_disk.check()
    for digest in body.parcels:
        with disk_errors():
            await claim_inputs(call, digest)
    request = AddItems(
        caller=call.user.caller,
        job=job,
        items_key=body.key or secrets.token_hex(16),
        pages=tuple(submission.pages(body.items, 1)),
        parcels=tuple(body.parcels),
        parents=tuple(body.parents),
        call_keys=tuple(body.call_keys),
        close=body.close,
    )
    with gateway.job_watches.watching(job, timeout) as watch:
        while not (taken := await ask(request, ItemsTaken)).first and not watch.is_over:
            await asyncio.sleep(LEAST_PAUSE)
            await watch.sleep()
    return ItemsAdded(taken.first, views.summary(taken.job))


@router.post("/jobs/{job}/withdraw")
async def withdraw(job: JobId, body: Withdrawal, call: Authenticated) -> Withdrawn:
    """Cancel items that have not gone to a node."""
    tasks = IndexSet.parse(body.tasks).to_runs()
    request = WithdrawItems(caller=call.user.caller, job=job, tasks=tasks)
    return Withdrawn((await call.gateway.runtime.ask(request, ItemsWithdrawn)).tasks)


@router.get("/jobs/{job}/results", response_model=ResultsPage)
async def results(
    job: JobId,
    call: Authenticated,
    after: Count = 0,
    dropped: Count = 0,
    printed_after: Count | None = None,
    largest: Count = open_results.LARGE_BYTES,
    follow: bool = False,
    timeout: Timeout = 0,
    accept: Annotated[str, Header()] = "",
) -> Response:
    """Read an open job's results as they come, and with `printed_after`, its stderr too.

    With `follow`, the answer is one page after another, until the job ends or the time is up.
    """
    pages = open_results.pages(call, job, after, dropped, printed_after, largest, timeout)
    page = await anext(pages)  # An error can have its status only until the answer has begun.
    if follow:
        return stream_of(page, pages, accept)
    async with contextlib.aclosing(pages):
        while not (page.indices or page.printed or page.dropped is not None):
            if not (later := await anext(pages, None)):
                break
            page = later
    return json_or_msgpack(page, accept)
