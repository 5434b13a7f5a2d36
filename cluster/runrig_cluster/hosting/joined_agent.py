"""`runrig agent`: an agent that joins a cluster by token, and runs in the foreground."""

import asyncio
import contextlib
import logging
import shutil
import socket
from pathlib import Path
from typing import Any, NamedTuple

from runrig_agent import membership
from runrig_agent.membership import Membership
from runrig_agent.service import Agent, ExitOptions, Offer, claim
from runrig_agent.volunteer import presence
from runrig_agent.volunteer.hours import Hours
from runrig_cluster.hosting import event_loop
from runrig_cluster.process import logs
from runrig_shared.bus import Bus
from runrig_shared.errors import BadInput, Refused
from runrig_shared.home import Home, Login
from runrig_shared.net import certificates
from runrig_shared.net.http import Unauthorised, Unreachable
from runrig_shared.net.tokens import JoinToken
from runrig_shared.service.runtime import Runtime

METRICS_EVERY = 5.0

log = logging.getLogger("runrig.agent")


class JoinOptions(NamedTuple):
    token: str | None
    name: str | None
    transport: str | None
    owner: str | None
    broker_address: str | None


def set_paused(work: Path | None, paused: bool) -> str:
    """Pause or resume an untrusted node, and return its name."""
    member = Membership.load(work := _work_folder(work))
    if member is None or not member.name:
        raise BadInput(f"no node has joined from {work}: give the agent's --work-dir")
    if not member.untrusted:
        raise BadInput(
            f"only an untrusted node can be paused: try `runrig node drain {member.name}`"
        )
    presence.set_paused(work, paused)
    return member.name


def run_agent(
    joining: JoinOptions,
    work: Path | None,
    offer: dict[str, Any],
    volunteered: dict[str, Any],
    metrics_file: Path | None,
    **exit_options: Any,
) -> None:
    """`volunteered` is the part of the offer that only an untrusted node has."""
    logs.configure()
    Hours(volunteered.get("hours", ()))  # Check these before the invitation is used up.
    is_disposable = False
    if joining.token and (settings := (token := JoinToken.parse(joining.token)).settings):
        if joining.name not in (None, settings["name"]):
            raise BadInput(f"this invitation is for a node named {settings['name']}: drop --name")
        joining, offer = joining._replace(name=settings["name"]), settings["offer"] | offer
        for name in ("idle_exit", "lifetime"):
            exit_options[name] = exit_options[name] or settings[name]
        is_disposable = work is None  # A provider may start several nodes on one machine.
        work = work or Home().path / "agents" / f"{token.cluster}-{joining.name}"
    with claim(work := _work_folder(work)):
        try:
            member = membership.join(work, *joining[:4])
        except Unauthorised:
            raise BadInput("the cluster does not know this token: it may have expired") from None
        if volunteered and not member.untrusted:
            member.save(work)
            raise BadInput(
                f"{member.name} has joined as a trusted node, and --disk, --hours, --buffer, "
                "--apps-only, --readable and --allow-unconfined are for untrusted ones: start it "
                "without them"
            )
        member.offer |= offer | volunteered
        if joining.broker_address is not None:
            member.broker_address = joining.broker_address
        if member.transport == "mqtt":
            from runrig_shared.bus import mqtt

            mqtt.check_url(member.broker_url)
        member.save(work)
        log.info("%s", _describe_node(member))
        agent = event_loop.run(_serve(member, work, ExitOptions(**exit_options), metrics_file))
        if agent.removed:
            Membership.erase(work)
            again = "Started with --join, it will be a new node"
            log.info(
                "node %s was removed from the cluster, so its agent stops. %s", member.name, again
            )
        if is_disposable and (agent.removed or agent.departed):
            shutil.rmtree(work, ignore_errors=True)


def _work_folder(work: Path | None) -> Path:
    """The default has the host's name in it, since machines often share users' home folders."""
    return (work or Home().path / "agents" / socket.gethostname()).absolute()


def _describe_node(member: Membership) -> str:
    kind = "an untrusted" if member.untrusted else "a trusted"
    words = f"{member.name} is {kind} node of {member.gateway}, by {member.transport.upper()}"
    if member.owner:
        words += f", owned by {member.owner}"
    if not member.approved:
        words += "; it gets work once the project has approved it"
    return words


async def _serve(
    member: Membership, work: Path, exit_options: ExitOptions, metrics_file: Path | None
) -> Agent:
    refusal = ""

    async def renew() -> str | None:
        nonlocal refusal
        try:
            return await asyncio.to_thread(membership.renew, member, work)
        except Unauthorised:
            agent.dismiss()
        except (Unreachable, Refused, OSError) as error:  # It may be shut out for a time.
            if str(error) != refusal:
                refusal = str(error)
                log.warning("the gateway gives it no login, and it will ask again: %s", refusal)
        return None

    bus: Bus
    url, tls = member.broker_url, certificates.for_broker(member.authority)
    if member.transport == "mqtt":  # An agent's memory is saved by loading only one library.
        from runrig_shared.bus.mqtt import MqttBus

        bus = MqttBus(url, member.node, tls, renew)
    else:
        from runrig_shared.bus.amqp import AmqpBus

        bus = AmqpBus(url, member.cluster, member.node, tls, renew)
    login, offer = Login(member.gateway, member.secret, member.authority), Offer(**member.offer)
    agent = Agent(
        member.node, member.name, work, offer, bus, lambda: login, exit_options=exit_options
    )
    upkeep = [_keep_metrics(metrics_file, agent.runtime)] if metrics_file else []
    await event_loop.run_until_stopped(agent, *upkeep)
    if agent.departed:
        log.info("node %s is done with its work, so its agent stops", member.name)
    return agent


async def _keep_metrics(path: Path, runtime: Runtime) -> None:
    """A joined agent listens on no port, so it keeps its metrics in a file."""
    from runrig_shared.service.prometheus import Source, render

    draft, logged = path.with_name(f".{path.name}.draft"), ""
    try:
        while True:
            try:
                draft.write_bytes(render([Source("agent", 1, runtime.samples())]))
                draft.chmod(0o644)
                draft.replace(path)
            except OSError as error:
                if str(error) != logged:
                    logged = str(error)
                    log.warning("cannot write the metrics: %s", error)
            await asyncio.sleep(METRICS_EVERY)
    finally:
        with contextlib.suppress(OSError):  # Old figures must not look fresh.
            path.unlink()  # noqa: ASYNC240
