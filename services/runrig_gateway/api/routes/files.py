"""Routes that upload and download files and checkpoints. Nodes may use them too."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

import msgpack
from fastapi import Depends, Path, Query, Request, Response
from pydantic import Field, TypeAdapter
from starlette.requests import ClientDisconnect

from runrig_gateway.api import result_files
from runrig_gateway.api.file_access import Access, UntrustedAccess
from runrig_gateway.api.routing import BYTES, gives, new_router, takes
from runrig_gateway.api.schemas.parameters import Body, JobId
from runrig_gateway.auth.accounts import User
from runrig_gateway.files import downloads
from runrig_gateway.files.checkpoints import Checkpoint
from runrig_gateway.http.errors import disk_errors
from runrig_gateway.throttle import Throttle
from runrig_shared import limits
from runrig_shared.answers.cluster import Empty
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.base import Count, Digest
from runrig_shared.net.http import MSGPACK

SILENCE = 30.0  # after which an upload makes way for its sender's next connection

Named = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]
SecretsId = Annotated[str, Path(alias="id", pattern=r"^[0-9a-f]{32}$")]
Bytes = Annotated[int, Query(ge=0, le=limits.MAX_FILE_BYTES)]
RunDigests = Annotated[list[Digest], Query(min_length=1, max_length=limits.RUN_FILES)]
Task = Annotated[int, Path(ge=0, le=limits.MAX_INDEX)]

_BUNDLE: TypeAdapter[list[tuple[str, bytes]]] = TypeAdapter(
    Annotated[list[tuple[Digest, bytes]], Field(max_length=limits.BUNDLE_FILES)]
)

router = new_router()


class Digests(Body):
    digests: list[Digest] = Field(max_length=limits.MAX_DIGESTS)


class NewCheckpoint(Body):
    manifest: Digest
    attempt: Count


@dataclass(frozen=True)
class Missing:
    """For each file that the gateway lacks, how many bytes of it have come."""

    missing: dict[str, int]


@dataclass(frozen=True)
class Stored:
    stored: bool


@dataclass(frozen=True)
class Uploaded(Stored):
    received: int


@dataclass(frozen=True)
class ResultFile:
    digest: str
    size: int


@dataclass(frozen=True)
class LatestCheckpoint:
    checkpoint: Checkpoint | None


@dataclass(frozen=True)
class SecretValues:
    secrets: dict[str, str]


async def _access(request: Request) -> Access:
    gateway, node = request.app.state.gateway, request.scope.get("runrig.node")
    if node and node.untrusted:
        return UntrustedAccess(gateway, node.node)
    return Access(gateway, request.scope["runrig.user"])


Allowed = Annotated[Access, Depends(_access)]


@router.post("/files/missing")
async def missing(body: Digests, access: Allowed, user: str | None = None) -> Missing:
    """Ask which files the gateway lacks."""
    gateway, uploader = access.gateway, await access.uploader(user)
    access.ask_about(body.digests, uploader)

    def look() -> dict[str, int]:
        lacking = (each for each in body.digests if gateway.files.claim(each, uploader) is None)
        return {each: gateway.uploads.received(each, uploader) for each in lacking}

    with disk_errors():
        return Missing(await asyncio.to_thread(look))


@router.post("/files", **takes(MSGPACK))
async def upload_bundle(request: Request, access: Allowed, user: str | None = None) -> Empty:
    """Upload small files together."""
    uploader = await access.uploader(user)
    data = b"".join([chunk async for chunk in _throttled_body(request, uploader)])
    try:
        files = _BUNDLE.validate_python(msgpack.unpackb(data, max_array_len=limits.BUNDLE_FILES))
    except ValueError:
        words = f"at most {limits.BUNDLE_FILES:,} pairs of a digest and its content"
        raise BadInput(f"a bundle is a msgpack list of {words}") from None
    with disk_errors():
        await access.add(files, uploader)
    return Empty()


@router.put("/files/run", **takes(BYTES))
async def upload_run(
    request: Request,
    access: Allowed,
    digests: RunDigests,
    sizes: Annotated[list[Annotated[int, Field(ge=0, le=limits.RUN_BYTES)]], Query()],
    user: str | None = None,
) -> Empty:
    """Upload whole files, one after another."""
    uploader = await access.uploader(user)
    if len(sizes) != len(digests):
        raise BadInput("give one size for each digest")
    with disk_errors():
        files = list(zip(digests, sizes, strict=True))
        await access.receive_files(files, _throttled_body(request, uploader), uploader)
    return Empty()


@router.get("/files/run", **gives(BYTES))
async def download_run(digests: RunDigests, access: Allowed) -> Response:
    """Download whole files, one after another."""
    with disk_errors():
        await access.must_read(digests)
        store, user = access.gateway.files, access.user
        return await asyncio.to_thread(downloads.of_files, store, digests, user)


@router.put("/files/{digest}", **takes(BYTES))
async def upload(
    digest: Named,
    request: Request,
    access: Allowed,
    size: Bytes,
    offset: Bytes = 0,
    user: str | None = None,
) -> Uploaded:
    """Upload a file, or part of it."""
    uploader = await access.uploader(user)
    if offset > size:
        raise BadInput("the offset is past the file's size")
    with disk_errors():
        body = _throttled_body(request, uploader)
        received = await access.receive(digest, size, offset, body, uploader)
    return Uploaded(stored=received is None, received=size if received is None else received)


@router.post("/files/read", **gives(MSGPACK))
async def download_bundle(body: Digests, access: Allowed) -> Response:
    """Download small files together."""
    digests = body.digests[: limits.BUNDLE_FILES]

    def read() -> bytes:
        return msgpack.packb({"files": access.gateway.files.read_bundle(digests, access.user)})

    with disk_errors():
        await access.must_read(digests)
        return Response(await asyncio.to_thread(read), media_type=MSGPACK)


@router.post("/files/results/{job}/{task}")
async def result_as_file(job: JobId, task: Task, access: Allowed, user: str) -> ResultFile:
    """Make a file of a call's value, for a node that runs a call that takes it."""
    access.must_be_node("make a file of a result")
    with disk_errors():
        owner = await access.uploader(user)
        return ResultFile(*await result_files.make(access.gateway, owner, job, task))


