"""Hashes objects in the cluster's object store for the gateway, which then need not read them."""

import hashlib
import logging
from collections.abc import Callable

from runrig_agent.system.threads import Background, Halt, in_thread
from runrig_shared.events.agent import ObjectHashed
from runrig_shared.events.gateway import HashOrdered
from runrig_shared.net import signed_urls

KEEP_TICKET_FOR = 60.0  # An order may cross its answer, and must not begin the work again.

log = logging.getLogger("runrig.agent")


def obey(
    order: HashOrdered, background: Background, publish: Callable[[ObjectHashed], None]
) -> None:
    """The gateway repeats its order, and each answer shows that the node is still there."""

    def digest_of(halt: Halt) -> str | None:
        hasher = hashlib.sha256()
        try:
            for block in signed_urls.get(order.url):
                halt.check()
                hasher.update(block)
        except signed_urls.StoreUnreachable as error:
            log.warning("cannot check an upload for the gateway: %s", error)
            return None
        return hasher.hexdigest()

    async def answer() -> None:
        digest = await in_thread(digest_of, linger=True)
        publish(ObjectHashed(node=order.node, ticket=order.ticket, ended=True, digest=digest))

    background.start(answer(), order.ticket, KEEP_TICKET_FOR)
    if not background.tasks[order.ticket].done():
        publish(ObjectHashed(node=order.node, ticket=order.ticket))
