"""Reaches a running task through a WebSocket that its node opens, since nodes accept none."""

import asyncio
import json
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

from fastapi import WebSocket, WebSocketDisconnect

from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ExecOrdered
from runrig_shared.events.views import RankLocation
from runrig_shared.service.runtime import Runtime, now

TO_ANSWER = 10.0
ORDER_AGAIN = 1.0
MOST_OF_A_USER = 256


class _Session(NamedTuple):
    node: str
    answered: asyncio.Future[WebSocket]
    over: asyncio.Event


class ExecRelay:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._unanswered: dict[str, _Session] = {}  # by ticket
        self._open = Counter[str]()

    @asynccontextmanager
    async def _call_node(
        self, user: str, where: RankLocation, request: str
    ) -> AsyncIterator[WebSocket]:
        """Order the node to connect, and send it the request."""
        order = ExecOrdered(
            node=where.node,
            ticket=secrets.token_hex(16),
            allocation=where.allocation,
            task=where.task,
        )
        with self._new_session(order, user) as session:
            deadline = time.monotonic() + TO_ANSWER
            while not session.answered.done():
                if time.monotonic() >= deadline:
                    raise Refused("unavailable", f"the agent of {where.name} is not answering")
                self._runtime.publish(self._runtime.engine.to_message(order, now()))
                await asyncio.wait([session.answered], timeout=ORDER_AGAIN)
            node = session.answered.result()
            await node.send_text(request)
            yield node

    async def connect(
        self, caller: WebSocket, user: str, where: RankLocation, task: int, request: str
    ) -> None:
        """Relay messages between the caller and the node, until either hangs up."""
        async with self._call_node(user, where, request) as node:
            await caller.send_text(json.dumps({"connected": True, "task": task}))
            copies = [
                asyncio.create_task(_copy(*ends)) for ends in ((caller, node), (node, caller))
            ]
            try:
                done, _ = await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
                if copies[0] in done and copies[0].result():  # The node may have sent more.
                    await copies[1]
            finally:
                for copy in copies:
                    copy.cancel()

    async def ask(self, user: str, where: RankLocation, request: str) -> dict[str, Any]:
        """Wait for the node's one reply, however long it takes, and raise it if it is an error."""
        try:
            async with self._call_node(user, where, request) as node:
                reply: dict[str, Any] = await node.receive_json()
        except WebSocketDisconnect:
            raise Refused("unavailable", f"the agent of {where.name} hung up") from None
        if error := reply.get("error"):
            raise Refused(error["code"], error["message"])
        return reply

    async def answer(self, link: WebSocket, ticket: str, node: str | None) -> None:
        """Take a node's connection. `node` is None for the cluster's own agent."""
        if (session := self._unanswered.get(ticket)) and node in (None, session.node):
            del self._unanswered[ticket]
            await link.accept()
            session.answered.set_result(link)
            await session.over.wait()

    @contextmanager
    def _new_session(self, order: ExecOrdered, user: str) -> Iterator[_Session]:
        if self._open[user] >= MOST_OF_A_USER:
            raise Refused(
                "unavailable", f"{user} has {MOST_OF_A_USER} connections to tasks already"
            )
        session = _Session(order.node, asyncio.get_running_loop().create_future(), asyncio.Event())
        self._unanswered[order.ticket] = session
        self._open[user] += 1
        try:
            yield session
        finally:
            self._unanswered.pop(order.ticket, None)
            self._open -= Counter([user])
            session.over.set()


async def _copy(source: WebSocket, sink: WebSocket) -> bool:
    """Copy messages until an end hangs up, and say whether that was the sink."""
    with suppress(WebSocketDisconnect, RuntimeError):  # A closed socket raises the latter.
        while (message := await source.receive())["type"] == "websocket.receive":
            await sink.send({**message, "type": "websocket.send"})
        return False
    return True
