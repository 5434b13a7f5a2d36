"""The nodes' records, and what the other services are told of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import Any

from runrig_census.nodes.record import NodeRecord
from runrig_census.nodes.speed_survey import SpeedSurvey
from runrig_census.reputation.ledger import ReputationLedger
from runrig_census.speeds.paces import Paces
from runrig_shared import routing_keys
from runrig_shared.config import Config
from runrig_shared.errors import Refused
from runrig_shared.events.census import NodesChanged
from runrig_shared.events.gateway import EnrolNode, ListNodes
from runrig_shared.events.orchestrator import AttemptsJudged
from runrig_shared.events.untrusted import Volunteer
from runrig_shared.events.values import NodeInfo
from runrig_shared.service.core import Change, Effects, LogLine, Now

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass
class NodeSaved(Change):
    node: NodeRecord


@dataclass
class NodeForgotten(Change):
    id: str


class NodeRegistry:
    def __init__(
        self, nodes: Iterable[NodeRecord], config: Config, paces: Paces, ledger: ReputationLedger
    ) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.config, self.paces, self.ledger = config, paces, ledger
        self.speeds = SpeedSurvey(ledger.paid_at)
        self.shards: dict[int, dict[str, None]] = defaultdict(dict)
        self._changed: dict[str, None] = {}
        for node in self.nodes.values():
            self.shards[routing_keys.shard_of(node.id)][node.id] = None

    def infos(self, idents: Iterable[str]) -> tuple[NodeInfo, ...]:
        config, caps = self.config, self.speeds.caps
        return tuple(
            self.nodes[i].info(config, caps, self.paces.of_node(i), self._volunteer(i))
            for i in idents
        )

    def find(self, request: ListNodes) -> tuple[list[str], str | None]:
        """Return a page of ids, and the last one's name if there are more."""
        part, found = request.search.lower(), list[NodeRecord]()
        for node in sorted(self.nodes.values(), key=attrgetter("name")):
            if (
                node.name > request.after
                and request.name in (None, node.name)
                and node.removed_at is None
                and (request.left or request.name or not node.left_idle)
                and (not part or part in node.name.lower())
                and request.trusted in (None, not routing_keys.is_untrusted(node.id))
                and (not request.states or node.state()[0] in request.states)
                and (request.pool is None or request.pool == node.pool(self.config))
            ):
                if len(found) == request.limit:
                    return [each.id for each in found], found[-1].name
                found.append(node)
        return [each.id for each in found], None

    def mark_changed(self, idents: Iterable[str]) -> None:
        self._changed |= dict.fromkeys(sorted(ident for ident in idents if ident in self.nodes))

    def publish_changes(self) -> Effects:
        shards = defaultdict(list)
        for ident in self._changed:
            shards[routing_keys.shard_of(ident)].append(ident)
        self._changed = {}
        for shard, idents in shards.items():
            yield NodesChanged(shard=shard, nodes=self.infos(idents))

    def update(self, ident: str, **changes: Any) -> Effects:
        node = self.nodes[ident]
        if any(getattr(node, name) != value for name, value in changes.items()):
            before = node.state()[0]
            self.nodes[ident] = node = node.model_copy(update=changes)
            self._changed[ident] = None
            yield NodeSaved(node)
            state, reason = node.state()
            if state != before:
                fields: dict[str, object] = {"node": node.name, "state": state, "reason": reason}
                yield LogLine(
                    "node changed state", fields, warning=state in ("lost", "quarantined")
                )

    def enrol(self, request: EnrolNode) -> Effects:
        if request.node in self.nodes:
            return
        name, taken = request.name, {n.name for n in self.nodes.values() if n.removed_at is None}
        if not _NAME.fullmatch(name):
            raise Refused(
                "invalid", f"{name!r} is no name for a node: use letters, digits, '.', '_', '-'"
            )
        if name in taken and request.exact:
            raise Refused(
                "conflict",
                f"there is already a node named {name}: give another --name, "
                f"or have the old one removed with `runrig node remove {name}`",
            )
        if name in taken:
            name = next(each for n in count(2) if (each := f"{name}-{n}") not in taken)
        fields = request.model_dump(include={"owner", "team", "approved"})
        node = self.nodes[request.node] = NodeRecord(id=request.node, name=name, **fields)
        self.shards[routing_keys.shard_of(node.id)][node.id] = self._changed[node.id] = None
        yield NodeSaved(node)

    def forget_removed(self, before: float) -> Effects:
        for node in list(self.nodes.values()):
            if node.removed_at is not None and node.removed_at < before:
                del self.nodes[node.id], self.shards[routing_keys.shard_of(node.id)][node.id]
                self._changed.pop(node.id, None)
                self.ledger.forget(node.id)
                yield NodeForgotten(node.id)

    def apply_judgements(self, event: AttemptsJudged, wall: float) -> None:
        """Other services hear of a node only if its trust, its quota or its pace has moved."""
        ledger, speeds = self.ledger, self.speeds
        new = [(n, j) for n, j in enumerate(event.judgements, event.first) if n > ledger.judged]
        idents = {effort.node for _, each in new for _, effort in each.findings}
        trust = {ident: self._volunteer(ident) for ident in idents if ident in self.nodes}
        counted, rules = [speeds.counts(ident, wall) for ident in trust], self.config.untrusted
        for number, each in new:
            self.mark_changed(ledger.apply(number, each, self.nodes, self.paces, rules, wall))
        self.mark_changed(ident for ident, old in trust.items() if old != self._volunteer(ident))
        speeds.stale |= counted != [speeds.counts(ident, wall) for ident in trust]

    def survey_speeds(self, now: Now) -> bool:
        """Return whether the statistics of speed have changed."""
        speeds = self.speeds
        fleet, caps = speeds.fleet, speeds.caps
        speeds.run(self.nodes.values(), now)
        if caps != speeds.caps:
            for ident in sorted(filter(routing_keys.is_untrusted, self.nodes)):
                machine = self.nodes[ident].machine
                if machine and caps.effect(machine) != speeds.caps.effect(machine):
                    self._changed[ident] = None
        return fleet != speeds.fleet

    def _volunteer(self, ident: str) -> Volunteer | None:
        if not routing_keys.is_untrusted(ident):
            return None
        if (machine := self.nodes[ident].machine) is None:
            return Volunteer()
        return self.ledger.volunteer(ident, machine, self.config.untrusted, self.speeds.caps)
