"""The census's core."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

from runrig_census.liveness import Liveness
from runrig_census.node import NodeRecord
from runrig_census.paces import Paces
from runrig_shared import keys
from runrig_shared.config import parse_config
from runrig_shared.core import Change, Core, Effects, Local, Now, Steps
from runrig_shared.errors import Refusal
from runrig_shared.events.agent import NodeHeartbeat
from runrig_shared.events.base import Event, StreamEvent
from runrig_shared.events.census import NodeDismissed, NodesChanged, NodesListed, NodeWelcomed
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import ControlNode, EnrolNode, ListNodes
from runrig_shared.events.orchestrator import NodeFaulted, RunsMeasured
from runrig_shared.events.runtime import Heartbeat
from runrig_shared.events.values import NodeInfo
from runrig_shared.units import format_time

LONGEST_INTERVAL = 10.0
QUARANTINE = 3600.0
KEEP_REMOVED = 30 * 86400.0  # so that an orchestrator that was away still learns of it

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_BINDINGS = frozenset({keys.CONFIG, keys.heartbeat("census"), keys.from_node("*", "census")})


@dataclass
class NodeSaved(Change):
    node: NodeRecord


@dataclass
class NodeForgotten(Change):
    id: str


@dataclass
class SettingsSaved(Change):
    text: str


class CensusCore(Core):
    def __init__(self, nodes: Iterable[NodeRecord], config: str, paces: Paces) -> None:
        self._paces = paces
        self._nodes = {node.id: node for node in nodes}
        self._config_text, self._settings = config, parse_config(config)
        self._shards: dict[int, dict[str, None]] = defaultdict(dict)
        self._liveness = Liveness()
        self._untold: dict[str, None] = {}
        for node in self._nodes.values():
            self._shards[keys.shard_of(node.id)][node.id] = None
            if not node.lost and node.removed_at is None:
                self._liveness.hear(node.id)

    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def streams(self) -> Iterable[str]:
        return keys.SPEEDS, *map(keys.shard, self._shards)

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        yield from ()
        if key == keys.SPEEDS:
            return self._paces.speeds(snapshot=True)
        if (shard := keys.shard_in(key)) is None:
            return None
        return NodesChanged(
            snapshot=True, shard=shard, nodes=self._infos(self._shards.get(shard, ()))
        )

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case NodeHeartbeat():
                yield from self._hear(event)
            case Heartbeat(service="census"):
                timeout = self._settings.node_timeout
                for ident in self._liveness.beat(now.mono, timeout):
                    if not self._nodes[ident].left_idle:
                        silent = f"silent for over {format_time(timeout)}"
                        yield from self._update(ident, lost=silent)
                if timeout < 2 * LONGEST_INTERVAL:  # an agent may have missed the word to hurry
                    yield from map(self._welcome, self._liveness.quiet(timeout / 2))
                yield from self._end_quarantines(now)
            case NodeFaulted() if event.node in self._nodes:
                if not self._nodes[event.node].quarantined:
                    yield from self._update(
                        event.node, quarantined=event.reason, quarantined_at=now.wall
                    )
            case RunsMeasured():
                self._measure(event, now)
            case ConfigChanged() if event.text != self._config_text:
                yield from self._configure(event.text)
            case EnrolNode():
                yield from self._enrol(event)
            case ControlNode():
                yield from self._control(event, now)
            case ListNodes():
                yield NodesListed(ask=event.ask, nodes=self._infos(self._by_name().values()))

    def settle(self, now: Now) -> Effects:
        yield from self._paces.settle()
        shards = defaultdict(list)
        for ident in self._untold:
            shards[keys.shard_of(ident)].append(ident)
        self._untold = {}
        for shard, idents in shards.items():
            yield NodesChanged(shard=shard, nodes=self._infos(idents))

    def _infos(self, idents: Iterable[str]) -> tuple[NodeInfo, ...]:
        return tuple(self._nodes[i].info(self._settings, self._paces.of_node(i)) for i in idents)

    def _by_name(self) -> dict[str, str]:
        return dict(sorted((n.name, n.id) for n in self._nodes.values() if n.removed_at is None))

    def _update(self, ident: str, **changes: Any) -> Effects:
        node = self._nodes[ident]
        if any(getattr(node, name) != value for name, value in changes.items()):
            self._nodes[ident] = node = node.model_copy(update=changes)
            self._untold[ident] = None
            yield NodeSaved(node)

    def _measure(self, event: RunsMeasured, now: Now) -> None:
        for run in event.runs:
            if run.node in self._nodes and self._nodes[run.node].removed_at is None:
                news = self._paces.take(run, now.wall)
                self._untold |= dict.fromkeys(sorted(news & self._nodes.keys()))

    def _end_quarantines(self, now: Now) -> Effects:
        """The fault may have passed, or been one job's. If not, it will soon show again."""
        for node in [node for node in self._nodes.values() if node.quarantined]:
            if now.wall - node.quarantined_at > QUARANTINE:
                yield from self._update(node.id, quarantined="")

    def _hear(self, beat: NodeHeartbeat) -> Effects:
        node = self._nodes.get(beat.node)
        if node is None or node.removed_at is not None:
            yield NodeDismissed(node=beat.node)
            return
        self._liveness.hear(node.id)
        stopped = {"agent_stopped": beat.leaving, "left_idle": beat.idle}
        yield from self._update(node.id, machine=beat.machine, lost="", **stopped)
        welcome = self._welcome(node.id)
        if (beat.interval, beat.memory) != (welcome.interval, welcome.memory):
            yield welcome

    def _welcome(self, ident: str) -> NodeWelcomed:
        return NodeWelcomed(
            node=ident,
            interval=min(LONGEST_INTERVAL, self._settings.node_timeout / 4),
            memory=self._nodes[ident].offered_memory(self._settings.reserved_memory),
        )

    def _configure(self, text: str) -> Effects:
        self._config_text, self._settings = text, parse_config(text)
        yield SettingsSaved(text)
        for node in self._nodes.values():
            self._untold[node.id] = None
            if not node.lost and node.removed_at is None:
                self._liveness.hear(node.id)  # it is still speaking at the old pace
                yield self._welcome(node.id)

    def _enrol(self, request: EnrolNode) -> Effects:
        if request.node not in self._nodes:
            name, taken = request.name, self._by_name()
            if not _NAME.fullmatch(name):
                raise Refusal(
                    "invalid", f"{name!r} is no name for a node: use letters, digits, '.', '_', '-'"
                )
            if name in taken and request.exact:
                raise Refusal(
                    "conflict",
                    f"there is already a node named {name}: give another --name, "
                    f"or have the old one removed with `runrig node remove {name}`",
                )
            if name in taken:
                name = next(each for n in count(2) if (each := f"{name}-{n}") not in taken)
            self._nodes[request.node] = NodeRecord(id=request.node, name=name, owner=request.owner)
            self._shards[keys.shard_of(request.node)][request.node] = None
            self._untold[request.node] = None
            yield NodeSaved(self._nodes[request.node])
        yield NodesListed(ask=request.ask, nodes=self._infos([request.node]))

    def _control(self, request: ControlNode, now: Now) -> Effects:
        if request.node not in self._nodes:
            raise Refusal("not-found", f"there is no node {request.node}")
        ident = request.node
        if request.action == "drain":
            yield from self._update(ident, drained=request.reason or "drained")
        elif request.action == "resume":
            yield from self._update(ident, drained="", quarantined="")
        else:
            self._liveness.forget(ident)
            self._paces.forget_node(ident)
            yield from self._update(ident, removed_at=now.wall)
            yield NodeDismissed(node=ident)
            yield from self._forget_removed(now.wall - KEEP_REMOVED)
        yield NodesListed(ask=request.ask, nodes=self._infos([ident]))

    def _forget_removed(self, before: float) -> Effects:
        for node in list(self._nodes.values()):
            if node.removed_at is not None and node.removed_at < before:
                del self._nodes[node.id], self._shards[keys.shard_of(node.id)][node.id]
                self._untold.pop(node.id, None)
                yield NodeForgotten(node.id)
