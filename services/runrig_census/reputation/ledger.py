"""Untrusted nodes' track records and everyone's credit, from the orchestrator's judgements."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field

from runrig_census.nodes.record import NodeRecord
from runrig_census.reputation import credit, trust
from runrig_census.reputation.credit import Balance
from runrig_census.reputation.trust import TrackRecord
from runrig_census.speeds.fleet import Caps
from runrig_census.speeds.paces import Paces, Timing
from runrig_shared.answers.nodes import Credit, Standing
from runrig_shared.config.untrusted import Untrusted
from runrig_shared.events.agent import Machine
from runrig_shared.events.census import CreditShown
from runrig_shared.events.gateway import ShowCredit
from runrig_shared.events.orchestrator import Effort, Judgement
from runrig_shared.events.untrusted import Offence, Trust, Volunteer
from runrig_shared.service.core import Change, Effects
from runrig_shared.units import MILLI

Account = tuple[str, str]  # node, user or team; and a node's id, or the name

_PAID = ("valid", "alone", "unchecked")


@dataclass
class ReputationSaved(Change):
    """None stands for an entry to delete."""

    records: dict[str, TrackRecord | None] = field(default_factory=dict)
    balances: dict[Account, Balance | None] = field(default_factory=dict)
    judged: int | None = None


class ReputationLedger:
    def __init__(
        self, records: dict[str, TrackRecord], balances: dict[Account, Balance], judged: int
    ) -> None:
        self._records, self._balances = records, balances
        self.judged = judged  # the number of the latest judgement taken
        self._pending_writes = ReputationSaved()

    def apply(
        self,
        number: int,
        judgement: Judgement,
        nodes: Mapping[str, NodeRecord],
        paces: Paces,
        rules: Untrusted,
        wall: float,
    ) -> set[str]:
        """Return the nodes whose paces schedulers should now hear of."""
        self.judged = self._pending_writes.judged = number
        worth = credit.granted([self._claim(judgement, e, paces, rules) for e in judgement.claims])
        changed = set()
        for finding, effort in judgement.findings:
            if (node := nodes.get(effort.node)) is None or node.removed_at is not None:
                continue
            self._record_to_change(node.id).add(rules, finding, effort.version, effort.turnaround)
            if finding in _PAID:
                self._pay(node, worth, wall)
                if judgement.app:
                    timing = Timing(judgement.app, judgement.flops, *effort[:6], (effort.seconds,))
                    changed |= paces.record(timing, wall)
        return changed

    def count_offence(self, node: str, offence: Offence, count: int) -> None:
        offences = self._record_to_change(node).offences
        offences[offence] = min(offences.get(offence, 0) + count, 1 << 60)

    def forget(self, node: str) -> None:
        """Its owner and its team keep what it earned."""
        if self._records.pop(node, None):
            self._pending_writes.records[node] = None
        if self._balances.pop(("node", node), None):
            self._pending_writes.balances["node", node] = None

    def settle(self) -> Effects:
        pending_writes, self._pending_writes = self._pending_writes, ReputationSaved()
        if pending_writes != self._pending_writes:
            yield pending_writes

    def paid_at(self, node: str) -> float | None:
        balance = self._balances.get(("node", node))
        return balance.at if balance else None

    def volunteer(self, node: str, machine: Machine, rules: Untrusted, caps: Caps) -> Volunteer:
        record = self._records.get(node) or TrackRecord()
        judged = ((version, trust.judge(rules, record, version)) for version in record.streaks)
        gpus = min(len(machine.gpus), rules.max_gpus)
        return Volunteer(
            wishes=machine.wishes,
            quota=trust.daily_limit(rules, record, machine.millicpus // MILLI, gpus),
            fast=caps.of_cpu(machine.host.flops) >= caps.fast,
            trust={version: each for version, each in judged if each != Trust()},
        )

    def standing(self, node: NodeRecord, volunteer: Volunteer, wall: float) -> Standing:
        record = self._records.get(node.id) or TrackRecord()
        total, recent, _ = self._balances.get(("node", node.id), Balance()).as_of(wall)
        counts = record.findings
        return Standing(
            approved=node.approved,
            credit=total,
            recent_credit=recent,
            valid=counts.get("valid", 0),
            unchecked=counts.get("alone", 0) + counts.get("unchecked", 0),
            invalid=counts.get("invalid", 0),
            errors=counts.get("error", 0),
            missed=counts.get("missed", 0),
            streaks={version: streak.valid for version, streak in record.streaks.items()},
            longest_streak=record.longest_streak,
            offences=dict(record.offences.items()),
            quota=volunteer.quota,
            reliable=sorted(version for version, each in volunteer.trust.items() if each.reliable),
        )

    def show_credit(
        self, request: ShowCredit, nodes: Mapping[str, NodeRecord], wall: float
    ) -> CreditShown:
        rows = (
            Credit(nodes[name].name if kind == "node" else name, *balance.as_of(wall)[:2])
            for (kind, name), balance in self._balances.items()
            if kind == request.by and (kind != "node" or name in nodes)
        )
        named = (row for row in rows if request.name in (None, row.name))
        end = request.offset + request.limit
        best = heapq.nsmallest(end + 1, named, key=lambda row: (-row.total, row.name))
        page, more = tuple(best[request.offset : end]), end if len(best) > end else None
        return CreditShown(ask=request.ask, by=request.by, rows=page, next=more)

    def _record_to_change(self, node: str) -> TrackRecord:
        record = self._pending_writes.records[node] = self._records.setdefault(node, TrackRecord())
        return record

    def _claim(
        self, judgement: Judgement, effort: Effort, paces: Paces, rules: Untrusted
    ) -> credit.Claim:
        on_node, of_version = paces.of_effort(effort)
        record = self._records.get(effort.node)
        if record and not trust.is_scaled(rules, record, effort.version):
            on_node = on_node._replace(samples=0)
        on_node = on_node._replace(mean=on_node.mean * effort.peak)
        best = credit.best_pace(paces.of_app(judgement.app))
        operations = effort.seconds * effort.peak
        return credit.claim(operations, on_node, of_version, best, judgement.flops)

    def _pay(self, node: NodeRecord, worth: float, wall: float) -> None:
        for kind, name in (("node", node.id), ("user", node.owner), ("team", node.team)):
            if name:
                balance = self._balances.get((kind, name), Balance()).plus(worth, wall)
                self._balances[kind, name] = self._pending_writes.balances[kind, name] = balance
