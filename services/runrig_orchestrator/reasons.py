"""The orchestrator's part of `runrig why`: everything but the wait for room."""

import math
from collections.abc import Iterator

from runrig_orchestrator.books import Books
from runrig_orchestrator.changes import FailureCauses, JobById, Past
from runrig_orchestrator.job import Job
from runrig_shared.core import Effects, Now, Steps, read
from runrig_shared.errors import Refusal
from runrig_shared.events.gateway import ExplainJob
from runrig_shared.events.orchestrator import JobExplained, JobSummary
from runrig_shared.events.values import Reason
from runrig_shared.units import format_time, plural


def explain(books: Books, request: ExplainJob, now: Now) -> Effects:
    yield from books.save()
    if (past := (yield from read(JobById(request.job)))) is None:
        raise Refusal("not-found", f"there is no job {request.job}")
    summary = past.summary
    failures = yield from _failures(summary)
    wants_room = False
    if books.is_live(summary.id):
        job = books.jobs[summary.id]
        reasons = [*_live(books, job, now), *failures]
        wants_room = job.wanted > len(job.allocations) and not books.paused_until
    else:
        reasons = [*_ended(past), *failures]
    yield JobExplained(ask=request.ask, job=summary, reasons=tuple(reasons), wants_room=wants_room)


def _live(books: Books, job: Job, now: Now) -> Iterator[Reason]:
    progress = job.progress
    if progress.stop:
        yield Reason(code="stopping", text=f"Its tasks are being stopped: {progress.stop}.")
    if progress.hold:
        yield Reason(
            code="held",
            text=f"The reason: {progress.hold}. `runrig release {job.id}` lets it go on.",
        )
    for parent in sorted(job.waits_for):
        until = "succeed" if parent in job.spec.after else "end"
        yield Reason(
            code="dependency",
            text=f"It waits for job {parent} to {until}, which is {books.jobs[parent].state}.",
        )
    if job.ready and books.paused_until:
        yield Reason(code="paused", text="The cluster is shutting down, and starts nothing.")
    if job.ready and len(job.allocations) >= (job.spec.max_running or math.inf):
        yield Reason(
            code="max-running", text=f"It is at its --max-running of {job.spec.max_running}."
        )
    if failed := len(job.requeued.backing_off):
        due = min(at for at, ident, _ in books.back_offs if ident == job.id) - now.mono
        yield Reason(
            code="back-off",
            text=f"{plural(failed, 'task')} failed ({job.last_failure}) and will be "
            f"tried again, the next in {format_time(max(0, due))}.",
        )
    cramped = [info for ident in sorted(job.cramped) if (info := books.node(ident).info)]
    for info in cramped[:5] if job.ready else ():
        text = f"Its files do not fit on the disk of {info.name}: {dict(info.cramped)[job.id]}."
        yield Reason(code="no-space", text=text)
    if outgrown := len(job.requeued.outgrown):
        yield Reason(
            code="memory-growth",
            text=f"{plural(outgrown, 'task')} ran out of memory, and will be tried again with "
            "more once the others have started.",
        )
    nodes = (books.nodes[allocation.node].info for allocation in books.allocations_of(job))
    for name in sorted({info.name for info in nodes if info and not info.connected}):
        yield Reason(code="no-agent", text=f"It has a task on {name}, whose agent has stopped.")
    if evicted := [a for a in books.allocations_of(job) if a.evicted_for is not None]:
        other = f" for job {evicted[0].evicted_for}" * bool(evicted[0].evicted_for)
        yield Reason(
            code="evicting",
            text=f"It has {plural(len(evicted), 'task')} being evicted{other}, to start again.",
        )
    if job.running and job.spec.reservation:
        held = ", ".join(sorted(each.node_name for each in books.allocations_of(job)))
        part = f": {job.running:,} of {plural(job.total, 'node')}" * (job.running < job.total)
        yield Reason(code="reserved", text=f"It holds {held} for the jobs of {job.user}{part}.")
    elif job.running:
        names = sorted({a.node_name for a in books.allocations_of(job) if a.attempts})
        where = ", ".join(names) if len(names) <= 5 else plural(len(names), "node")
        yield Reason(
            code="running", text=f"It has {plural(job.running, 'task')} running on {where}."
        )


def _ended(past: Past) -> Iterator[Reason]:
    summary, tasks = past.summary, past.summary.tasks
    if summary.state == "succeeded":
        yield Reason(code="succeeded", text="Every task succeeded.")
    elif past.progress.dropped_as == "dependency-failed":
        yield Reason(code="dependency-failed", text=f"It never ran: {summary.reason}.")
    elif summary.reason:
        code = "max-failures" if summary.state == "failed" else "cancelled"
        yield Reason(code=code, text=f"It was stopped: {summary.reason}.")
    elif tasks.total > 1 or not tasks.failed:
        yield Reason(
            code=summary.state,
            text=f"Of {plural(tasks.total, 'task')}, {tasks.failed:,} failed and "
            f"{tasks.cancelled:,} were cancelled.",
        )


def _failures(summary: JobSummary) -> Steps[list[Reason]]:
    if not summary.tasks.failed:
        return []
    reasons = []
    for count, first in (yield from read(FailureCauses(summary.id))):
        who = "It" if summary.tasks.total == 1 else f"Task {first.task}"
        others = f" {count - 1:,} more ended the same way." if count > 1 else ""
        text = f"{who} failed on {first.node}: {first.detail or first.outcome}.{others}"
        reasons.append(Reason(code=first.outcome, text=text))
    return reasons
