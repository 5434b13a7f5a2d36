"""Helps replicas that have waited too long for the right node, and tasks that wait on slow ones."""

import math
from typing import Literal

from runrig_orchestrator.modes.replicated.replica_sets import ReplicaSets
from runrig_orchestrator.state.tasks.replica_set import ReplicaSet
from runrig_shared.scheduling import eligibility

LEAST_PATIENCE = 5.0
AT_ONCE, FEWEST_AT_ONCE = 0.05, 16  # Spares, as a part of a job's tasks and as a number.
SLOW = 2  # Times a usual task.
LEAST_SLOW = 10.0
MOST_SPARES = 3  # For one task.


def interval(sets: ReplicaSets) -> float:
    return max(1.0, min(sets.job.progress.size.seconds / 4, sets.rules.deadline / 200))


def relax_constraints(sets: ReplicaSets) -> None:
    """A retry prefers a reliable node, and a voter that has not failed it, but not for ever."""
    wall, deadline = sets.state.now.wall, sets.rules.deadline
    patience = max(LEAST_PATIENCE, min(deadline / 100, sets.job.progress.size.seconds))
    for each in [each for each in sets.unsent() if each.retry or each.kind]:
        before, waited = (each.constraint(), each.excludes_failed), wall - each.since
        if each.wants == "reliable" and waited > patience:
            each.wants = ""
        if each.kind and waited > deadline:  # Results of two kinds may not match, so add one.
            each.kind, each.since = "", wall
            each.target = min(each.target + 1, sets.rules.max_total)
        if each.excludes_failed and each.retry and each.wants != "fast":
            each.excludes_failed = _has_a_taker(sets, each)
        if (each.constraint(), each.excludes_failed) != before:
            sets.put(each)


def send_spares(sets: ReplicaSets) -> None:
    """Once all of a job's tasks have been sent, the slowest get a spare on a fast idle node."""
    job = sets.job
    if job.untried or not (job.may_start and sets.state.config.untrusted.rerun_stragglers):
        return
    undecided = (each for each in sets.by_task.values() if not each.closed)
    sent = [each for each in undecided if not (each.pinned or each.shortfall(sets.rules))]
    slow = {each.task for each in sent if _straggles(sets, each)}
    helped = {each.task for each in sent if any(r.spare and r.is_awaited for r in each.out)}
    left = max(FEWEST_AT_ONCE, int(AT_ONCE * job.total)) - len(helped - slow)
    for each in sorted(sent, key=lambda each: (each.since, each.task)):
        wants: Literal["", "fast"] = ""
        if left > 0 and each.task in slow:
            wants, left = "fast", left - 1
        if wants != each.wants:
            each.wants = wants
            sets.put(each)


def _straggles(sets: ReplicaSets, replica_set: ReplicaSet) -> bool:
    """Whether it would lack results, if its slow replicas never came."""
    usual, wall = sets.job.progress.size.seconds, sets.state.now.wall
    slow_after = max(LEAST_SLOW, SLOW * usual) if usual else math.inf
    late = []
    for each in (each for each in replica_set.out if each.is_awaited):
        info = sets.state.nodes[each.effort.node].info
        away = info is not None and not (info.connected and info.state == "up")
        late.append(each.due > 0 and (away or wall - each.sent > slow_after))
    spares = sum(each.spare for each in replica_set.replicas.values())
    needed = max(1, replica_set.quorum - len(replica_set.successes))
    return any(late) and spares < MOST_SPARES and late.count(False) < needed


def _has_a_taker(sets: ReplicaSets, replica_set: ReplicaSet) -> bool:
    constraint, homogeneous = replica_set.constraint()._replace(wants=""), sets.rules.homogeneous
    return any(
        eligibility.admits(constraint, info, eligibility.machine_class(info.host, homogeneous), "")
        and sets.state.nodes[info.id].quota_left != 0
        for info in sets.state.nodes.usable_by(sets.job)
    )
