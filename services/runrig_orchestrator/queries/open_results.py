"""An open job's final results, in the order that they came."""

from typing import Any

import sqlalchemy as sa

from runrig_orchestrator.jobs import lifecycle, open_jobs
from runrig_orchestrator.queries import listings
from runrig_orchestrator.storage import rows
from runrig_orchestrator.storage.tables import task_parents
from runrig_shared import limits
from runrig_shared.errors import NO_JOB, Refused
from runrig_shared.events.gateway import ListResults
from runrig_shared.events.views import ResultsListed
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.messaging.codec import unpack
from runrig_shared.service.database import select

AT_ONCE, AT_A_TIME = 5000, 100

_COLUMNS = {
    "tasks": "task",
    "attempts": "attempt",
    "node_ids": "node_id",
    "outcomes": "outcome",
    "exit_codes": "exit_code",
    "details": "detail",
    "stdout_sizes": "stdout_size",
    "stderr_sizes": "stderr_size",
    "stdouts": "stdout",
    "stderrs": "stderr",
}
# These are plain SQL, as a call waits for them.
_JOB = (
    'SELECT name, "user", state, total, running, pipeline, progress, dropped, upload '
    "FROM jobs JOIN definitions ON job = id WHERE id = ?"
)
_AFTER = (
    f"SELECT {', '.join(_COLUMNS.values())}, number, cached_from, cached_task FROM attempts "
    f"WHERE job = ? AND number > ? ORDER BY number LIMIT {AT_A_TIME}"
)
_RUNNING = "SELECT task FROM allocations WHERE job = ? AND task IS NOT NULL"
_PASSED_ON = (
    sa.select(task_parents.c.parent_task)
    .distinct()
    .where(
        task_parents.c.parent_job == sa.bindparam("job"),
        task_parents.c.parent_task.in_(sa.bindparam("tasks", expanding=True)),
    )
)


def answer(sql: sa.Connection, request: ListResults) -> ResultsListed:
    job = request.job
    if not (found := select(sql, _JOB, job)):
        raise Refused("not-found", f"there is no job {job}", NO_JOB)
    name, user, *shown, packed_progress, packed_dropped, upload = found[0]
    lifecycle.check_rights(request.caller, job, user)
    if upload != open_jobs.upload_of(job):
        raise Refused("conflict", f"job {job} was not open, so its results are not numbered")
    dropped, progress = unpack(packed_dropped), rows.unpack_progress(packed_progress)
    page: list[Any] = []
    size, last, more = 0, request.after, True
    while more and len(page) < AT_ONCE and size <= listings.PAGE_BYTES:
        some = select(sql, _AFTER, job, last)
        page += some
        size += sum([len(row[5]) + len(row[8]) + len(row[9]) for row in some])
        last, more = some[-1][-3] if some else last, len(some) == AT_A_TIME
    large = [row[0] for row in page if (row[6] or 0) > limits.INLINE_OUTPUT and row[3] == "ok"]
    return ResultsListed(
        ask=request.ask,
        job=progress.summary(job, name, user, *shown),
        next=last,
        untouched_from=progress.cursor,
        passed_on=tuple(sql.scalars(_PASSED_ON, {"job": job, "tasks": large})) if large else (),
        ran_as=tuple((row[0], *row[-2:]) for row in page if row[-1]) if progress.cached else (),
        running=tuple(n for (n,) in select(sql, _RUNNING, job)) if progress.last_child else (),
        dropped=dropped if len(IndexSet.from_runs(dropped)) != request.dropped else None,
        **dict(zip(_COLUMNS, zip(*page, strict=True), strict=False)),
    )
