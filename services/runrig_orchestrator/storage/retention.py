"""Deletes jobs past `keep_finished`, a slice at a time."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from runrig_orchestrator.state.changes import Expired
from runrig_orchestrator.storage import lookups, rows, scattered_jobs, tables
from runrig_orchestrator.storage.tables import attempts, definitions, item_pages, jobs, replica_sets
from runrig_shared.service.database import select

JOBS_AT_ONCE = 100
ATTEMPTS_AT_ONCE = 10_000

_LEFT_OVER = sa.select(tables.deleted_jobs.c.job)
_WITH_A_JOB = (
    tables.kept_jobs,
    *(definitions, tables.dependencies, tables.secret_ids, tables.manifests),
    *(tables.assignments, tables.ranks, tables.notes, tables.cache_keys, tables.task_parents),
    *(tables.executor_keys, tables.call_keys, tables.use_histories),
)


def expired(before: float) -> sa.Select[int]:
    """A job is kept while a retry of it is, which shows its results, or a recheck runs.

    So it is while a job shows its results as cached, or a live one depends on it. A pipeline's
    jobs are kept until the last of them has expired, and `runrig keep` on one keeps them all.
    """
    other = jobs.alias("other")
    is_recent = other.c.ended.is_(None) | (other.c.ended >= before)
    is_kept = other.c.id.in_(sa.select(tables.kept_jobs.c.job))
    is_live_child = (other.c.id == tables.dependencies.c.job) & other.c.ended.is_(None)
    is_running = replica_sets.c.job == definitions.c.job
    return sa.select(jobs.c.id).where(
        jobs.c.ended < before,
        ~sa.exists().where(tables.kept_jobs.c.job == jobs.c.id),
        ~sa.exists().where(definitions.c.retry_of == jobs.c.id),
        ~sa.exists().where(tables.allocations.c.job == jobs.c.id),
        ~sa.exists().where(replica_sets.c.job == jobs.c.id),
        ~sa.exists().where(definitions.c.rechecks == jobs.c.id, is_running),
        ~sa.exists().where(other.c.pipeline == jobs.c.pipeline, is_recent | is_kept),
        ~sa.exists().where(attempts.c.cached_from == jobs.c.id),
        ~sa.exists().where(tables.dependencies.c.parent == jobs.c.id, is_live_child),
    )


def any_expired(sql: sa.Connection, before: float) -> bool:
    return any(sql.scalar(each.limit(1)) is not None for each in (_LEFT_OVER, expired(before)))


def delete_expired(sql: sa.Connection, change: Expired) -> None:
    sql.execute(item_pages.delete().where(item_pages.c.unclaimed_since < change.uploads_before))
    budget = delete_leftovers(sql)
    for job in sql.scalars(expired(change.jobs_before).limit(JOBS_AT_ONCE)).all():
        if (budget := _delete_attempts(sql, job, budget)) < 0:
            return
        delete_all_but_attempts(sql, job)


def delete_leftovers(sql: sa.Connection) -> int:
    """Delete some attempts of the jobs that users have deleted. Give what is left of the slice."""
    budget = ATTEMPTS_AT_ONCE
    for job in sql.scalars(_LEFT_OVER.limit(10 * JOBS_AT_ONCE)).all():
        if (budget := _delete_attempts(sql, job, budget)) < 0:
            break
        sql.execute(tables.deleted_jobs.delete().filter_by(job=job))
    return budget


def delete_all_but_attempts(sql: sa.Connection, job: int) -> None:
    upload = sql.scalar(sa.select(definitions.c.upload).where(definitions.c.job == job))
    _delete_own_digests(sql, job)
    sql.execute(jobs.delete().where(jobs.c.id == job))
    for table in _WITH_A_JOB:
        sql.execute(table.delete().where(table.c.job == job))
    if upload and not sql.scalar(sa.select(sa.exists().where(definitions.c.upload == upload))):
        sql.execute(item_pages.delete().where(item_pages.c.upload == upload))
    scattered_jobs.of(sql).forget([job])


def helpers_of(sql: sa.Connection, served: Iterable[int]) -> Iterator[int]:
    """Yield these jobs' drivers and validators, which listings hide."""
    for job in served:
        for (blob,) in select(sql, "SELECT progress FROM jobs WHERE id = ?", job):
            progress = rows.unpack_progress(blob)
            yield from filter(None, (progress.driver_job, progress.validator_job))


def _delete_attempts(sql: sa.Connection, job: int, budget: int) -> int:
    """Give what is left of the budget. It is negative if the job still has attempts."""
    if budget < 0:
        return budget
    own = attempts.c.job == job
    tasks = sa.select(attempts.c.task).where(own).order_by(attempts.c.task)
    if (last := sql.scalar(tasks.offset(budget).limit(1))) is not None:
        sql.execute(attempts.delete().where(own, attempts.c.task <= last))
        return -1
    return budget - sql.execute(attempts.delete().where(own)).rowcount


def _delete_own_digests(sql: sa.Connection, job: int) -> None:
    """A job's retries share them, and are deleted before it."""
    definition = lookups.existing(sql, job).definition
    if (upload := definition.spec.files.own_digests) and not definition.earlier:
        sql.execute(item_pages.delete().where(item_pages.c.upload == upload))
