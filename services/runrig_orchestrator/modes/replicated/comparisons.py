"""Has the gateway read and compare the results that are too large to be here."""

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.modes.replicated import quorum, validators, verdicts
from runrig_orchestrator.modes.replicated.replica_sets import Agenda, ReplicaSets
from runrig_orchestrator.state.changes import ItemsAt
from runrig_orchestrator.state.tasks.replica_set import Pair, Replica, ReplicaSet
from runrig_shared.events.gateway import ResultsCompared
from runrig_shared.events.orchestrator import Answer, ComparisonWanted
from runrig_shared.service.core import Effects, Steps, read

ASK_AGAIN = 3.0
LONGEST_WAIT = 60.0


def ask(agenda: Agenda, mono: float) -> Effects:
    """Ask for each replica set that has changed, and again for those that have had no answer."""
    due, agenda.to_compare = dict.fromkeys(agenda.to_compare, ASK_AGAIN), {}
    if agenda.compare_at is not None and agenda.compare_at <= mono:
        late = {key: 2 * wait for key, (at, wait) in agenda.comparing.items() if at <= mono}
        due, agenda.compare_at = late | due, None
    for key, wait in due.items():
        agenda.comparing.pop(key, None)
        if (found := agenda.find(*key)) and (yield from _ask(*found)):
            agenda.comparing[key] = (mono + wait, min(wait, LONGEST_WAIT / 2))
    if agenda.comparing and agenda.compare_at is None:
        agenda.compare_at = mono + ASK_AGAIN


def take(agenda: Agenda, event: ResultsCompared) -> Effects:
    if (found := agenda.find(event.job, event.task)) is None:
        return
    (sets, replica_set), causes = found, dict(event.unreadable)
    if replica_set.accepted in causes:  # That is no fault of those that came after it.
        verdicts.leave_unchecked(sets, replica_set)
        quorum.count(sets, replica_set)
        return
    successes, asked = replica_set.successes, _for_gateway(sets, replica_set)
    read_now = [each for each in successes if each.number in event.read and not each.read]
    unreadable = [each for each in successes if each.number in causes]
    compared = {pair: pair in event.same for pair in asked if pair in event.same + event.different}
    bundles = {(a, b): digest for a, b, digest in event.bundles if (a, b) in asked}
    if not (read_now or unreadable or compared or bundles):
        return  # It is a repeat.
    for replica in read_now:
        replica.read, replica.over_cap = True, dict(event.over_cap).get(replica.number, "")
    for replica in unreadable:  # That may be the job's doing, so it is an error and not a lie.
        if not replica.read:
            sets.state.batch.events.offences[replica.effort.node, "upload"] += 1
        detail = f"its output cannot be read: {causes[replica.number]}"
        verdicts.reject(sets, replica, detail, None if replica.read else "error")
    replica_set.compared |= compared
    if bundles:
        yield from validators.submit(sets, replica_set, bundles)
    quorum.count(sets, replica_set, setback=bool(unreadable))
    lifecycle.review(sets.state, sets.job)


def _for_gateway(sets: ReplicaSets, replica_set: ReplicaSet) -> list[Pair]:
    pairs = replica_set.uncompared(bool(sets.rules.validator))
    return [pair for pair in pairs if pair not in replica_set.at_validator]


def _ask(sets: ReplicaSets, replica_set: ReplicaSet) -> Steps[bool]:
    spec, rules, pairs = sets.job.spec, sets.rules, _for_gateway(sets, replica_set)
    numbers = {each.number for each in replica_set.successes if not each.read}.union(*pairs)
    if not numbers:
        return False
    item = None
    if rules.validator and spec.tasks.items:
        first, page = yield from read(ItemsAt(spec.tasks.items, replica_set.task))
        item = page[replica_set.task - first]
    yield ComparisonWanted(
        job=sets.job.id,
        task=replica_set.task,
        answers=tuple(_answer(replica_set.replicas[number]) for number in sorted(numbers)),
        pairs=tuple(pairs),
        tolerance=rules.tolerance,
        abs_tolerance=rules.abs_tolerance,
        for_validator=bool(rules.validator),
        item=item,
        inputs=spec.files.inputs,
        max_output=sets.state.config.untrusted.max_output,
    )
    return True


def _answer(replica: Replica) -> Answer:
    result = replica.result
    assert result
    return Answer(
        number=replica.number,
        job=result.job,
        attempt=result.attempt,
        node=result.node_id,
        stdout_size=result.stdout_size or 0,
        stdout=result.stdout,
        stderr_size=result.stderr_size or 0,
        outputs=result.outputs,
    )
