"""Decides when to quarantine a node, so that a broken one cannot burn a sweep or its retries.

A broken node fails fast, and so would take most of the work. After a few failures in a row, while
the job is doing better elsewhere, the job doubts it: it gets one task for each result from another
node. A strike is a success elsewhere of a task that failed there, or of one that lies between two
that did. A bad stretch of a sweep gives neither. With enough strikes, the census is told.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from runrig_orchestrator.state import ClusterState, Job, Result

DOUBT_AFTER = 5  # Failures in a row.
STRIKES = 3
REMEMBERED = 100

# Running out of time or memory is the task's own doing, and a lost node is the census's affair.
_MAY_BE_THE_NODES_FAULT = ("exit", "signal", "start-failed")


@dataclass
class Streak:
    """One node's failures since its last success. Tasks are named by job and index."""

    failures: int = 0
    tasks: dict[tuple[int, int], None] = field(default_factory=dict)  # The latest that failed.
    strikes: set[tuple[int, int]] = field(default_factory=set)
    latest: str = ""


@dataclass
class NodeHealth:
    streaks: dict[str, Streak] = field(default_factory=dict)
    doubting: set[int] = field(default_factory=set)  # Jobs that may doubt a node.


def count(state: ClusterState, job: Job, result: Result) -> None:
    """Count a result for or against its node."""
    if not job.mode.blames_nodes:
        return
    if result.outcome == "ok":
        if state.part(NodeHealth).streaks or job.failing_on:
            _succeeded(state, job, result.node_id, result.task)
    elif result.outcome in _MAY_BE_THE_NODES_FAULT:
        _failed(state, job, result)


def clear(state: ClusterState, node: str) -> None:
    state.part(NodeHealth).streaks.pop(node, None)


def drop_doubts(state: ClusterState) -> None:
    """A job stops doubting a node when no other node is running anything that could decide."""
    doubting = state.part(NodeHealth).doubting
    for ident in sorted(doubting):
        if (job := state.jobs.get(ident)) is None or not job.doubts:
            doubting.remove(ident)
            continue
        for node in sorted(job.doubts):
            if not _runs_elsewhere(job, job.doubts):
                job.set_doubts(job.doubts - {node})


def _succeeded(state: ClusterState, job: Job, succeeded_on: str, task: int) -> None:
    clear(state, succeeded_on)
    if succeeded_on in job.failing_on:
        job.failing_on -= {succeeded_on}
    job.set_doubts(())
    for node, streak in sorted(state.part(NodeHealth).streaks.items()):
        if (job.id, task) in streak.tasks:
            streak.strikes.add((job.id, task))
        elif node in job.failing_on:
            own = [failed for ident, failed in streak.tasks if ident == job.id]
            if own and min(own) < task < max(own):
                # However many succeed between the same two failures, they are one sign.
                streak.strikes.add((job.id, max(failed for failed in own if failed < task)))
        is_broken = len(streak.strikes) >= STRIKES and streak.failures >= DOUBT_AFTER
        if is_broken and state.nodes.ensure(node).up:
            state.batch.events.faults[node] = (
                f"{streak.failures} tasks in a row failed here, while others of the same job "
                f"succeeded on other nodes (the latest: {streak.latest})"
            )


def _failed(state: ClusterState, job: Job, result: Result) -> None:
    health, node = state.part(NodeHealth), result.node_id
    if node not in health.streaks:  # A node that was doing well fails too, so it may be the job.
        job.set_doubts(())
        for other in health.streaks.keys() & job.failing_on:
            health.streaks[other].strikes.clear()
    streak = health.streaks.setdefault(node, Streak())
    streak.failures += 1
    streak.tasks[job.id, result.task] = None
    if len(streak.tasks) > REMEMBERED:
        del streak.tasks[next(iter(streak.tasks))]
    # Every user sees a node's reason, and a task's detail may quote its command or output.
    exited = f"it exited with status {result.exit_code}"
    streak.latest = exited if result.outcome == "exit" else result.outcome
    if node not in job.failing_on:
        job.failing_on |= {node}

    if streak.failures >= DOUBT_AFTER and _does_better_elsewhere(job):
        job.set_doubts(job.doubts | {node})
        health.doubting.add(job.id)
        for allocation in state.allocations_of(state.nodes[node]):
            if allocation.job == job.id:
                job.mode.wind_down(allocation)


def _does_better_elsewhere(job: Job) -> bool:
    """Whether it fails on at most half of the nodes that it has used, and runs on another."""
    used = job.failing_on.union(job.nodes)
    return 2 * len(job.failing_on) <= len(used) and _runs_elsewhere(job, job.failing_on)


def _runs_elsewhere(job: Job, than: Collection[str]) -> bool:
    return any(each.attempts and each.node not in than for each in job.allocations.values())
