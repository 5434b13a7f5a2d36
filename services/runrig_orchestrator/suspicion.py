"""Tells a broken node from a broken job, so that one node cannot burn a sweep or its retries.

A broken node fails fast, and so would take most of the work. After a few failures in a row, while
the job is doing no worse elsewhere, it gets one task for each result from another node. Each time
that such a result is a success, or that a task which failed there succeeds elsewhere, is a strike.
"""

from runrig_orchestrator import feeding
from runrig_orchestrator.allocation import Node
from runrig_orchestrator.books import Books
from runrig_orchestrator.changes import Result
from runrig_orchestrator.job import Job
from runrig_shared.core import Now

DOUBT_AFTER = 5  # failures in a row
STRIKES = 3
AVOID_FOR = 60.0  # a retry waits this long for another node, and then takes any
REMEMBERED = 100

# Running out of time or memory is the task's own doing, and a lost node is the census's affair.
_TELLING = ("exit", "signal", "start-failed")


def note(books: Books, job: Job, result: Result, now: Now) -> None:
    node = books.node(result.node_id)
    if result.outcome == "ok":
        if books.failing or job.failing_on:
            _succeeded(books, job, node, result.task)
    elif result.outcome in _TELLING:
        _failed(books, job, node, result.task, now)


def clear(books: Books, node: Node) -> None:
    node.failures, node.failed, node.strikes = 0, {}, 0
    books.failing.discard(node.id)


def end_back_off(books: Books, job: Job, task: int, now: Now) -> None:
    """A retry goes to another node, if there is one that could take it."""
    failed_on = job.requeued.backing_off[task]
    if avoid := _has_another_node(books, job, failed_on):
        books.avoiding.setdefault((job.id, failed_on), now.mono + AVOID_FOR)
    job.requeued.end_back_off(task, avoid)
    books.untold.jobs[job.id] = None


def relent(books: Books, now: Now) -> None:
    """Stop avoiding a node once there is nothing better to wait for."""
    for (ident, node), until in list(books.avoiding.items()):
        job = books.jobs.get(ident)
        if job and node in job.doubts and not _runs_elsewhere(books, job):
            job.doubts.remove(node)
            books.untold.jobs[ident] = None
        waiting = job is not None and node in job.requeued.avoided()
        if job and waiting and (now.mono >= until or not _has_another_node(books, job, node)):
            job.requeued.stop_avoiding(node)
            books.untold.jobs[ident], waiting = None, False
        if not waiting and not (job and node in job.doubts):
            del books.avoiding[ident, node]


def _succeeded(books: Books, job: Job, node: Node, task: int) -> None:
    clear(books, node)
    job.failing_on.discard(node.id)
    for suspect in (books.nodes[ident] for ident in sorted(books.failing)):
        if suspect.id in job.doubts or (job.id, task) in suspect.failed:
            suspect.strikes += 1
            if suspect.strikes >= STRIKES and suspect.failures >= DOUBT_AFTER and suspect.up:
                books.untold.faults[suspect.id] = (
                    f"{suspect.failures} tasks in a row failed here while job {job.id} succeeded "
                    f"on other nodes (the latest: {suspect.last_failure})"
                )
    job.doubts.clear()


def _failed(books: Books, job: Job, node: Node, task: int, now: Now) -> None:
    node.failures += 1
    node.last_failure = job.last_failure
    node.failed[job.id, task] = None
    if len(node.failed) > REMEMBERED:
        del node.failed[next(iter(node.failed))]
    books.failing.add(node.id)
    job.failing_on.add(node.id)
    if any(a.node not in job.failing_on for a in books.allocations_of(job) if a.attempts):
        if node.failures >= DOUBT_AFTER and 2 * len(job.failing_on) <= _nodes_used(books, job):
            job.doubts.add(node.id)
            books.avoiding.setdefault((job.id, node.id), now.mono + AVOID_FOR)
            for allocation in books.allocations_of(node):
                if allocation.job == job.id:
                    feeding.wind_down(books, allocation)
    else:  # it is failing wherever it runs
        job.doubts.clear()
        for ident in job.failing_on & books.failing:
            books.nodes[ident].strikes = 0


def _nodes_used(books: Books, job: Job) -> int:
    return len(job.failing_on.union(allocation.node for allocation in books.allocations_of(job)))


def _runs_elsewhere(books: Books, job: Job) -> bool:
    return any(a.attempts and a.node not in job.doubts for a in books.allocations_of(job))


def _has_another_node(books: Books, job: Job, failed_on: str) -> bool:
    return any(
        node.id != failed_on
        and node.info is not None
        and node.up
        and node.info.only_for in (None, job.user)
        and job.spec.folder not in node.missing_folders
        and node.info.capacity.holds(job.needs.room_on(node.info.capacity))
        for node in books.nodes.values()
    )
