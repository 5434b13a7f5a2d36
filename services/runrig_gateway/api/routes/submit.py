"""Submitting jobs, batches, reservations and retries."""

import asyncio
import secrets
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

from pydantic import Field

from runrig_gateway.api import job_secrets, known_names
from runrig_gateway.api.file_access import claim_inputs
from runrig_gateway.api.routes import apps
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas import submission, views
from runrig_gateway.api.schemas.parameters import Authenticated, Body, JobId
from runrig_gateway.api.schemas.submission import (
    CommonOptions,
    Reservation,
    Retry,
    Submission,
    UploadId,
)
from runrig_gateway.context import Call
from runrig_gateway.files import cache_digests, projects
from runrig_gateway.http.errors import disk_errors
from runrig_shared import limits
from runrig_shared.answers.cluster import Empty
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.answers.jobs import Accepted, AcceptedBatch, Submitted
from runrig_shared.errors import Refused
from runrig_shared.events import gateway as asks
from runrig_shared.events.orchestrator import BatchAccepted, JobsAccepted
from runrig_shared.events.runtime import Done
from runrig_shared.events.values import Item
from runrig_shared.job import conflicts, grid, value_types
from runrig_shared.job.grant import Identity
from runrig_shared.job.request import JobRequest, check_size
from runrig_shared.job.spec import JobSpec

LONGEST_WAIT = 60.0

_ACCEPTING: dict[str, Any] = {
    "status_code": 201,
    "responses": {200: {"description": "The job that had this key already", "model": Accepted}},
}

router = new_router()


class Items(Body):
    first: int = Field(ge=1)
    items: list[Item] = Field(min_length=1)


class Batch(Body):
    env: dict[str, str] = Field(default_factory=dict, description="Beneath each job's own.")
    common: CommonOptions = Field(default=CommonOptions(), description="For jobs that lack them.")
    jobs: list[Submission] = Field(min_length=1, max_length=limits.MAX_BATCH)


@router.post("/jobs", **_ACCEPTING)
async def submit(body: Submission, call: Authenticated) -> Accepted:
    """Submit a job."""
    async with call.gateway.throttle.submitting(call.user.name):
        identity, job = await _checked(call, body, {})
        request = asks.SubmitJob(
            identity=identity, job_key=job.job_key, spec=job.spec, hold=job.hold
        )
        reply = await call.gateway.runtime.ask(request, JobsAccepted)
    call.gateway.job_watches.record_accepted(reply.jobs[0])
    return _accepted(reply)


@router.post("/batches", status_code=201)
async def submit_batch(body: Batch, call: Authenticated) -> AcceptedBatch:
    """Submit many jobs, all or none."""
    numbered = {f"job {number} of the batch": each for number, each in enumerate(body.jobs, 1)}
    async with call.gateway.throttle.submitting(call.user.name):
        request = await checked_batch(call, body.env, body.common.given(), numbered)
        reply = await call.gateway.runtime.ask(request, BatchAccepted, within=LONGEST_WAIT)
    taken = zip(reply.jobs, reply.created, strict=True)
    shown = [from_attributes(Submitted, job, created=created) for job, created in taken]
    return AcceptedBatch(shown, list(reply.notices))


@router.post("/reservations", **_ACCEPTING)
async def reserve(body: Reservation, call: Authenticated) -> Accepted:
    """Reserve whole nodes."""
    asked, ask = body.request(), call.gateway.runtime.ask
    identity = _identity(call, asked)
    if body.maintenance:
        call.must_be_admin("reserve nodes for maintenance")
    await known_names.check(call, asked.spec)
    request = asks.SubmitJob(identity=identity, job_key=key_or_new(asked.key), spec=asked.spec)
    return _accepted(await ask(request, JobsAccepted))


@router.put("/uploads/{upload}")
async def upload_items(upload: UploadId, body: Items, call: Authenticated) -> Empty:
    """Send part of a long list of items."""
    async with call.gateway.throttle.submitting(call.user.name):
        await _store_items(call, _upload_name(call, upload), body.items, body.first)
    return Empty()


@router.post("/jobs/{job}/retry", **_ACCEPTING)
async def retry(job: JobId, body: Retry, call: Authenticated) -> Accepted:
    """Rerun what did not succeed, as a new job."""
    needs = body.given()
    key = key_or_new(needs.pop("key", None))
    conflicts.check(conflicts.labels_of(needs))
    await job_secrets.renew(call, str(job), [job], needs.pop("secrets", {}))
    request = asks.RetryJob(
        caller=call.user.caller,
        job=job,
        job_key=key,
        only=tuple(body.only),
        dependents=body.dependents,
        **needs,
    )
    return _accepted(await call.gateway.runtime.ask(request, JobsAccepted, within=LONGEST_WAIT))


