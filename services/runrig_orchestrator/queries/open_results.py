"""An open job's final results, in the order that they came."""

from typing import Any

import sqlalchemy as sa

from runrig_orchestrator.jobs import lifecycle, open_jobs
from runrig_orchestrator.queries import listings
from runrig_orchestrator.storage import rows
from runrig_orchestrator.storage.tables import (
    allocations,
    attempts,
    definitions,
    jobs,
    task_parents,
)
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ListResults
from runrig_shared.events.views import ResultsListed
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.messaging.codec import unpack

AT_ONCE, AT_A_TIME = 5000, 50

_COLUMNS = {
    "tasks": attempts.c.task,
    "attempts": attempts.c.attempt,
    "node_ids": attempts.c.node_id,
    "outcomes": attempts.c.outcome,
    "exit_codes": attempts.c.exit_code,
    "details": attempts.c.detail,
    "stdout_sizes": attempts.c.stdout_size,
    "stderr_sizes": attempts.c.stderr_size,
    "stdouts": attempts.c.stdout,
    "stderrs": attempts.c.stderr,
}
_JOB = (
    sa.select(jobs, definitions.c.dropped, definitions.c.upload)
    .join_from(jobs, definitions, jobs.c.id == definitions.c.job)
    .where(jobs.c.id == sa.bindparam("job"))
)
_AFTER = (
    sa.select(*_COLUMNS.values(), attempts.c.number)
    .add_columns(attempts.c.cached_from, attempts.c.cached_task)
    .where(attempts.c.job == sa.bindparam("job"), attempts.c.number > sa.bindparam("after"))
    .order_by(attempts.c.number)
    .limit(AT_ONCE)
)
_PASSED_ON = sa.select(task_parents.c.parent_task.distinct()).where(
    task_parents.c.parent_job == sa.bindparam("job"),
    task_parents.c.parent_task.in_(sa.bindparam("tasks", expanding=True)),
)
_RUNNING = sa.select(allocations.c.task).where(
    allocations.c.job == sa.bindparam("job"), allocations.c.task.is_not(None)
)


def answer(sql: sa.Connection, request: ListResults) -> ResultsListed:
    if (job := sql.execute(_JOB, {"job": request.job}).first()) is None:
        raise Refused("not-found", f"there is no job {request.job}")
    lifecycle.check_rights(request.caller, job.id, job.user)
    if job.upload != open_jobs.upload_of(job.id):
        raise Refused("conflict", f"job {job.id} was not open, so its results are not numbered")
    page: list[Any] = []
    size = 0
    with sql.execute(_AFTER, {"job": job.id, "after": request.after}) as found:
        for some in found.partitions(AT_A_TIME):
            page += some
            size += sum([len(row[5]) + len(row[8]) + len(row[9]) for row in some])
            if size > listings.PAGE_BYTES:
                break
    dropped, progress = unpack(job.dropped), rows.unpack_progress(job.progress)
    large = [row[0] for row in page if (row[6] or 0) > limits.INLINE_OUTPUT and row[3] == "ok"]
    return ResultsListed(
        ask=request.ask,
        job=rows.summary_from(job),
        next=page[-1].number if page else request.after,
        untouched_from=progress.cursor,
        passed_on=tuple(sql.scalars(_PASSED_ON, {"job": job.id, "tasks": large})) if large else (),
        ran_as=tuple((row[0], *row[-2:]) for row in page if row[-1]) if progress.cached else (),
        running=tuple(sql.scalars(_RUNNING, {"job": job.id})) if progress.last_child else (),
        dropped=dropped if len(IndexSet.from_runs(dropped)) != request.dropped else None,
        **dict(zip(_COLUMNS, zip(*page, strict=True), strict=False)),
    )
