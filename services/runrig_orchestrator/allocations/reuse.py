"""Queues the next jobs of a line in an allocation that one of them was given.

Brief jobs then follow each other as a sweep's tasks do, with no word from the feeder. It keeps the
say over order and shares: with any rival, an allocation goes back as soon as a sweep's would.
"""

from itertools import takewhile

from runrig_orchestrator.allocations import dispatch
from runrig_orchestrator.state import Allocation, ClusterState, Job
from runrig_orchestrator.state.allocation import Reuse
from runrig_shared.job.value_types import byte_length

LONGEST = 10.0  # Then a scheduler chooses again, and the caps are checked again.
LEAST_PACE = 1e-3  # A node needs about this long to go from one job to the next.
LINGER = 0.25  # While nobody waits, an empty allocation stays this long for its line's next job.
SHARED_FROM = 0.05  # Less work than this is not worth sharing among allocations.
GROWTH = 8  # So many jobs may be queued for each that has proved brief.


def begin(job: Job, allocation: Allocation) -> None:
    """Let a new allocation serve its job's line, if others wait in that."""
    if job.line and len(job.line.waiting) > 1:
        allocation.serves_line = True
        allocation.reuse = Reuse(job.line, job.spec.execution.env)
        job.line.allocations += 1


def feed(state: ClusterState, allocation: Allocation) -> None:
    job, reuse = state.jobs[allocation.job], allocation.reuse
    if _must_yield(state, job, allocation):
        job.mode.wind_down(allocation)
        return
    if reuse and not allocation.closed and not dispatch.is_stalled(state, job, allocation):
        jobs = _next_jobs(state, job, allocation, reuse)
        for each in jobs:
            state.lines.leave(each)
        state.allocations.queue_jobs(allocation, jobs)
    if allocation.closed or (allocation.reuse and allocation.attempts):
        return
    until = allocation.queue.moved_at + LINGER
    if (
        allocation.reuse
        and allocation.reuse.succeeded > 1
        and not state.lines
        and state.now.mono < until
    ):
        state.allocations.linger(allocation, until)
    else:
        state.allocations.close(allocation)


def wake_lingering(state: ClusterState) -> None:
    """Any job that waits is either given these allocations, or has them closed."""
    for ident, until in state.allocations.lingering.items():
        if state.lines or until <= state.now.mono:
            state.allocations.to_feed[ident] = None


def _must_yield(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    if state.paused_until is not None or dispatch.is_unwanted(state, job, allocation):
        return True
    if job.progress.time_changed:  # The node can be told only once no other job is behind it.
        return True
    return allocation.reuse is not None and _time_left(state, allocation, allocation.reuse) <= 0


def _time_left(state: ClusterState, allocation: Allocation, reuse: Reuse) -> float:
    most = dispatch.TENURE if state.lines.has_rival(reuse.line) else LONGEST
    return allocation.opened_at + most - state.now.mono


def _next_jobs(state: ClusterState, job: Job, allocation: Allocation, reuse: Reuse) -> list[Job]:
    line, held = reuse.line, len(allocation.attempts)
    ahead = min(job.mode.ahead_seconds, _time_left(state, allocation, reuse))
    pace = max(reuse.pace, LEAST_PACE)
    depth = min(1 + int(ahead / pace), GROWTH * reuse.succeeded)
    if not line.waiting or not depth or held > depth * 3 // 4:
        return []
    # Near the end, leave the other allocations their part.
    part = max(-(-len(line.waiting) // line.allocations), int(SHARED_FROM / pace))
    count = min(depth - held, part)
    first_outside = state.lines.first_outside(line)
    in_turn = takewhile(lambda n: (*line.priorities, n) < first_outside, line.waiting[:count])
    taken, most_bytes = (
        list[Job](),
        dispatch.ORDER_BYTES // depth,
    )  # A snapshot holds them all at once.
    env, env_bytes = None, 0
    for each in map(state.jobs.__getitem__, in_turn):
        execution = each.spec.execution
        if execution.env is not env:
            env, env_bytes = execution.env, byte_length([*execution.env, *execution.env.values()])
        own_bytes = byte_length(execution.command + each.spec.files.outputs)
        if (held or taken) and env_bytes + own_bytes > most_bytes:
            break
        taken.append(each)
    return taken
