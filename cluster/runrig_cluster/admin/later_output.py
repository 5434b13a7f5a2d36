"""Deletes the output in a backup that is newer than its database, which was read first.

A restored cluster gives those jobs' ids and those attempts' numbers out again. What was stored
under them would then pass for the output of the new ones, which may be another user's.
"""

from functools import partial
from pathlib import Path

import sqlalchemy as sa

from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.store import FileStore
from runrig_gateway.log_files import LogFiles
from runrig_orchestrator.storage.tables import allocations, attempts, jobs, replica_sets
from runrig_shared.service.database import SqlStore


def delete(orchestrator: SqlStore, output: Path) -> None:
    sql, logs = orchestrator.sql, LogFiles(output)
    next_job = orchestrator.fact("next_job", 1)
    for kept in (logs, Checkpoints(FileStore(output))):
        for job in kept.jobs():
            if job >= next_job:
                kept.delete_job(job)
    unfinished = set(sql.scalars(sa.select(jobs.c.id).where(jobs.c.ended.is_(None))))
    for job in unfinished.intersection(logs.jobs()):
        logs.keep_only(job, partial(_had_begun, sql, job))


def _had_begun(sql: sa.Connection, job: int, task: int, attempt: int) -> bool:
    def of_task(table: sa.Table, what: sa.ColumnElement[int]) -> int:
        return sql.scalar(sa.select(what).where(table.c.job == job, table.c.task == task)) or 0

    ended = of_task(attempts, sa.func.max(attempts.c.attempt))
    if attempt <= ended or of_task(replica_sets, sa.func.count()):  # Replicas get their rows late.
        return True
    return attempt == ended + 1 and bool(of_task(allocations, sa.func.count()))
