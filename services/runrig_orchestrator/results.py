"""What a result means for its task: final, tried again, or requeued."""

from runrig_orchestrator import growth, lifecycle, suspicion
from runrig_orchestrator.allocation import Allocation, Attempt
from runrig_orchestrator.books import Books, Draft
from runrig_orchestrator.changes import Result
from runrig_orchestrator.job import EARLY_FAILURES, Job
from runrig_shared.core import Now
from runrig_shared.events.agent import Results, ResultsReported
from runrig_shared.ranges import IndexSet
from runrig_shared.units import format_size, plural

MAX_LOSSES = 5
FIRST_BACK_OFF = 1.0
LONGEST_BACK_OFF = 300.0
LOOK_AGAIN = 30.0  # a missing folder may be made or mounted
FAILED_TRIAL = 10  # it counts as this many times slower than usual, or the trial would never end


def back_off(failures: int) -> float:
    return min(LONGEST_BACK_OFF, FIRST_BACK_OFF * 2.0 ** min(failures - 1, 20))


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
        if (attempt := allocation.attempts.pop(position, None)) is None:
            continue
        if outcome == "returned":
            returned.append((position, attempt))
        else:
            result = Result(*_whose(allocation, attempt), True, outcome, *rest)
            _conclude(books, allocation, position, attempt, result, now)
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
            _conclude(books, allocation, position, attempt, result, now)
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


def _conclude(
    books: Books, allocation: Allocation, position: int, attempt: Attempt, result: Result, now: Now
) -> None:
    job, (task, tries) = books.jobs[allocation.job], attempt
    progress = job.progress
    if result.io_bytes:
        books.meter.add_io((job.user, job.spec.project), result.io_bytes)
    if allocation.room.parts or allocation.choice:
        result = _with_devices(books, job, allocation, result)
    if result.duration is not None and result.outcome not in ("cancelled", "lost"):
        usual = result.duration if job.task_seconds is None else job.task_seconds
        job.task_seconds = 0.8 * usual + 0.2 * result.duration

    if job.spec.reservation and result.outcome == "timeout":  # it has simply run its course
        result = result._replace(outcome="ok", signal=None, detail="")
    if result.outcome != "ok":
        job.last_failure = result.detail or result.outcome
    if position not in allocation.cancelled:
        suspicion.note(books, job, result, now)

    if result.outcome == "ok":
        progress.succeeded += 1
        progress.early_failures = None
    elif position in allocation.cancelled:
        progress.cancelled += 1
        result = result._replace(outcome="cancelled")
    elif result.outcome in ("lost", "cancelled"):
        result = _requeue(books, job, allocation, attempt, result)
        progress.failed += result.final
    elif memory := growth.more_memory(books, job, allocation, result):
        books.requeue(job, task, tries._replace(memory=memory))
        detail = f"{result.detail}, so it is tried again with {format_size(memory)}"
        result = result._replace(final=False, detail=detail)
    else:
        if progress.early_failures is not None and not tries.failures:
            progress.early_failures += 1
        tries = tries._replace(failures=tries.failures + 1)
        if tries.failures <= job.spec.retries:
            books.back_off(job, task, tries, allocation.node, now.mono + back_off(tries.failures))
            result = result._replace(final=False)
        progress.failed += result.final
    books.unsaved.results.append(result)


def _requeue(
    books: Books, job: Job, allocation: Allocation, attempt: Attempt, result: Result
) -> Result:
    planned, (task, tries) = result.outcome == "cancelled", attempt
    tries = tries._replace(losses=tries.losses + (not planned))
    _, more, of_its_files = result.detail.partition("; ")
    cause = _why_stopped(allocation) + more + of_its_files if planned else result.detail
    if not job.spec.requeue:
        cause += ", and the job has --no-requeue"
    elif tries.losses >= MAX_LOSSES:
        cause += f": the task has now been lost {tries.losses} times, so it is not tried again"
    else:
        books.requeue(job, task, tries)
    return result._replace(outcome="lost", detail=cause, final=task not in job.requeued.tries)


def _with_devices(books: Books, job: Job, allocation: Allocation, result: Result) -> Result:
    choice, failed = allocation.choice, result.outcome not in ("ok", "cancelled", "lost")
    result = result._replace(gpus=" ".join(allocation.gpus))
    if failed and books.nodes[allocation.node].has_lost_gpu_of(allocation):
        detail = f"its GPU on {allocation.node_name} disappeared"
        result, failed = result._replace(outcome="lost", detail=detail), False
    if choice is None:
        return result
    if result.duration and result.outcome == "ok":
        books.untold.runs.setdefault(allocation, []).append(result.duration)
    elif failed and choice.trial and job.task_seconds:
        books.untold.runs.setdefault(allocation, []).append(FAILED_TRIAL * job.task_seconds)
    return result._replace(version=choice.version.id)


def _why_stopped(allocation: Allocation) -> str:
    if allocation.evicted_for is None:
        return "it was stopped with its node"
    return "it was evicted" + f" for job {allocation.evicted_for}" * bool(allocation.evicted_for)


def _review(books: Books, job: Job, now: Now) -> None:
    progress, limit = job.progress, job.spec.max_failures
    failed = progress.failed - job.failed_before
    if job.unfinished and not progress.stop:
        if limit and failed >= limit:
            reason = f"{plural(failed, 'task')} failed, and --max-failures is {limit}"
            lifecycle.stop(books, job, reason, "failed")
        elif (progress.early_failures or 0) >= EARLY_FAILURES and job.open and job.untried:
            reason = f"its first {EARLY_FAILURES} tasks all failed (the latest: {job.last_failure})"
            lifecycle.hold(books, job, reason)
    lifecycle.end_if_done(books, job, now)
