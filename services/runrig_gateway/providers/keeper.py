"""Surveys the cluster for the provisioner, stores what it decides, and then carries that out."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from runrig_gateway.auth.enrolment import Enrolment, Invite
from runrig_gateway.providers import commands
from runrig_gateway.providers.provisioner import ProvidedNode, Provisioner, Start, State, Survey
from runrig_gateway.providers.runs import Runs
from runrig_gateway.store import GatewayStore
from runrig_shared.config import Config, parse_config
from runrig_shared.config.providers import Provider
from runrig_shared.errors import Refused, StoreError
from runrig_shared.events.census import NodesListed
from runrig_shared.events.feeder import ConfigShown
from runrig_shared.events.gateway import ListNodes, ShowConfig, ShowUnmet
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import UnmetShown
from runrig_shared.net import tokens
from runrig_shared.service.runtime import Runtime
from runrig_shared.units import MILLI

SURVEY_EVERY = 1.0
COMMAND_TIMEOUT = 300.0  # for one that lists or stops
QUEUED_FOR = 90 * 86400.0  # An invitation lasts while its job may wait in Slurm's queue.

_STATE = TypeAdapter(State)

log = logging.getLogger("runrig.gateway")


class Cluster(NamedTuple):
    """What the keeper needs of the rest of the gateway."""

    owner: str
    token: tokens.JoinToken  # It lacks a secret.
    refusal: Callable[[], str | None]  # Why no node could join.
    remove_node: Callable[[str], Awaitable[object]]


class Keeper:
    def __init__(
        self,
        cluster: Cluster,
        runtime: Runtime,
        store: GatewayStore,
        enrolment: Enrolment,
        folder: Path,
    ) -> None:
        self._cluster, self._runtime, self._store = cluster, runtime, store
        self._enrolment, self._runs = enrolment, Runs(folder)
        self.config: Config = parse_config("")
        self.provisioner, self.problem = Provisioner(State()), ""
        self._stored: object = None
        self._reconfigured, self._changes, self._changes_read = asyncio.Event(), 1, 0
        self._stops: dict[str, float] = {}  # When each stop began, by node.
        self._listings: dict[str, tuple[float, bool]] = {}  # When it began, and if it has ended.

    def reconfigured(self) -> None:
        self._changes += 1
        self._reconfigured.set()

    def forget(self, name: str) -> None:
        """An administrator says that the node costs nothing now."""
        if (node := self.provisioner.state.nodes.get(name)) is None or node.phase != "stopping":
            raise Refused("not-found", f"no provider is trying to stop a node {name}")
        self._stopped(name, None)
        self._save()

    async def run(self) -> None:
        is_loaded = False
        while True:
            try:
                if not is_loaded:
                    self._load()
                    is_loaded = True
                if not (self.config.providers or self.provisioner.state.nodes):
                    await self._reconfigured.wait()
                await self._step()
                if self._changes == self._changes_read:
                    self._reconfigured.clear()
                self.problem = ""
            except (Refused, StoreError, OSError) as error:
                if self.problem != str(error):
                    log.warning("the providers wait: %s", error)
                self.problem = str(error)
                is_loaded &= not isinstance(error, StoreError)
            except Exception:  # Nodes cost money while nothing looks after them.
                log.exception("the providers start again from their stored state")
                is_loaded = False
            await asyncio.sleep(SURVEY_EVERY)

    def _load(self) -> None:
        with self._store.transaction():
            self._stored = self._store.fact("providers", _STATE.dump_python(State()))
        self.provisioner, self._stops = Provisioner(_STATE.validate_python(self._stored)), {}

    def _save(self) -> None:
        if (state := _STATE.dump_python(self.provisioner.state)) != self._stored:
            with self._store.transaction():
                self._store.set_fact("providers", state)
            self._stored = state

    async def current_config(self) -> Config:
        if (changes := self._changes) != self._changes_read:
            shown = await self._runtime.ask(ShowConfig(), ConfigShown)
            self.config, self._changes_read = parse_config(shown.text), changes
        return self.config

    async def _step(self) -> None:
        ask, provisioner = self._runtime.ask, self.provisioner
        await self.current_config()
        known = {
            *self.config.providers,
            *(n.provider.name for n in provisioner.state.nodes.values()),
        }
        if not known:
            return
        if refusal := self._cluster.refusal():
            raise Refused("conflict", refusal)
        nodes: dict[str, NodeInfo] = {}
        for name in sorted(known):
            listed = await ask(ListNodes(search=f"{name}-", left=True), NodesListed)
            nodes |= {info.name: info for info in listed.nodes}
        unmet = await ask(ShowUnmet(nodes=tuple(info.id for info in nodes.values())), UnmetShown)
        self._collect()
        # Another machine may have taken such a name, and it is not a provider's to stop.
        for node in provisioner.state.nodes.values():
            if (info := nodes.get(node.name)) and not self._is_invited(info, node):
                nodes[node.name] = NodeInfo(id="other", name=node.name, connected=False)
        actions = provisioner.survey(
            Survey(self.config, self._cluster.owner, nodes, unmet, time.time())
        )
        self._save()
        for action in actions:
            if isinstance(action, Start):
                self._start(action.node)
            else:
                await self._stop(action.node, nodes.get(action.node.name))

    def _is_invited(self, info: NodeInfo, node: ProvidedNode) -> bool:
        login = self._enrolment.login_of(info.id)
        return login is None or login.invite == node.invitation

    def _collect(self) -> None:
        """Take in the commands that have ended, and ask Slurm for its jobs when that is due."""
        provisioner, now = self.provisioner, time.time()
        for node in provisioner.state.nodes.values():
            if node.handle is None and (ended := self._runs.result(f"start-{node.name}")):
                provisioner.started(node.name, ended.last_line, ended.error, now)
        for name, began in list(self._stops.items()):
            if ended := self._runs.result(f"stop-{name}"):
                self._stopped(name, ended.error)
            elif now - began > COMMAND_TIMEOUT:
                self._stopped(name, "its stop did not end")
        waiting = (
            n for n in provisioner.state.nodes.values() if n.phase not in ("starting", "stopping")
        )
        for provider in {n.provider.name: self._current(n) for n in waiting}.values():
            if provider.kind == "slurm":
                self._list(provider, now)

    def _list(self, provider: Provider, now: float) -> None:
        run, (began, has_ended) = (
            f"list-{provider.name}",
            self._listings.get(provider.name, (0, True)),
        )
        if not has_ended and (ended := self._runs.result(run)):
            self._listings[provider.name] = began, True
            self._runs.end(run)
            if ended.error is None:
                running = commands.read_list(ended.output, self._cluster.token.cluster)
                # A job that was submitted as it was asked for may not be in the answer.
                self.provisioner.listed(provider.name, running, began - 2 * SURVEY_EVERY, now)
            else:
                log.warning("the jobs of %s cannot be listed: %s", provider.name, ended.error)
        elif now - began > (provider.poll if has_ended else COMMAND_TIMEOUT):
            self._listings[provider.name] = now, False
            self._runs.begin(run, commands.to_list(provider), {})

    def _current(self, node: ProvidedNode) -> Provider:
        """An administrator may have mended its commands since."""
        now = self.config.providers.get(node.provider.name)
        return now if now and now.kind == node.provider.kind else node.provider

    def _start(self, node: ProvidedNode) -> None:
        provider, secret, now = node.provider, tokens.new_secret(), time.time()
        lasts = QUEUED_FOR if provider.kind == "slurm" else 2 * provider.join_timeout
        invite = Invite(
            tokens.digest(secret), provider.owner or self._cluster.owner, 1, now + lasts
        )
        self._enrolment.add_invite(invite, now)
        node.invitation = invite.id
        self._save()
        token = str(self._cluster.token._replace(secret=secret, settings=_settings(node)))
        command = commands.to_start(node, self._cluster.token.cluster, token)
        env = {"RUNRIG_JOIN": token, "RUNRIG_NODE_NAME": node.name}
        log.info("starting node %s", node.name)
        try:
            self._runs.begin(f"start-{node.name}", command, {} if command.stdin else env)
        except OSError as error:
            self.provisioner.started(node.name, "", str(error), now)

    async def _stop(self, node: ProvidedNode, info: NodeInfo | None) -> None:
        name, start = node.name, f"start-{node.name}"
        try:
            with contextlib.suppress(Refused):  # It may have been used.
                self._enrolment.revoke(node.invitation, time.time())
            if info and info.id != "other":
                await self._cluster.remove_node(info.id)
            if node.handle is None:  # Its start has not ended.
                node.handle = self._runs.printed(start).last_line or name
            self._save()
            self._runs.end(start)
            current = replace(node, provider=self._current(node))
            if command := commands.to_stop(current, self._cluster.token.cluster):
                log.info("stopping node %s", name)
                self._runs.begin(f"stop-{name}", command, {"RUNRIG_NODE_NAME": name})
                self._stops[name] = time.time()
            else:
                self._stopped(name, None)
        except (Refused, OSError) as error:
            self._stopped(name, str(error))

    def _stopped(self, name: str, error: str | None) -> None:
        if error is not None:
            log.warning("node %s could not be stopped: %s", name, error)
        self._stops.pop(name, None)
        self._runs.end(f"stop-{name}")
        self.provisioner.stopped(name, error, time.time())


def _settings(node: ProvidedNode) -> tokens.NodeSettings:
    provider = node.provider
    offer = {
        "millicpus": provider.cpus * MILLI,
        "memory": provider.memory,
        "labels": dict(provider.labels),
        "resources": dict(provider.resources),
        "shared_paths": list(provider.shared_paths),
        "shared_account": provider.shared_account,
    }
    given = {name: value for name, value in offer.items() if value}
    return {
        "name": node.name,
        "offer": given,
        "idle_exit": provider.idle_exit,
        "lifetime": provider.time,
    }
