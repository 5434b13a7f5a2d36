"""The census's core: it follows nodes' heartbeats, and answers requests about nodes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from runrig_census.nodes import vetting
from runrig_census.nodes.liveness import Liveness
from runrig_census.nodes.record import NodeRecord
from runrig_census.registry import NodeRegistry
from runrig_census.reputation.ledger import ReputationLedger
from runrig_census.speeds.measurements import Measurer
from runrig_census.speeds.paces import Paces, Timing
from runrig_shared import limits, routing_keys
from runrig_shared.config import parse_config
from runrig_shared.errors import Refused
from runrig_shared.events import census
from runrig_shared.events.agent import PROTOCOL, Measured, NodeHeartbeat
from runrig_shared.events.base import Event, Request, StreamEvent
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import ControlNode, EnrolNode, ListNodes, ShowCredit
from runrig_shared.events.orchestrator import AttemptsJudged, NodeFaulted, RunsMeasured
from runrig_shared.events.runtime import Heartbeat, MeasuresWanted, OffencesSeen
from runrig_shared.job.states import NODE_STATES
from runrig_shared.service.core import Change, Core, Effects, Local, Now, Steps, earliest
from runrig_shared.service.metrics import Samples
from runrig_shared.service.token_bucket import TokenBuckets
from runrig_shared.units import format_time

LONGEST_INTERVAL = 10.0
QUARANTINE = 3600.0
OTHER_RELEASE = "its agent is from another release of Runrig: upgrade and restart it"
FORGET_EVERY = 60.0
KEEP_REMOVED = 30 * 86400.0  # An orchestrator that was away must still learn of a removal.

_HEARTBEATS = (routing_keys.heartbeat("census"), routing_keys.from_node("*", "census"))
_BINDINGS = frozenset({routing_keys.CONFIG, routing_keys.OFFENCES, *_HEARTBEATS})


@dataclass
class SettingsSaved(Change):
    text: str


class CensusCore(Core):
    def __init__(
        self,
        nodes: Iterable[NodeRecord],
        config: str,
        paces: Paces,
        ledger: ReputationLedger,
        measurer: Measurer,
        now: Now,
    ) -> None:
        self._measurer, self._forget_at = measurer, now.mono
        self._registry = registry = NodeRegistry(nodes, parse_config(config), paces, ledger)
        self._nodes, self._survey = registry.nodes, registry.speeds
        self._config_text, self._paces, self._ledger = config, paces, ledger
        self._liveness, self._rate_limit = Liveness(), TokenBuckets(*vetting.CHANGES)
        for node in self._nodes.values():
            if not node.lost and node.removed_at is None:
                self._liveness.hear(node.id)
        self._survey.run(self._nodes.values(), now)

    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def streams(self) -> Iterable[str]:
        measures = [routing_keys.MEASURES] if self._measurer.kept else []
        return routing_keys.SPEEDS, *measures, *map(routing_keys.shard, self._registry.shards)

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        yield from ()
        if key == routing_keys.SPEEDS:
            return self._speeds(snapshot=True)
        if key == routing_keys.MEASURES:
            return self._measurer.snapshot()
        if (shard := routing_keys.shard_in(key)) is None:
            return None
        nodes = self._registry.infos(self._registry.shards.get(shard, ()))
        return census.NodesChanged(snapshot=True, shard=shard, nodes=nodes)

    def samples(self) -> Samples:
        states = Counter(node.state()[0] for node in self._nodes.values() if not node.left_idle)
        return {f"nodes:{state}": states[state] for state in NODE_STATES}

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case NodeHeartbeat():
                yield from self._on_heartbeat(event, now)
            case Heartbeat(service="census"):
                yield from self._count_silence(now)
                yield from self._end_quarantines(now)
            case NodeFaulted() if (node := self._nodes.get(event.node)) and not node.quarantined:
                quarantine = {"quarantined": event.reason, "quarantined_at": now.wall}
                yield from self._registry.update(node.id, **quarantine)
            case Measured():
                yield from self._measurer.record(event, now)
            case MeasuresWanted():
                trusted = (each for each in event.nodes if not routing_keys.is_untrusted(each))
                self._measurer.request(filter(self._is_present, trusted))
            case RunsMeasured():
                for run in (run for run in event.runs if self._is_present(run.node)):
                    self._registry.mark_changed(self._paces.record(Timing.from_run(run), now.wall))
            case AttemptsJudged():
                self._registry.apply_judgements(event, now.wall)
                yield census.JudgementsTaken(through=event.first + len(event.judgements) - 1)
            case OffencesSeen():
                for ident, offence, times in event.counts:
                    if ident in self._nodes and routing_keys.is_untrusted(ident):
                        self._ledger.count_offence(ident, offence, times)
            case ConfigChanged() if event.text != self._config_text:
                yield from self._configure(event.text)
            case Request():
                yield from self._answer(event, now)

    def _answer(self, request: Request, now: Now) -> Effects:
        match request:
            case EnrolNode():
                yield from self._registry.enrol(request)
                yield self._listed(request, [request.node], now)
            case ControlNode():
                yield from self._control(request, now)
                yield self._listed(request, [request.node], now)
            case ListNodes():
                idents, more = self._registry.find(request)
                yield self._listed(request, idents, now, more)
            case ShowCredit():
                yield self._ledger.show_credit(request, self._nodes, now.wall)

    def wake_at(self) -> float | None:
        return earliest(self._survey.wake_at(), self._measurer.wake_at())

    def settle(self, now: Now) -> Effects:
        if self._forget_at <= now.mono:
            self._forget_at = now.mono + FORGET_EVERY
            self._measurer.forget(now.wall)
        yield from self._measurer.settle(now)
        yield from self._ledger.settle()
        yield from self._paces.settle()
        fleet_changed = self._survey.wake_at() <= now.mono and self._registry.survey_speeds(now)
        if fleet_changed or self._paces.changed:
            self._paces.changed = False
            yield self._speeds()
        yield from self._registry.publish_changes()

    def _listed(
        self, request: Request, idents: list[str], now: Now, more: str | None = None
    ) -> census.NodesListed:
        infos = self._registry.infos(idents)
        standings = {
            info.id: self._ledger.standing(self._nodes[info.id], info.volunteer, now.wall)
            for info in infos
            if info.volunteer
        }
        return census.NodesListed(
            ask=request.ask, nodes=infos, standings=standings, fleet=self._survey.fleet, next=more
        )

    def _speeds(self, snapshot: bool = False) -> census.SpeedsChanged:
        versions = self._paces.everywhere()
        return census.SpeedsChanged(snapshot=snapshot, versions=versions, fleet=self._survey.fleet)

    def _is_present(self, ident: str) -> bool:
        return ident in self._nodes and self._nodes[ident].removed_at is None

    def _count_silence(self, now: Now) -> Effects:
        timeout = self._registry.config.node_timeout
        for ident in self._liveness.beat(now.mono, timeout):
            if not self._nodes[ident].left_idle:
                reason = f"silent for over {format_time(timeout)}"
                yield from self._registry.update(ident, lost=reason)
        if timeout < 2 * LONGEST_INTERVAL:  # An agent may have missed the order to beat faster.
            yield from map(self._welcome, self._liveness.quiet(timeout / 2))

    def _end_quarantines(self, now: Now) -> Effects:
        """The fault may have passed, or been one job's. If not, it will soon show again."""
        for node in [node for node in self._nodes.values() if node.quarantined]:
            if now.wall - node.quarantined_at > QUARANTINE:
                yield from self._registry.update(node.id, quarantined="")

    def _on_heartbeat(self, beat: NodeHeartbeat, now: Now) -> Effects:
        if not self._is_present(beat.node):
            yield census.NodeDismissed(node=beat.node)
            return
        node = self._nodes[beat.node]
        self._liveness.hear(node.id)
        if beat.protocol != PROTOCOL:  # It stays connected, so its running tasks are not lost.
            machine = beat.machine.model_copy(update={"trouble": OTHER_RELEASE})
            beat = beat.model_copy(update={"machine": machine})
        known = (node.machine, node.agent_stopped, node.left_idle)
        if (beat.machine, beat.leaving, beat.idle) != known:
            yield from self._update_machine(node, beat, now)
        yield from self._registry.update(node.id, lost="", retires_at=_end_of(node, beat, now))
        welcome = self._welcome(node.id)
        if (beat.interval, beat.memory) != (welcome.interval, welcome.memory):
            yield welcome

    def _update_machine(self, node: NodeRecord, beat: NodeHeartbeat, now: Now) -> Effects:
        machine, caps = beat.machine, self._survey.caps
        if routing_keys.is_untrusted(node.id):
            if not self._rate_limit.take(node.id, now.mono):
                return  # A later heartbeat repeats the change.
            machine = vetting.printable_copy(machine)
            if machine != node.machine and vetting.is_absurd(machine, caps):
                self._ledger.count_offence(node.id, "speed", 1)
        had = node.machine and (node.machine.host, node.machine.gpus)
        self._survey.stale |= had != (machine.host, machine.gpus)
        stopped = {"agent_stopped": beat.leaving, "left_idle": beat.idle}
        yield from self._registry.update(node.id, machine=machine, **stopped)

    def _welcome(self, ident: str) -> census.NodeWelcomed:
        return census.NodeWelcomed(
            node=ident,
            interval=min(LONGEST_INTERVAL, self._registry.config.node_timeout / 4),
            memory=self._nodes[ident].offered_memory(self._registry.config),
        )

    def _configure(self, text: str) -> Effects:
        self._config_text, self._registry.config = text, parse_config(text)
        yield SettingsSaved(text)
        self._registry.mark_changed(self._nodes)
        for node in self._nodes.values():
            if not node.lost and node.removed_at is None:
                self._liveness.hear(node.id)  # Its heartbeats still come at the old interval.
                yield self._welcome(node.id)

    def _control(self, request: ControlNode, now: Now) -> Effects:
        if request.node not in self._nodes:
            raise Refused("not-found", f"there is no node {request.node}")
        ident = request.node
        if request.action == "drain":
            yield from self._registry.update(ident, drained=request.reason or "drained")
        elif request.action == "resume":
            yield from self._registry.update(ident, drained="", quarantined="")
        elif request.action == "approve":
            yield from self._registry.update(ident, approved=True)
        elif request.action == "label":
            labels = self._nodes[ident].labels | request.labels
            if len(labels) > limits.MAX_LABELS:
                raise Refused("invalid", f"at most {limits.MAX_LABELS} labels can be set on a node")
            yield from self._registry.update(ident, labels=labels)
        else:
            self._survey.stale = True
            self._liveness.forget(ident)
            self._paces.forget_node(ident)
            self._measurer.forget(now.wall, (ident,))
            yield from self._registry.update(ident, removed_at=now.wall)
            yield census.NodeDismissed(node=ident)
            yield from self._registry.forget_removed(now.wall - KEEP_REMOVED)


def _end_of(node: NodeRecord, beat: NodeHeartbeat, now: Now) -> float | None:
    """The time that a heartbeat takes to come must not make each one news."""
    if beat.retires_in is None or routing_keys.is_untrusted(node.id):
        return None
    end, known = now.wall + beat.retires_in, node.retires_at
    return (
        known if known and (abs(end - known) < 5 or (not beat.retires_in and known < end)) else end
    )
