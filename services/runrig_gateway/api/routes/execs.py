"""WebSocket routes that run a command or a terminal beside a running task."""

import asyncio
import json
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field, StrictInt, ValidationError

from runrig_gateway.api import privacy
from runrig_gateway.api.schemas.parameters import Body, JobId
from runrig_gateway.context import Gateway
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.gateway import FindTask
from runrig_shared.events.views import TaskFound
from runrig_shared.net import exec_protocol

TO_ASK = 10.0

router = APIRouter()


class Terminal(Body):
    type: str = Field(default="xterm", pattern=r"^[\w.+-]{1,100}$")
    rows: int = Field(default=24, ge=0, lt=1 << 16)
    columns: int = Field(default=80, ge=0, lt=1 << 16)


class Exec(Body):
    command: list[str] = Field(default_factory=list)  # none: attach to a job that has `pty`
    task: StrictInt | None = Field(default=None, ge=0, lt=1 << 62)
    rank: StrictInt = Field(default=0, ge=0, lt=1 << 62)
    terminal: Terminal | None = None


@router.websocket("/jobs/{job}/exec")
async def execute(link: WebSocket, job: JobId) -> None:
    gateway: Gateway = link.app.state.gateway
    with suppress(WebSocketDisconnect, RuntimeError):
        await link.accept()
        try:
            request = await _request(link)
            found = await gateway.runtime.ask(FindTask(job=job, task=request.task), TaskFound)
            _check_rights(link, job, found)
            if request.rank >= len(found.ranks):
                raise BadInput(f"job {job} has no rank {request.rank}: it has {len(found.ranks)}")
            where, message = found.ranks[request.rank], _as_json(request)
            await gateway.exec_relay.connect(link, found.user, where, found.task, message)
        except Refused as refusal:
            await link.send_text(exec_protocol.error(refusal.code, str(refusal)))
        await link.close()


@router.websocket("/execs/{ticket}")
async def answer(link: WebSocket, ticket: str) -> None:
    gateway: Gateway = link.app.state.gateway
    user, node = link.scope.get("runrig.user"), link.scope.get("runrig.node")
    with suppress(WebSocketDisconnect, RuntimeError):
        if node or (user and user.owns_cluster):
            await gateway.exec_relay.answer(link, ticket, node and node.node)
        await link.close()


async def _request(link: WebSocket) -> Exec:
    try:
        request = Exec.model_validate(await asyncio.wait_for(link.receive_json(), TO_ASK))
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (TimeoutError, ValueError, KeyError, TypeError, RecursionError):
        raise BadInput("the first message must be JSON, and say what to run") from None
    if not (request.command or request.terminal):
        raise BadInput("the command is missing")
    if any("\0" in word for word in request.command):
        raise BadInput("the command holds a NUL")
    return request


def _as_json(request: Exec) -> str:
    return json.dumps(request.model_dump())  # pydantic's own would refuse what is not UTF-8


def _check_rights(link: WebSocket, job: int, found: TaskFound) -> None:
    """Allow the job's owner, an administrator, or a node that runs one of its ranks."""
    if user := link.scope.get("runrig.user"):
        if not privacy.may_read(user, found.user):
            raise Refused(
                "forbidden", f"job {job} is {found.user}'s, so you may not run in its room"
            )
    elif link.scope["runrig.node"].node not in {each.node for each in found.ranks}:
        raise Refused("forbidden", f"this node has no rank of job {job}")
