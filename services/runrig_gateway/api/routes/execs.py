"""WebSocket routes that reach a running task: for a command, a terminal or one of its ports."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import Field, StrictInt, ValidationError

from runrig_gateway.api import privacy
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Body, JobId
from runrig_gateway.context import Gateway
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.gateway import FindTask, ListJobs
from runrig_shared.events.views import JobsListed, TaskFound
from runrig_shared.net import exec_protocol

TO_ASK = 10.0

router = new_router()


class Terminal(Body):
    type: str = Field(default="xterm", pattern=r"^[\w.+-]{1,100}$")
    rows: int = Field(default=24, ge=0, lt=1 << 16)
    columns: int = Field(default=80, ge=0, lt=1 << 16)


class InTask(Body):
    task: StrictInt | None = Field(default=None, ge=0, lt=1 << 62)
    rank: StrictInt = Field(default=0, ge=0, lt=1 << 62)


class Exec(InTask):
    command: list[str] = Field(default_factory=list)  # none: attach to a job that has `pty`
    terminal: Terminal | None = None


class Forward(InTask):
    port: StrictInt = Field(ge=1, lt=1 << 16)
    probe: bool = False  # only ask whether the task listens on it


R = TypeVar("R", bound=InTask)


@router.websocket("/jobs/{job}/exec")
async def execute(link: WebSocket, job: JobId) -> None:
    async with _serving(link) as gateway:
        request = await _request(link, Exec)
        if not (request.command or request.terminal):
            raise BadInput("the command is missing")
        if any("\0" in word for word in request.command):
            raise BadInput("the command holds a NUL")
        found = await gateway.runtime.ask(FindTask(job=job, task=request.task), TaskFound)
        _check_rights(link, job, found)
        await _relay(link, job, found, request)


@router.websocket("/jobs/{job}/forward")
async def forward(link: WebSocket, job: JobId) -> None:
    """A server such as Jupyter acts as its owner, so not even an administrator is let in."""
    async with _serving(link) as gateway:
        request, user = await _request(link, Forward), link.scope.get("runrig.user")
        if not (jobs := (await gateway.runtime.ask(ListJobs(ids=(job,)), JobsListed)).jobs):
            raise Refused("not-found", f"there is no job {job}")
        if not user or user.name != jobs[0].user:
            raise Refused(
                "forbidden", f"job {job} is {jobs[0].user}'s, and nobody else may reach it"
            )
        found = await gateway.runtime.ask(FindTask(job=job, task=request.task), TaskFound)
        await _relay(link, job, found, request)


@router.websocket("/execs/{ticket}")
async def answer(link: WebSocket, ticket: str) -> None:
    gateway: Gateway = link.app.state.gateway
    user, node = link.scope.get("runrig.user"), link.scope.get("runrig.node")
    with suppress(WebSocketDisconnect, RuntimeError):
        if node or (user and user.owns_cluster):
            await gateway.exec_relay.answer(link, ticket, node and node.node)
        await link.close()


@asynccontextmanager
async def _serving(link: WebSocket) -> AsyncIterator[Gateway]:
    """Send a refusal as the last message."""
    await link.accept()
    with suppress(WebSocketDisconnect, RuntimeError):
        try:
            yield link.app.state.gateway
        except Refused as refusal:
            await link.send_text(exec_protocol.error(refusal.code, str(refusal)))
        await link.close()


async def _request(link: WebSocket, kind: type[R]) -> R:
    try:
        return kind.model_validate(await asyncio.wait_for(link.receive_json(), TO_ASK))
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (TimeoutError, ValueError, KeyError, TypeError, RecursionError):
        raise BadInput("the first message must be JSON, and say what to do") from None


async def _relay(link: WebSocket, job: int, found: TaskFound, request: InTask) -> None:
    if request.rank >= len(found.ranks):
        raise BadInput(f"job {job} has no rank {request.rank}: it has {len(found.ranks)}")
    gateway: Gateway = link.app.state.gateway
    message = json.dumps(request.model_dump())  # pydantic's own would refuse what is not UTF-8
    await gateway.exec_relay.connect(
        link, found.user, found.ranks[request.rank], found.task, message
    )


def _check_rights(link: WebSocket, job: int, found: TaskFound) -> None:
    """Allow the job's owner, an administrator, or a node that runs one of its ranks."""
    if user := link.scope.get("runrig.user"):
        if not privacy.may_read(user, found.user):
            raise Refused(
                "forbidden", f"job {job} is {found.user}'s, so you may not run in its room"
            )
    elif link.scope["runrig.node"].node not in {each.node for each in found.ranks}:
        raise Refused("forbidden", f"this node has no rank of job {job}")