@router.get("/files/{digest}", **gives(BYTES))
async def download(
    digest: Named, access: Allowed, offset: Bytes = 0, check: bool = False
) -> Response:
    """Download a file."""
    with disk_errors():
        await access.must_read([digest])
        store, user = access.gateway.files, access.user
        return await asyncio.to_thread(downloads.of_files, store, [digest], user, offset, check)


@router.put("/checkpoints/{job}/{task}")
async def put_checkpoint(job: JobId, task: Task, body: NewCheckpoint, access: Allowed) -> Stored:
    """Record a task's checkpoint."""
    access.must_be_node("store a checkpoint")
    put = access.gateway.checkpoints.put
    with disk_errors():
        return Stored(await asyncio.to_thread(put, job, task, body.manifest, body.attempt))


@router.get("/checkpoints/{job}/{task}")
async def get_checkpoint(job: JobId, task: Task, access: Allowed) -> LatestCheckpoint:
    """Find a task's checkpoint."""
    access.must_be_node("read a checkpoint")
    with disk_errors():
        return LatestCheckpoint(await asyncio.to_thread(access.gateway.checkpoints.get, job, task))


@router.get("/secrets/{id}")
async def get_secrets(ident: SecretsId, access: Allowed) -> SecretValues:
    """Get a job's secrets, for its tasks."""
    if access.user and not access.user.owns_cluster:  # The cluster's own agent has that token.
        raise Refused("forbidden", "only a node may read a secret")
    access.must_be_node("read a secret")
    with disk_errors():
        return SecretValues(await asyncio.to_thread(access.gateway.secrets.get, ident))


def _throttled_body(request: Request, uploader: User) -> AsyncIterator[bytes]:
    throttle: Throttle = request.app.state.gateway.throttle
    return throttle.receiving(uploader.name, streamed_body(request))


async def streamed_body(request: Request) -> AsyncIterator[bytes]:
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout(SILENCE):
                chunk = await anext(chunks, None)
        except (TimeoutError, ClientDisconnect):
            raise Refused("unavailable", "the upload stopped part-way") from None
        if chunk is None:
            return
        yield chunk
