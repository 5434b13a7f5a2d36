"""Gives a removed user's jobs to a name that no later user can have."""

from dataclasses import replace

import sqlalchemy as sa

from runrig_orchestrator.storage import lookups, rows, scattered_jobs
from runrig_orchestrator.storage.tables import definitions, executor_keys, jobs

JOBS_AT_ONCE = 200


def has_jobs(sql: sa.Connection, user: str) -> bool:
    return bool(sql.scalar(sa.select(sa.exists().where(jobs.c.user == user))))


def rename_some(sql: sa.Connection, user: str, new_name: str) -> None:
    some = sql.scalars(sa.select(jobs.c.id).filter_by(user=user).limit(JOBS_AT_ONCE)).all()
    for job in some:
        definition = lookups.existing(sql, job).definition
        renamed = replace(definition, identity=replace(definition.identity, user=new_name))
        blob = rows.pack_definition(renamed)
        sql.execute(definitions.update().filter_by(job=job).values(definition=blob))
        sql.execute(executor_keys.update().filter_by(job=job).values(user=new_name))
        sql.execute(jobs.update().filter_by(id=job).values(user=new_name))
    scattered_jobs.of(sql).forget(some)
