"""Routes for the large values of an `Executor`'s calls, which are their tasks' stdout."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from runrig_gateway.api.file_access import Access
from runrig_gateway.api.output_reader import lost
from runrig_gateway.api.routes.files import Allowed, Bytes, streamed_body
from runrig_gateway.api.routing import BYTES, gives, new_router, takes
from runrig_gateway.api.schemas.parameters import Body, JobId
from runrig_gateway.core import Log
from runrig_gateway.files import disk
from runrig_gateway.files.disk import make_folders
from runrig_gateway.files.downloads import BLOCK, Blocks
from runrig_gateway.http.errors import disk_errors
from runrig_shared import limits
from runrig_shared.answers.cluster import Empty
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.base import Count, Word
from runrig_shared.events.gateway import FindValues
from runrig_shared.events.views import StoredValue, ValuesFound
from runrig_shared.net import values

Numbers = Annotated[list[Count], Query(max_length=limits.RUN_FILES)]
Sizes = Annotated[list[Annotated[int, Field(ge=0, le=limits.MAX_OUTPUT)]], Query()]

router = new_router()


class Calls(Body):
    tasks: list[tuple[Count, Count]] = Field(max_length=limits.MAX_VALUES)


@dataclass(frozen=True)
class Value:
    name: str
    size: int


@dataclass(frozen=True)
class Values:
    values: list[Value | None]


@router.post("/files/values/find")
async def find_values(body: Calls, access: Allowed, user: str | None = None) -> Values:
    """Name the values of calls, so that a node can tell which it has."""
    return Values(
        [
            Value(values.name(each.job, each.task, each.attempt, each.started), each.size)
            if each
            else None
            for each in await _find(body, access, user)
        ]
    )


@router.post("/files/values/read", **gives(BYTES))
async def read_values(
    body: Calls, access: Allowed, offset: Bytes = 0, user: str | None = None
) -> Response:
    """Download the values of calls, one after another."""
    logs, found = access.gateway.logs, list[StoredValue]()
    for (job, task), value in zip(body.tasks, await _find(body, access, user), strict=True):
        if value is None:
            raise Refused("not-found", f"task {task} of job {job} has no value")
        if value.size > limits.INLINE_OUTPUT and logs.size(_log(value)) < value.size:
            raise lost(job, task, "stdout", value.size)
        found.append(value)
    if offset > (found[0].size if found else 0):
        raise BadInput("the offset is past the first value's size")

    def blocks() -> Generator[bytes, None, None]:
        for place, value in enumerate(found):
            yield values.SIZE.pack(value.size)
            for start in range(0 if place else offset, value.size, BLOCK):
                if value.size <= limits.INLINE_OUTPUT:
                    yield value.inline[start:]
                    continue
                size = min(BLOCK, value.size - start)
                if len(block := logs.read(_log(value), start, size)) < size:
                    return  # It has just been deleted, and the reader sees that it is cut short.
                yield block

    return Blocks(sum(values.SIZE.size + each.size for each in found) - offset, blocks())


@router.put("/files/values/{job}", **takes(BYTES))
async def store_values(
    job: JobId,
    request: Request,
    access: Allowed,
    node: Word,
    tasks: Numbers,
    attempts: Numbers,
    sizes: Sizes,
) -> Empty:
    """Store the values that a node's calls have returned, one after another."""
    access.must_be_node("store a value")
    if not (access.user.owns_cluster if access.user else request.scope["runrig.node"].node == node):
        raise Refused("forbidden", "only a node may store a value, and only its own")
    if not len(tasks) == len(attempts) == len(sizes):
        raise BadInput("give one attempt and one size for each task")
    gateway = access.gateway
    names = [Log(job, *each, node, "stdout") for each in zip(tasks, attempts, strict=True)]

    def take(drafts: list[Path]) -> None:
        disk.flush_each(drafts)
        folders = set()
        for draft, name in zip(drafts, names, strict=True):
            if path := gateway.logs.path(name):
                make_folders(folder := Path(path).parent)
                draft.replace(path)
                folders.add(folder)
            else:  # It has come over the bus already.
                draft.unlink()
        disk.flush_each(folders)

    with disk_errors():
        await gateway.quota.check_log(job, sum(sizes))
        await gateway.uploads.receive_drafts(sizes, streamed_body(request), take)
    return Empty()


async def _find(body: Calls, access: Access, user: str | None) -> tuple[StoredValue | None, ...]:
    """A worker may ask its node for any task's value, so its user's rights are checked."""
    if access.user is None:
        access.must_be_node("read a value")
    request = FindValues(caller=(await access.uploader(user)).caller, tasks=tuple(body.tasks))
    return (await access.gateway.runtime.ask(request, ValuesFound)).values


def _log(value: StoredValue) -> Log:
    return Log(value.job, value.task, value.attempt, value.node_id, "stdout")
