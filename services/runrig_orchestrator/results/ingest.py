"""Takes in what nodes report of their allocations, and hands each result to its job's mode."""

from typing import get_args

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.results import successes
from runrig_orchestrator.state import Allocation, ClusterState, EndedAttempt, Job, Result
from runrig_shared import routing_keys
from runrig_shared.events.agent import Notice, Results, ResultsReported

_NOTICES = frozenset(get_args(Notice))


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
    job, positions = state.jobs[allocation.job], list(allocation.attempts)
    attempts = [state.allocations.end_attempt(allocation, p, ran=False) for p in positions]
    if lost is None:
        job.mode.take_back(allocation, attempts)
    else:
        for attempt in attempts:
            result = Result(*_whose(allocation, attempt), True, "lost", detail=lost)
            job.mode.conclude(allocation, attempt, result)
    state.allocations.release(allocation, lost)
    lifecycle.review(state, job)


def _refuse(state: ClusterState, node: str) -> None:
    if routing_keys.is_untrusted(node):
        state.batch.events.offences[node, "not-held"] += 1


def _apply(state: ClusterState, allocation: Allocation, report: Results) -> None:
    job, node = state.jobs[allocation.job], state.nodes[allocation.node]
    knew_pace = job.task_seconds is not None
    if successes.are_plain(state, job, allocation, report):
        successes.take(state, job, allocation, report)
    else:
        _take_each(state, job, allocation, report)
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
        lifecycle.review(state, job)


def _take_each(state: ClusterState, job: Job, allocation: Allocation, report: Results) -> None:
    returned, seen = [], allocation.queue.reported - report.first
    rows = list(zip(*(getattr(report, column) for column in Results.COLUMNS), strict=True))
    for row, (position, outcome, *rest, cause) in enumerate(rows[seen:], seen):
        if outcome in _NOTICES:
            _take_notice(state, job, allocation, report, row)
        elif position not in allocation.attempts:
            _refuse(state, allocation.node)
        elif outcome == "returned":
            returned.append(state.allocations.end_attempt(allocation, position, ran=False))
        else:
            attempt = state.allocations.end_attempt(allocation, position, ran=True)
            result = Result(*_whose(allocation, attempt), True, outcome, *rest)
            result = result._replace(cause=cause) if cause else result
            job.mode.conclude(allocation, attempt, result)
    if returned:
        job.mode.take_back(allocation, returned)


def _take_notice(
    state: ClusterState, job: Job, allocation: Allocation, report: Results, row: int
) -> None:
    if allocation.untrusted:
        _refuse(state, allocation.node)
    elif report.outcomes[row] == "setting-up":
        state.allocations.set_setting_up(allocation, report.positions[row], report.details[row])
    elif report.outcomes[row] == "set-up":
        state.allocations.set_setting_up(allocation, None)
    else:
        job.mode.take_notice(allocation, report, row)


def _whose(allocation: Allocation, attempt: EndedAttempt) -> tuple[int, int, int, str, str]:
    number = attempt.tries.attempts
    return allocation.tenancy.job, attempt.task, number, allocation.node_name, allocation.node
