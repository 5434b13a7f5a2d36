"""Takes in what nodes report of their allocations."""

from typing import get_args

from runrig_orchestrator import drivers, lifecycle, outcomes, workers
from runrig_orchestrator.allocation import Allocation, Attempt
from runrig_orchestrator.books import Books, Draft
from runrig_orchestrator.changes import Result
from runrig_orchestrator.job import EARLY_FAILURES, Job
from runrig_shared.core import Now
from runrig_shared.events.agent import Notice, Results, ResultsReported
from runrig_shared.ranges import IndexSet
from runrig_shared.units import plural

LOOK_AGAIN = 30.0  # a missing folder may be made or mounted

_NOTICES = frozenset(get_args(Notice))


def take(books: Books, event: ResultsReported, now: Now) -> None:
    for report in event.results:
        allocation = books.allocations.get(report.allocation)
        if allocation is None:
            books.untold.orders[event.node].setdefault(report.allocation, Draft())
        elif allocation.node == event.node and report.first <= allocation.reported:
            _apply(books, allocation, report, now)


def _apply(books: Books, allocation: Allocation, report: Results, now: Now) -> None:
    job = books.jobs[allocation.job]
    had_work, knew_pace = bool(allocation.attempts), job.task_seconds is not None
    returned = []
    rows = list(zip(*(getattr(report, column) for column in Results.COLUMNS), strict=True))
    for position, outcome, *rest in rows[allocation.reported - report.first :]:
        allocation.reported += 1
        if outcome in _NOTICES:
            _take_notice(books, job, allocation, report, allocation.reported - 1 - report.first)
        elif (attempt := allocation.attempts.pop(position, None)) is None:
            continue
        elif outcome == "returned":
            returned.append((position, attempt))
        else:
            result = Result(*_whose(allocation, attempt), True, outcome, *rest)
            outcomes.conclude(books, allocation, position, attempt, result, now)
            allocation.start_task(now)
    _give_back(books, allocation, returned)
    job.running -= had_work and not allocation.attempts
    books.recount(allocation)
    books.order(allocation)
    books.touch(job)
    books.to_feed[allocation.id] = None
    if not knew_pace or not job.is_brief:  # schedulers go by when each long task began
        books.untold.nodes[allocation.node] = None

    if report.end == "no-folder" and job.spec.folder:
        books.nodes[allocation.node].missing_folders[job.spec.folder] = now.mono + LOOK_AGAIN
        if job.progress.early_failures == 0 and len(job.allocations) == 1:
            job.progress.started = None  # nothing of it has run after all
    if report.end:
        died = f"its runner on {allocation.node_name} died" if report.end == "lost" else None
        end(books, allocation, died, now)
    else:
        _review(books, job, now)


def _take_notice(books: Books, job: Job, allocation: Allocation, report: Results, row: int) -> None:
    kind = report.outcomes[row]
    if kind == "items":
        drivers.take(books, job, allocation, report.stdouts[row], last=False)
    elif job.spec.worker and kind == "ready":
        workers.take_ready(books, job, allocation, report.durations[row], books.now)
    elif job.spec.worker:
        workers.set_initialising(books, job, allocation, True, books.now)


def end(books: Books, allocation: Allocation, lost: str | None, now: Now) -> None:
    """Free the room. Unless it was `lost`, the attempts still in it never started."""
    job = books.jobs[allocation.job]
    attempts, allocation.attempts = list(allocation.attempts.items()), {}
    job.running -= bool(attempts)
    if lost is None:
        _give_back(books, allocation, attempts)
    else:
        for position, attempt in attempts:
            result = Result(*_whose(allocation, attempt), True, "lost", detail=lost)
            outcomes.conclude(books, allocation, position, attempt, result, now)
    books.remove_allocation(allocation)
    _review(books, job, now)


def _whose(allocation: Allocation, attempt: Attempt) -> tuple[int, int, int, str, str]:
    return (
        allocation.job,
        attempt.task,
        attempt.tries.attempts,
        allocation.node_name,
        allocation.node,
    )


def _give_back(books: Books, allocation: Allocation, attempts: list[tuple[int, Attempt]]) -> None:
    job, cancelled = books.jobs[allocation.job], []
    for position, (task, tries) in attempts:
        if position in allocation.cancelled:
            cancelled.append(task)
        else:
            books.requeue(job, task, tries._replace(attempts=tries.attempts - 1))
    if cancelled:
        job.drop(IndexSet.of(cancelled))
        books.unsaved.dropped[job.id] = job


def _review(books: Books, job: Job, now: Now) -> None:
    progress, limit = job.progress, job.spec.max_failures
    failed = progress.failed - job.failed_before
    if (job.unfinished or progress.open) and not progress.stop:
        if limit and failed >= limit:
            reason = f"{plural(failed, 'task')} failed, and --max-failures is {limit}"
            lifecycle.stop(books, job, reason, "failed")
        elif (progress.early_failures or 0) >= EARLY_FAILURES and _is_worth_holding(job):
            reason = f"its first {EARLY_FAILURES} tasks all failed (the latest: {job.last_failure})"
            lifecycle.hold(books, job, reason)
    lifecycle.end_if_done(books, job, now)


def _is_worth_holding(job: Job) -> bool:
    """The caller of a function hears of each failure, and would only be kept waiting."""
    return job.may_start and job.untried > 0 and not job.spec.function
