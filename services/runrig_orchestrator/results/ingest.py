"""Takes in what nodes report of their allocations, and hands each result to its job's mode."""

from collections import defaultdict
from typing import get_args

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.results import successes, use
from runrig_orchestrator.state import Allocation, ClusterState, EndedAttempt, Job, Result
from runrig_shared import routing_keys
from runrig_shared.events.agent import Notice, Results, ResultsReported

_NOTICES = frozenset(get_args(Notice))

Returned = dict[int, list[EndedAttempt]]  # The attempts that never started, by job.


def take(state: ClusterState, event: ResultsReported) -> None:
    for report in event.results:
        allocation = state.allocations.get(report.allocation)
        unheard_of = report.allocation >= state.allocations.next_id
        if allocation is None and not (unheard_of and routing_keys.is_untrusted(event.node)):
            state.batch.order(event.node, report.allocation)
        elif allocation is None or allocation.node != event.node:
            _refuse(state, event.node)
        elif report.first <= allocation.queue.reported:
            _apply(state, allocation, report)


def end(state: ClusterState, allocation: Allocation, lost: str | None) -> None:
    """Free an allocation's room. Unless it was `lost`, the attempts still in it never started."""
    positions = list(allocation.attempts)
    attempts = [state.allocations.end_attempt(allocation, p, ran=False) for p in positions]
    if lost is None:
        returned: Returned = defaultdict(list, {allocation.job: []})
        for attempt in attempts:
            returned[_unqueue(state, allocation, attempt.position)].append(attempt)
        _take_back(state, allocation, returned)
    else:
        for attempt in attempts:
            job = _serve(state, allocation, attempt.position)
            result = Result(*_whose(allocation, attempt), True, "lost", detail=lost)
            job.mode.conclude(allocation, attempt, result)
    state.allocations.release(allocation, lost)
    lifecycle.review(state, state.jobs[allocation.job])


def _serve(state: ClusterState, allocation: Allocation, position: int, ran_for: float = 0) -> Job:
    """Return the job whose attempt this is. If it was queued behind another, its turn has come."""
    if position in allocation.queue.jobs:
        before = state.jobs[allocation.job]
        state.allocations.hand_over(allocation, position, ran_for)
        lifecycle.review(state, before)
    return state.jobs[allocation.job]


def _unqueue(state: ClusterState, allocation: Allocation, position: int) -> int:
    is_queued = position in allocation.queue.jobs
    return state.allocations.unqueue(allocation, position).id if is_queued else allocation.job


def _take_back(state: ClusterState, allocation: Allocation, returned: Returned) -> None:
    for ident, attempts in returned.items():
        state.jobs[ident].mode.take_back(allocation, attempts)
        if ident != allocation.job:
            lifecycle.review(state, state.jobs[ident])


def _refuse(state: ClusterState, node: str) -> None:
    if routing_keys.is_untrusted(node):
        state.batch.events.offences[node, "not-held"] += 1


def _apply(state: ClusterState, allocation: Allocation, report: Results) -> None:
    job, node = state.jobs[allocation.job], state.nodes[allocation.node]
    knew_pace = job.task_seconds is not None
    if successes.are_plain(state, job, allocation, report):
        successes.take(state, job, allocation, report)
    else:
        _take_each(state, allocation, report)
        job = state.jobs[allocation.job]
    state.allocations.confirm(allocation, report.first + len(report.positions))
    # Schedulers go by when each long task began, and fill an untrusted node's buffer.
    if not knew_pace or not job.is_brief or allocation.untrusted:
        node.load_changed()
    if report.end == "no-folder" and (key := job.needs.folder_key):
        node.lacks_folder(key)
        if job.progress.early_failures == 0 and job.held == 1:
            job.edit().started = None  # Nothing of it has run after all.
    if report.end == "lost":
        end(state, allocation, f"its runner on {allocation.node_name} died")
    elif report.end:
        end(state, allocation, None)
    else:
        lifecycle.review(state, _serve(state, allocation, next(iter(allocation.attempts), -1)))


def _take_each(state: ClusterState, allocation: Allocation, report: Results) -> None:
    returned: Returned = defaultdict(list)
    seen = allocation.queue.reported - report.first
    rows = list(zip(*(getattr(report, column) for column in Results.COLUMNS), strict=True))
    for row, (position, outcome, *rest, cause) in enumerate(rows[seen:], seen):
        if outcome in _NOTICES:
            _take_notice(state, allocation, report, row)
        elif position not in allocation.attempts:
            _refuse(state, allocation.node)
        elif outcome == "returned":
            attempt = state.allocations.end_attempt(allocation, position, ran=False)
            returned[_unqueue(state, allocation, position)].append(attempt)
        else:
            job = _serve(state, allocation, position, report.durations[row])
            attempt = state.allocations.end_attempt(allocation, position, ran=True)
            result = Result(*_whose(allocation, attempt), True, outcome, *rest)
            result = result._replace(cause=cause) if cause else result
            gpu = report.gpu_uses[row] if report.gpu_uses else use.NO_GPU_USE
            if report.gpu_uses and not allocation.untrusted:
                result = result._replace(gpu_time=gpu.time, peak_gpu_memory=gpu.peak_memory)
            measured = (
                (report.durations[row],),
                (report.cpu_times[row],),
                (report.peak_memories[row],),
            )
            use.count(job, allocation, *measured, gpu)
            job.mode.conclude(allocation, attempt, result)
            allocation.learn(result)
    _take_back(state, allocation, returned)


def _take_notice(state: ClusterState, allocation: Allocation, report: Results, row: int) -> None:
    if allocation.untrusted:
        _refuse(state, allocation.node)
    elif report.outcomes[row] == "setting-up":
        state.allocations.set_setting_up(allocation, report.positions[row], report.details[row])
    elif report.outcomes[row] == "set-up":
        state.allocations.set_setting_up(allocation, None)
    else:
        state.jobs[allocation.job].mode.take_notice(allocation, report, row)


def _whose(allocation: Allocation, attempt: EndedAttempt) -> tuple[int, int, int, str, str]:
    number = attempt.tries.attempts
    return allocation.tenancy.job, attempt.task, number, allocation.node_name, allocation.node
