"""Carries out a decision on a replica set: rows, recalls, and findings for the census."""

from typing import Literal

from runrig_orchestrator.modes.replicated.replica_sets import ReplicaSets
from runrig_orchestrator.state import Result, Tries
from runrig_orchestrator.state.tasks.replica_set import ORIGINAL, Replica, ReplicaSet
from runrig_shared import routing_keys
from runrig_shared.events.orchestrator import Effort, Finding, Judgement
from runrig_shared.events.untrusted import Validity

DISTRUSTED_FOR = 60.0  # By then, schedulers have heard that a node has lost its trust.


def accept(sets: ReplicaSets, replica_set: ReplicaSet, winner: Replica) -> None:
    assert winner.result
    finding: Literal["valid", "alone", "unchecked"]
    finding = "alone" if sets.rules.adaptive else "unchecked"
    if winner.is_trusted or replica_set.quorum > 1:
        finding = "valid"
    matching = [winner]
    if replica_set.quorum > 1 and not winner.is_trusted:
        matching = [r for r in replica_set.successes if replica_set.agree(winner.number, r.number)]
    replica_set.closed, replica_set.accepted = True, winner.number
    replica_set.claims = tuple(each.effort for each in matching if each.number != ORIGINAL)
    winner.step("judge")
    winner.result = winner.result._replace(final=True)
    write(sets, replica_set, winner, finding)
    if winner.over_cap:  # Its task fails, though its node did well.
        sets.job.last_failure = _row(winner.result, winner.over_cap).detail
        sets.job.count_early_failure()
    tell_census(sets, [(finding, winner.effort)], replica_set.claims)
    if not winner.missed:
        job, before = sets.job, sets.job.progress.size
        job.edit().size = size = before.with_task(winner.effort.seconds, winner.effort.planned)
        job.task_seconds = size.seconds
        if size.least_flops != before.least_flops and job.spec.policy.untrusted:
            job.classify(sets.state.config, sets.state.lengths_matter)


def judge_others(sets: ReplicaSets, replica_set: ReplicaSet) -> None:
    """Judge the other successes, each of which has been compared with the accepted one."""
    assert replica_set.accepted is not None
    accepted = replica_set.replicas[replica_set.accepted]
    assert accepted.result
    findings: list[tuple[Finding, Effort]] = []
    for replica in replica_set.successes:
        replica.step("judge")
        validity = _validity(replica_set, accepted, replica)
        if replica.number == ORIGINAL:
            assert replica.result
            flag: Validity = "valid" if validity == "valid" else "refuted"
            sets.state.batch.writes.flags[replica.result[:3]] = flag
        else:
            write(sets, replica_set, replica, validity)
        if validity == "invalid":
            findings.append(("invalid", replica.effort))
            _catch(sets, replica.effort.node)
        elif validity == "valid" and replica.number != ORIGINAL:
            findings.append(("valid", replica.effort))
        elif accepted.result.validity == "alone" and not accepted.over_cap:
            sets.agenda.doubted[accepted.result[:3]] = accepted.result
    tell_census(sets, findings, replica_set.claims)


def reject(sets: ReplicaSets, replica: Replica, detail: str, finding: Finding | None) -> None:
    """Count a success that is of no use as an error."""
    assert replica.result
    replica.step("fail")
    replica.result = replica.result._replace(outcome="no-consensus", detail=detail, outputs="")
    replica.written, sets.job.last_failure = replica.number == ORIGINAL, detail
    if finding:
        tell_census(sets, [(finding, replica.effort)])
    if finding == "invalid":
        _catch(sets, replica.effort.node)


def leave_unchecked(sets: ReplicaSets, replica_set: ReplicaSet) -> None:
    """Write the successes that have nothing left to be compared with."""
    for replica in replica_set.successes:
        replica.step("judge")
        replica.written |= replica.number == ORIGINAL
        write(sets, replica_set, replica, "unchecked")


def call_off(sets: ReplicaSets, task: int, replica: Replica, kill: bool) -> None:
    """Ask a replica back if it has not started. If it has, it goes on unless `kill` is set."""
    if allocation := sets.state.allocations.get(replica.allocation):
        own = (task, Tries(replica.number))
        positions = [p for p, attempt in allocation.attempts.items() if attempt == own]
        sets.state.allocations.mark(allocation, positions, "cancel" if kill else "recall")


def write(
    sets: ReplicaSets, replica_set: ReplicaSet, replica: Replica, validity: Validity = ""
) -> None:
    if replica.result and not replica.written:
        replica.result = replica.result._replace(validity=validity)
        sets.job.record(_row(replica.result, replica.over_cap))
    replica.written = True
    if replica.number != replica_set.accepted:
        replica.result = None


def tell_census(
    sets: ReplicaSets, findings: list[tuple[Finding, Effort]], claims: tuple[Effort, ...] = ()
) -> None:
    if found := tuple(each for each in findings if routing_keys.is_untrusted(each[1].node)):
        resources = sets.job.spec.resources
        judgement = Judgement(resources.app or "", resources.flops, found, claims)
        sets.agenda.outbox.add(sets.state.batch, judgement)


def _row(result: Result, over_cap: str) -> Result:
    """A result whose files were not stored is a failure, and so there is nothing to check again."""
    if not over_cap or result.outcome != "ok":
        return result
    validity: Validity = "unchecked" if result.validity == "alone" else result.validity
    detail = f"its outputs cannot be stored: {over_cap}"
    return result._replace(outcome="exit", detail=detail, outputs="", validity=validity)


def _catch(sets: ReplicaSets, node: str) -> None:
    if node in sets.state.nodes:
        sets.agenda.distrusted[node] = sets.state.now.mono + DISTRUSTED_FOR
    sets.agenda.caught[node] = None


def _validity(replica_set: ReplicaSet, accepted: Replica, replica: Replica) -> Validity:
    """To differ is a fault only against a result that was checked, on the same kind of machine."""
    assert accepted.result
    if replica_set.agree(accepted.number, replica.number):
        return "valid"
    conclusive = accepted.result.validity == "valid" and accepted.kind == replica.kind
    return "invalid" if conclusive and not replica.is_trusted else "unchecked"
