"""Has a trusted node hash an object, so that its bytes need not pass through the gateway."""

import asyncio
import contextlib
import random
import secrets

from runrig_shared.errors import Refused
from runrig_shared.events.agent import ObjectHashed
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import HashOrdered, ListNodes
from runrig_shared.service.runtime import Runtime, now

ORDER_AGAIN = 1.0
MOST_UNANSWERED = 5
MOST_NODES = 2


class NodeHashing:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._answers: dict[tuple[str, str], asyncio.Queue[ObjectHashed]] = {}

    async def digest_at(self, url: str) -> str | None:
        """Give None if no node can say."""
        try:
            nodes = (await self._runtime.ask(ListNodes(), NodesListed)).nodes
        except Refused:
            return None
        able = [n.id for n in nodes if n.state == "up" and n.connected and not n.volunteer]
        for node in random.sample(able, min(MOST_NODES, len(able))):
            if digest := await self._ask(node, url):
                return digest
        return None

    def take(self, answer: ObjectHashed) -> None:
        if answers := self._answers.get((answer.node, answer.ticket)):
            answers.put_nowait(answer)

    async def _ask(self, node: str, url: str) -> str | None:
        order, unanswered = HashOrdered(node=node, ticket=secrets.token_hex(16), url=url), 0
        answers = self._answers[node, order.ticket] = asyncio.Queue()
        try:
            while (unanswered := unanswered + 1) <= MOST_UNANSWERED:
                self._runtime.publish(self._runtime.engine.to_message(order, now()))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(ORDER_AGAIN):
                        while not (answer := await answers.get()).ended:
                            unanswered = 0
                        return answer.digest
            return None
        finally:
            del self._answers[node, order.ticket]
