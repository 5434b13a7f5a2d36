"""Times this node's arithmetic and its links to other nodes, when the census asks."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from runrig_agent.hardware.measuring import links, speed
from runrig_shared.events.agent import Measured
from runrig_shared.events.census import MeasureOrdered

LONGEST = 7.0  # The census waits a little longer than this many seconds.

log = logging.getLogger("runrig.agent")


async def measure(
    order: MeasureOrdered, own_address: Callable[[], str], publish: Callable[[Measured], None]
) -> None:
    def tell(**figures: Any) -> None:
        publish(Measured(node=order.node, ticket=order.ticket, **figures))

    try:
        async with asyncio.timeout(LONGEST):
            if order.what == "speed":
                tell(flops=await speed.measure())
            elif order.what == "listen":
                address = await asyncio.to_thread(own_address)
                with links.listen(address) as listener:
                    tell(address=address, port=listener.getsockname()[1])
                    await asyncio.to_thread(links.answer, listener, order.ticket.encode())
            else:
                peer = (order.address, order.port, order.ticket)
                latency, outward, inward = await asyncio.to_thread(links.measure, *peer)
                tell(latency=latency, outward=outward, inward=inward)
    except (OSError, ValueError, EOFError) as error:  # A timeout is an OSError.
        log.warning("could not measure (%s): %r", order.what, error)
        tell()