async def checked_batch(
    call: Call, env: dict[str, str], common: Mapping[str, Any], bodies: Mapping[str, Submission]
) -> asks.SubmitBatch:
    """Check submissions, each under the name that an error calls it by."""
    env = value_types.ENVIRONMENT(env)
    jobs, identities, env_bytes = [], set(), value_types.byte_length([*env, *env.values()])
    for name, each in bodies.items():
        try:
            identity, job = await _checked(call, each, common)
            check_size(job.spec, more_bytes=env_bytes)
        except Refused as error:
            raise Refused(error.code, f"{name}: {error}") from None
        identities.add(identity)
        jobs.append(job)
    if len(identities) > 1:
        raise Refused("invalid", "the jobs of a batch are all one user's")
    return asks.SubmitBatch(identity=identities.pop(), env=env, jobs=tuple(jobs))


def _identity(call: Call, asked: JobRequest) -> Identity:
    user, name, project = call.user, asked.user, asked.spec.policy.project
    if call.gateway.accounts.user(user.name).uid != user.uid:  # Its body may have come slowly.
        raise Refused("forbidden", f"the user {user.name} has been removed")
    if name is not None and name != user.name:
        call.must_be_admin("submit as another user")
        user = call.gateway.accounts.user(name)
        if user.disabled:
            raise Refused("forbidden", f"the user {name} is disabled")
    if project and project != user.name and call.gateway.accounts.has(project):
        raise Refused("invalid", f"{project} is a user, so it cannot be a project")
    as_root = user == call.user and user.owns_cluster and user.account == "root"
    return Identity(user=user.name, account=user.account, as_root=as_root, uid=user.uid)


async def _checked(
    call: Call, body: Submission, common: Mapping[str, Any]
) -> tuple[Identity, asks.NewJob]:
    """Check a submission against what the cluster has, and store its items."""
    upload = _upload_name(call, body.upload or secrets.token_hex(16))
    asked = body.request(upload, common)
    identity, spec = _identity(call, asked), asked.spec
    if inputs := spec.files.inputs:  # It comes first, so that any refusal lets go of the files.
        with disk_errors():
            spec = spec.replace(large_inputs=await claim_inputs(call, inputs))
            if spec.files.ship:
                read = partial(call.gateway.files.read, user=call.user)
                spec = await asyncio.to_thread(projects.with_environment, spec, read)
    for app in filter(None, (spec.resources.app, spec.replication.validator)):
        if not any(each.state == "current" for each in await apps.records_of(call, app)):
            raise Refused("conflict", f"every version of the app {app} is deprecated")
    await known_names.check(call, spec)
    if spec.files.cache:
        spec = await _with_digests(call, spec, asked.secrets)
    if asked.secrets:
        spec = spec.replace(secrets_id=await job_secrets.store(call, asked.secrets))
    if body.items:
        await _store_items(call, upload, body.items, 1)
    if asked.grid:
        await _store_grid(call, upload, asked.grid)
    return identity, asks.NewJob(job_key=key_or_new(asked.key), spec=spec, hold=asked.hold)


async def _with_digests(call: Call, spec: JobSpec, values: Mapping[str, str]) -> JobSpec:
    """Give the orchestrator what `--cache` compares and only the gateway can read."""
    app, read = spec.resources.app, partial(call.gateway.files.read, user=call.user)
    versions = [(r.version.id, r.state) for r in await apps.records_of(call, app)] if app else []
    with disk_errors():
        others = sorted(versions), call.gateway.secrets.digest(values) if values else ""
        spec, pages = await asyncio.to_thread(cache_digests.with_digests, spec, read, others)
    upload = f"digests {secrets.token_hex(16)}" if pages else ""
    for page in pages:
        await call.gateway.runtime.ask(asks.StoreItems(upload=upload, pages=(page,)), Done)
    return spec.replace(own_digests=upload)


def key_or_new(given: str | None) -> str:
    """Every job has a key, since the gateway itself may have to ask twice."""
    return given or secrets.token_hex(16)


def _upload_name(call: Call, upload: str) -> str:
    """A name can pass to a new user, but no uid can."""
    return f"{call.user.name} {call.user.uid}/{upload}"


async def _store_items(call: Call, upload: str, items: list[Item], first: int) -> None:
    call.gateway.low_disk.check()
    pages = tuple(submission.pages(items, first))
    await call.gateway.runtime.ask(asks.StoreItems(upload=upload, pages=pages), Done)


async def _store_grid(call: Call, upload: str, given: grid.Grid) -> None:
    """A short request can stand for millions of items, so they are made a few at a time."""
    rows, at_once = grid.rows(given), min(10_000, limits.MAX_BODY_BYTES // grid.longest_row(given))
    for first in range(1, grid.count(given) + 1, at_once):
        await _store_items(call, upload, [*map(tuple, islice(rows, at_once))], first)


def _accepted(reply: JobsAccepted) -> Accepted:
    first, *dependents = map(views.summary, reply.jobs)
    notices = list(reply.notices)
    return Accepted(**vars(first), created=reply.created, notices=notices, dependents=dependents)
