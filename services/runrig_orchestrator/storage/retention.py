"""Deletes jobs past `keep_finished`, a slice at a time."""

import sqlalchemy as sa

from runrig_orchestrator.state.changes import Expired
from runrig_orchestrator.storage import lookups, tables
from runrig_orchestrator.storage.tables import attempts, definitions, item_pages, jobs, replica_sets

JOBS_AT_ONCE = 100
ATTEMPTS_AT_ONCE = 10_000

_WITH_A_JOB = (
    *(definitions, tables.dependencies, tables.secret_ids, tables.manifests),
    *(tables.assignments, tables.ranks, tables.notes, tables.cache_keys, tables.task_parents),
    *(tables.executor_keys, tables.call_keys, tables.use_histories),
)


def expired(before: float) -> sa.Select[int]:
    """A job is kept while a retry of it is, which shows its results, or a recheck runs.

    So it is while a job shows its results as cached, or a live one depends on it. A pipeline's
    jobs are kept until the last of them has expired.
    """
    other = jobs.alias("other")
    is_recent = other.c.ended.is_(None) | (other.c.ended >= before)
    is_live_child = (other.c.id == tables.dependencies.c.job) & other.c.ended.is_(None)
    is_running = replica_sets.c.job == definitions.c.job
    return sa.select(jobs.c.id).where(
        jobs.c.ended < before,
        ~sa.exists().where(definitions.c.retry_of == jobs.c.id),
        ~sa.exists().where(tables.allocations.c.job == jobs.c.id),
        ~sa.exists().where(replica_sets.c.job == jobs.c.id),
        ~sa.exists().where(definitions.c.rechecks == jobs.c.id, is_running),
        ~sa.exists().where(other.c.pipeline == jobs.c.pipeline, is_recent),
        ~sa.exists().where(attempts.c.cached_from == jobs.c.id),
        ~sa.exists().where(tables.dependencies.c.parent == jobs.c.id, is_live_child),
    )


def any_expired(sql: sa.Connection, before: float) -> bool:
    return sql.scalar(expired(before).limit(1)) is not None


def delete_expired(sql: sa.Connection, change: Expired) -> None:
    sql.execute(item_pages.delete().where(item_pages.c.unclaimed_since < change.uploads_before))
    budget = ATTEMPTS_AT_ONCE
    for job in sql.scalars(expired(change.jobs_before).limit(JOBS_AT_ONCE)).all():
        own = attempts.c.job == job
        tasks = sa.select(attempts.c.task).where(own).order_by(attempts.c.task)
        if (last := sql.scalar(tasks.offset(budget).limit(1))) is not None:
            sql.execute(attempts.delete().where(own, attempts.c.task <= last))
            return
        budget -= sql.execute(attempts.delete().where(own)).rowcount
        upload = sql.scalar(sa.select(definitions.c.upload).where(definitions.c.job == job))
        _delete_own_digests(sql, job)
        sql.execute(jobs.delete().where(jobs.c.id == job))
        for table in _WITH_A_JOB:
            sql.execute(table.delete().where(table.c.job == job))
        if upload and not sql.scalar(sa.select(sa.exists().where(definitions.c.upload == upload))):
            sql.execute(item_pages.delete().where(item_pages.c.upload == upload))


def _delete_own_digests(sql: sa.Connection, job: int) -> None:
    """A job's retries share them, and are deleted before it."""
    definition = lookups.existing(sql, job).definition
    if (upload := definition.spec.files.own_digests) and not definition.earlier:
        sql.execute(item_pages.delete().where(item_pages.c.upload == upload))
