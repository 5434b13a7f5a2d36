"""Decides a replica set after each change: accept a result, fail the task, or ask for more."""

from runrig_orchestrator.modes.replicated import verdicts
from runrig_orchestrator.modes.replicated.replica_sets import ReplicaSets
from runrig_orchestrator.state import Result
from runrig_orchestrator.state.tasks.replica_set import ORIGINAL, Pair, Replica, ReplicaSet
from runrig_orchestrator.state.transitions import ReplicaState
from runrig_shared.job import compare_outputs
from runrig_shared.job.options import Replication
from runrig_shared.limits import INLINE_OUTPUT
from runrig_shared.units import format_time, plural


def count(sets: ReplicaSets, replica_set: ReplicaSet, setback: bool = False) -> None:
    """After a `setback`, any further replica is a retry."""
    if not replica_set.closed:
        setback |= _decide(sets, replica_set)
    if replica_set.accepted is not None and not _awaits_comparison(replica_set, sets.rules):
        verdicts.judge_others(sets, replica_set)
    if replica_set.closed:
        for replica in replica_set.out:  # A volunteer that has started one may finish it.
            verdicts.call_off(sets, replica_set.task, replica, kill=replica.is_trusted)
        if replica_set.accepted is None:
            verdicts.leave_unchecked(sets, replica_set)
    elif setback:
        _prepare_retry(sets, replica_set)
    for replica in replica_set.replicas.values():
        if replica.state in (ReplicaState.ERROR, ReplicaState.LOST):
            verdicts.write(sets, replica_set, replica)
    if _awaits_comparison(replica_set, sets.rules):
        sets.agenda.to_compare[sets.job.id, replica_set.task] = None
    sets.put(replica_set)


def resume(sets: ReplicaSets, replica_set: ReplicaSet) -> None:
    """Ask for its comparisons again, and give up on replicas whose allocations a repair lost."""
    lost = [each for each in replica_set.out if each.allocation not in sets.state.allocations]
    for replica in lost:
        lose(sets, replica_set, replica)
    if lost or _awaits_comparison(replica_set, sets.rules):
        count(sets, replica_set)


def lose(sets: ReplicaSets, replica_set: ReplicaSet, replica: Replica) -> None:
    replica.step("lose")
    replica.result = _no_reply(sets, replica_set, replica)


def _no_reply(sets: ReplicaSets, replica_set: ReplicaSet, replica: Replica) -> Result:
    detail = f"it missed its deadline of {format_time(round(max(0, replica.due - replica.sent)))}"
    whose = (sets.job.id, replica_set.task, replica.number, replica.node_name, replica.effort.node)
    return Result(*whose, False, "lost", detail=detail if replica.missed else "it was lost")


def _awaits_comparison(replica_set: ReplicaSet, rules: Replication) -> bool:
    """Whether it waits for the gateway or a validator. What is small enough is compared now."""
    for pair in () if rules.validator else replica_set.uncompared(False):
        if outputs := _at_hand(replica_set, pair):
            agree = compare_outputs.agree(*outputs, rules.tolerance, rules.abs_tolerance)
            replica_set.compared[pair] = agree
    unread = any(not each.read for each in replica_set.successes)
    return unread or bool(replica_set.uncompared(bool(rules.validator)))


def _at_hand(replica_set: ReplicaSet, pair: Pair) -> tuple[list[bytes], list[bytes]] | None:
    one, other = (replica_set.replicas[number].result for number in pair)
    assert one
    assert other
    if any(each.outputs or (each.stdout_size or 0) > INLINE_OUTPUT for each in (one, other)):
        return None
    return [one.stdout], [other.stdout]


def _decide(sets: ReplicaSets, replica_set: ReplicaSet) -> bool:
    """Return True if its results disagree, so that it needs another."""
    rules, successes, errors = sets.rules, replica_set.successes, replica_set.errors
    winner = next((each for each in successes if each.is_trusted), None)
    if winner is None and _awaits_comparison(replica_set, rules):
        return False
    if winner := winner or replica_set.winner():
        verdicts.accept(sets, replica_set, winner)
        return False
    if disagree := len(successes) >= replica_set.quorum:
        replica_set.target = max(replica_set.target, len(successes) + 1)
    waits = replica_set.is_awaited or (replica_set.pinned and replica_set.out)
    if errors >= rules.max_errors:
        _fail(sets, replica_set, f"that made {errors} errors" if errors > 1 else "", by_errors=True)
    elif disagree and len(successes) >= rules.max_successes:
        _fail(sets, replica_set, "")
    elif not waits and not replica_set.shortfall(rules):
        tries = plural(len(replica_set.replicas), "attempt")
        _fail(sets, replica_set, f"it has had {tries}, the most that it may")
    elif not (successes or any(r.missed or r.is_out for r in replica_set.replicas.values())):
        replica_set.kind = ""
    return disagree


def _fail(sets: ReplicaSets, replica_set: ReplicaSet, cause: str, by_errors: bool = False) -> None:
    """End the task. The row of one of its attempts says how."""
    own = [r for r in replica_set.replicas.values() if not r.written and r.number != ORIGINAL]
    failures = [each for each in own if not (each.is_success or each.is_awaited)]
    successes = [each for each in own if each.is_success]
    if successes and not (by_errors and failures):
        last, found = successes[-1], plural(len(replica_set.successes), "result")
        assert last.result
        detail = f"its {found} made no quorum of {replica_set.quorum}"
        last.result = last.result._replace(outcome="no-consensus", detail=detail, outputs="")
    elif failures:
        last = max(failures, key=lambda r: (r.state is ReplicaState.ERROR, not r.is_out))
    else:  # All have their rows, as when a spare comes back unstarted.
        like = next(reversed(replica_set.replicas.values()))
        last = Replica(replica_set.next_number(), like.voter, like.node_name, like.effort)
        last.step("lose")
        replica_set.replicas[last.number] = last
    result = last.result or _no_reply(sets, replica_set, last)
    sets.job.last_failure = "; ".join(filter(None, (result.detail or result.outcome, cause)))
    last.result = result._replace(final=True, detail=sets.job.last_failure)
    verdicts.write(sets, replica_set, last, "unchecked" if last.is_success else "")
    replica_set.closed = True
    sets.job.count_early_failure()


def _prepare_retry(sets: ReplicaSets, replica_set: ReplicaSet) -> None:
    replica_set.retry = replica_set.excludes_failed = True
    replica_set.since = sets.state.now.wall
    if not replica_set.pinned:
        owners, reliable = replica_set.constraint().owners, sets.state.nodes.reliable.values()
        replica_set.wants = "reliable" if any(each not in owners for each in reliable) else ""
