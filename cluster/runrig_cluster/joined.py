"""`runrig agent`: an agent that joins a cluster by token, and runs in the foreground."""

import asyncio
import logging
import socket
from pathlib import Path
from typing import Any

from runrig_agent import membership
from runrig_agent.membership import Membership
from runrig_agent.service import Agent, Errand, Offer, claim
from runrig_cluster import daemon, serving
from runrig_shared import trust
from runrig_shared.bus.amqp import AmqpBus
from runrig_shared.errors import BadInput, Refusal
from runrig_shared.home import Home, Login
from runrig_shared.http import Unauthorised, Unreachable

log = logging.getLogger("runrig.agent")


def run_agent(
    token: str | None, name: str | None, work: Path | None, offer: dict[str, Any], **errand: Any
) -> None:
    # By host name, since machines often share their users' home folders.
    work = (work or Home().path / "agents" / socket.gethostname()).absolute()
    with claim(work):
        try:
            member = membership.join(work, token, name)
        except Unauthorised:
            raise BadInput("the cluster does not know this token: it may have expired") from None
        member.offer |= offer
        member.save(work)
        daemon.configure_logging()
        if serving.run(_serve(member, work, Errand(**errand))):
            Membership.erase(work)
            log.info("node %s was removed from the cluster, so its agent stops", member.name)


async def _serve(member: Membership, work: Path, errand: Errand) -> bool:
    async def renew() -> str | None:
        try:
            return await asyncio.to_thread(membership.renew, member, work)
        except Unauthorised:
            agent.dismiss()
        except (Unreachable, Refusal, OSError) as error:
            log.debug("the gateway cannot help either: %s", error)
        return None

    bus = AmqpBus(
        member.broker,
        member.cluster,
        node=member.node,
        renew=renew,
        tls=trust.for_broker(member.authority),
    )
    login, offer = Login(member.gateway, member.secret, member.authority), Offer(**member.offer)
    agent = Agent(member.node, member.name, work, offer, bus, lambda: login, errand=errand)
    serving.on_signals(lambda _: agent.stop())
    async with serving.showing_health(agent.runtime):
        await agent.run()
    if agent.departed:
        log.info("node %s is done with its work, so its agent stops", member.name)
    return agent.removed
