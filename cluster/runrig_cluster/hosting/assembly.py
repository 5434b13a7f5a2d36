"""Makes each service from a cluster's settings. A process imports only the services it runs."""

import asyncio
import contextlib
import logging
import secrets
from pathlib import Path
from typing import Protocol

from runrig_cluster.settings import EMBEDDED, LOCAL, REMOVED, Settings
from runrig_shared import routing_keys
from runrig_shared.bus import Bus
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import EnrolNode
from runrig_shared.home import Home, read_login
from runrig_shared.net import tokens
from runrig_shared.service.core import Core
from runrig_shared.service.engine import Service
from runrig_shared.service.runtime import Runtime

log = logging.getLogger("runrig.cluster")


class Runnable(Protocol):
    async def run(self) -> None: ...

    def stop(self) -> None: ...


def make_bus(settings: Settings) -> Bus:
    if settings.broker == EMBEDDED:
        from runrig_shared.bus.memory import MemoryBus

        return MemoryBus()
    from runrig_shared.bus.amqp import AmqpBus

    return AmqpBus(settings.broker_url, settings.cluster, private=settings.broker == LOCAL)


def make(name: str, home: Home, settings: Settings, bus: Bus) -> Runnable:
    database = settings.store(home, name)
    match name.partition("-")[0]:
        case "orchestrator":
            from runrig_orchestrator import service as orchestrator

            return Runtime(orchestrator.service(database), bus)
        case "feeder":
            from runrig_feeder import service as feeder

            return Runtime(feeder.service(database, settings.config, settings.config_id), bus)
        case "census":
            from runrig_census import service as census

            return Runtime(census.service(database), bus)
        case "monitor":
            from runrig_monitor import service as monitor

            return Runtime(monitor.service(database), bus)
        case "scheduler":
            from runrig_scheduler import service as scheduler

            return Runtime(scheduler.service(secrets.token_hex(4)), bus)
        case "gateway":
            return _gateway(home, settings, bus, database)
    return OwnAgent(home, settings, bus)


def _gateway(home: Home, settings: Settings, bus: Bus, database: Path | str) -> Runnable:
    from runrig_gateway.auth.broker_logins import BrokerLogins
    from runrig_gateway.context import Options
    from runrig_gateway.files.s3.bucket import BucketSettings
    from runrig_gateway.service import GatewayService

    if (owner := read_login(home.owner_login)) is None:
        raise BadInput(f"{home.owner_login} is missing: `runrig up` makes it again")
    logins = None
    if settings.broker != EMBEDDED:
        stack = settings.stack
        logins = BrokerLogins(
            settings.nodes_broker_url,
            settings.broker_api_url,
            routing_keys.exchange(settings.cluster),
            nearby={"gateway": stack["inner_broker"]} if stack else {},
            mqtt=settings.nodes_mqtt_url,
            mqtt_nearby={"gateway": stack["inner_mqtt"]} if "inner_mqtt" in stack else {},
            private=settings.broker == LOCAL,
        )
    options = Options(
        cluster=settings.cluster,
        host=settings.host,
        port=settings.ports["gateway"],
        url=settings.url,
        owner=settings.owner,
        owner_token_hash=tokens.digest(owner.token),
        database=database,
        logs=home.output,
        broker=logins,
        tls=home.tls if settings.has_tls else None,
        standing_invite_hash=settings.stack.get("invite_hash"),
        bucket=BucketSettings.load(home.bucket),
    )
    return GatewayService(options, bus)


class OwnAgent:
    """The agent that comes with a cluster. It has the services' login, so it needs no token."""

    def __init__(self, home: Home, settings: Settings, bus: Bus) -> None:
        self._work, self._settings, self._bus = home.agent, settings, bus
        self._login = lambda: read_login(home.owner_login)
        self._current: Runnable | None = None
        self._stopped = False

    async def run(self) -> None:
        from runrig_agent.membership import Membership, default_name
        from runrig_agent.service import Agent, Offer, claim

        with claim(self._work):
            member = Membership.load(self._work) or Membership(self._settings.cluster)
            if not member.name:
                member.save(self._work)
                member.name = await self._enrol(member.node, default_name())
                member.save(self._work)
            if self._stopped:
                return
            offer = Offer(**self._settings.offer)
            agent = Agent(
                *(member.node, member.name, self._work, offer, self._bus, self._login),
                has_service_login=True,
                gateway_host=self._settings.public_host,
            )
            self._current = agent
            await agent.run()
            if agent.removed:
                log.warning("this machine's node was removed; `runrig up` makes a new one")
                Membership.erase(self._work)
                (self._work / REMOVED).touch()

    def stop(self) -> None:
        self._stopped = True
        if self._current:
            self._current.stop()

    async def _enrol(self, node: str, name: str) -> str:
        client = Runtime(Service("setup", f"setup-{node}", lambda now: Core()), self._bus)
        running = asyncio.create_task(client.run())
        request = EnrolNode(node=node, name=name, owner=self._settings.owner, exact=False)
        try:
            while not self._stopped:
                with contextlib.suppress(Refused):  # the census may be starting too
                    return (await client.ask(request, NodesListed, within=0.1)).nodes[0].name
            return ""
        finally:
            client.stop()
            await running
