"""Reads and forgets the keys of the calls of an `Executor(key=...)`."""

from collections.abc import Sequence

import sqlalchemy as sa

from runrig_orchestrator.state import Job, Result
from runrig_orchestrator.state.changes import Holder, KeyedCall
from runrig_orchestrator.storage.tables import (
    attempts,
    cache_keys,
    call_keys,
    executor_keys,
    task_parents,
)

_TASKS: sa.BindParameter[Sequence[int]] = sa.bindparam("tasks", expanding=True)
_OWN = sa.select(call_keys.c.task, call_keys.c.key).where(
    call_keys.c.job == sa.bindparam("job"), call_keys.c.task.in_(_TASKS)
)
_PARENTS_RAN_AS = (
    sa.select(
        task_parents.c.task,
        sa.func.coalesce(attempts.c.cached_from, task_parents.c.parent_job),
        sa.func.coalesce(attempts.c.cached_task, task_parents.c.parent_task),
    )
    .outerjoin_from(
        task_parents,
        attempts,
        (attempts.c.job == task_parents.c.parent_job)
        & (attempts.c.task == task_parents.c.parent_task)
        & attempts.c.final,
    )
    .where(task_parents.c.job == sa.bindparam("job"), task_parents.c.task.in_(_TASKS))
    .order_by(task_parents.c.task, task_parents.c.position)
)
_HOLDERS = (
    sa.select(cache_keys, attempts)
    .outerjoin_from(
        cache_keys,
        attempts,
        (attempts.c.job == cache_keys.c.job)
        & (attempts.c.task == cache_keys.c.task)
        & attempts.c.final,
    )
    .where(cache_keys.c.key.in_(sa.bindparam("keys", expanding=True)))
)


def keyed_calls(sql: sa.Connection, job: int, tasks: Sequence[int]) -> dict[int, KeyedCall]:
    which = {"job": job, "tasks": tasks}
    found = {task: KeyedCall(key, []) for task, key in sql.execute(_OWN, which)}
    for task, ran_in, ran_as in sql.execute(_PARENTS_RAN_AS, which):
        if task in found:
            found[task].parents.append((ran_in, ran_as))
    return found


def holders(sql: sa.Connection, keys: Sequence[bytes]) -> dict[bytes, list[Holder]]:
    found: dict[bytes, list[Holder]] = {}
    for key, job, task, *row in sql.execute(_HOLDERS, {"keys": keys}):
        result = None if row[0] is None else Result(*row)
        found.setdefault(key, []).append(Holder(job, task, result))
    return found


def add_job(sql: sa.Connection, job: Job) -> None:
    """Results that are forgotten stay in their jobs, but no later call finds them."""
    options, known = job.spec.tasks, executor_keys.c
    own = {"user": job.user, "key": options.executor_key}
    sql.execute(executor_keys.insert().values(job=job.id, run=options.executor_run, **own))
    if options.start_afresh:
        others = sa.select(known.job).filter_by(**own).where(known.run != options.executor_run)
        sql.execute(cache_keys.delete().where(cache_keys.c.job.in_(others)))
