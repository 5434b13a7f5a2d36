"""Routes for open jobs: they add items, withdraw items, and read results as they come."""

import asyncio
import secrets
from typing import Annotated

from fastapi import Header, Response
from pydantic import Field

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas import submission, views
from runrig_gateway.api.schemas.parameters import Authenticated, Body, JobId, Timeout
from runrig_gateway.api.schemas.submission import Key
from runrig_gateway.context import Call
from runrig_gateway.core import Log
from runrig_gateway.http.errors import disk_errors
from runrig_gateway.http.json_response import json_or_msgpack
from runrig_shared import limits
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.answers.output import ItemsAdded, Printed, ResultsPage, Withdrawn
from runrig_shared.events.base import Count, Digest
from runrig_shared.events.gateway import AddItems, ListResults, WithdrawItems
from runrig_shared.events.orchestrator import ItemsTaken, ItemsWithdrawn
from runrig_shared.events.values import Edge, Item
from runrig_shared.events.views import ResultsListed
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED, STREAMS

LEAST_PAUSE = 0.02  # Each try at a full backlog sends all the items again.
GATHER = 0.1  # Stderr waits this long for more, or each chunk would cost a request.
LARGE_BYTES = 8 << 20  # of output from the gateway's own files, in one page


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
            await asyncio.to_thread(gateway.files.check_manifest, digest, call.user)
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
    timeout: Timeout = 0,
    accept: Annotated[str, Header()] = "",
) -> Response:
    """Read an open job's results as they come, and with `printed_after`, its stderr too."""
    printed, next_printed = list[Printed](), printed_after
    request = ListResults(caller=call.user.caller, job=job, after=after, dropped=dropped)
    with call.gateway.job_watches.watching(job, timeout) as watch:
        while True:
            listed = await call.gateway.runtime.ask(request, ResultsListed)
            changed = listed.tasks or listed.dropped is not None or listed.job.state in ENDED
            if printed_after is not None:
                printed, next_printed = call.gateway.recent_stderr.read(job, printed_after)
            if changed or watch.is_over or not watch.hears_output:
                break
            watch.hears_output = not printed
            await (watch.sleep(GATHER) if printed else watch.sleep())
    renamed: dict[str, object] = {"started_below": listed.untouched_from, "indices": listed.tasks}
    renamed |= {"printed": printed, "next_printed": next_printed}
    page = from_attributes(
        ResultsPage, listed, job=views.summary(listed.job), **renamed, **_output(call, listed)
    )
    return json_or_msgpack(page, accept)


def _output(call: Call, listed: ResultsListed) -> dict[str, list[bytes | None]]:
    """Fill in the large output from the log files, as far as the page's budget allows."""
    columns, budget, passed_on = {}, LARGE_BYTES, set(listed.passed_on)
    ran_as = {task: origin for task, *origin in listed.ran_as}
    for stream in STREAMS:
        column = columns[f"{stream}s"] = list(getattr(listed, f"{stream}s"))
        for row, size in enumerate(getattr(listed, f"{stream}_sizes")):
            if size and size > max(budget, limits.INLINE_OUTPUT):
                column[row] = None
            elif stream == "stdout" and listed.tasks[row] in passed_on:
                column[row] = None  # Its reader may never want it.
            elif size and size > limits.INLINE_OUTPUT:
                job, task = ran_as.get(listed.tasks[row]) or (listed.job.id, listed.tasks[row])
                log = Log(job, task, listed.attempts[row], listed.node_ids[row], stream)
                data = call.gateway.logs.read(log, 0, size)
                column[row] = data if len(data) == size else None  # `logs` then says that it is cut
                budget -= size
    return columns
