"""Makes the tables agree again after some of their rows were lost."""

from collections.abc import Iterator

import sqlalchemy as sa

from runrig_orchestrator.state import Result, Tries
from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.state.tasks.figures import Figures
from runrig_orchestrator.storage import lookups, rows, tables
from runrig_orchestrator.storage.tables import allocations, attempts, jobs, manifests, requeued
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.messaging.codec import unpack
from runrig_shared.units import plural

_BY_JOB = (
    tables.kept_jobs,
    *(tables.secret_ids, tables.task_parents, tables.executor_keys, tables.call_keys),
    tables.use_histories,
    *(tables.definitions, attempts, requeued, allocations, manifests, tables.replica_sets),
    *(tables.assignments, tables.gangs, tables.ranks, tables.notes, tables.cache_keys),
)


def highest_job(sql: sa.Connection) -> int:
    columns = (jobs.c.id, *(table.c.job for table in _BY_JOB))
    return max(sql.scalar(sa.select(sa.func.max(column))) or 0 for column in columns)


def reconcile(sql: sa.Connection) -> Iterator[str]:
    """Drop the jobs that are not whole, account for every task, and say what was lost."""
    sql.execute(attempts.delete().where(attempts.c.job.in_(sa.select(tables.deleted_jobs.c.job))))
    known = set(sql.scalars(sa.select(jobs.c.id)))
    for table in _BY_JOB:
        known.update(sql.scalars(sa.select(table.c.job).distinct()))
    lost: set[int] = set()
    _unqueue_jobs(sql)
    for ident in sorted(known):
        job = _whole(sql, ident)
        if job is None or not all(earlier in known - lost for earlier in job.definition.earlier):
            lost.add(ident)
            sql.execute(jobs.delete().where(jobs.c.id == ident))
            for table in _BY_JOB:
                sql.execute(table.delete().where(table.c.job == ident))
        elif missing := _unaccounted(sql, job):
            tasks = f"{plural(len(missing), 'task')} of job {ident}"
            if job.progress.ended is None and _may_run_again(job):
                _requeue(sql, job, missing)
                yield f"The state of {tasks} is lost, so they will run again."
            else:
                _write_off(sql, job, missing)
                yield f"The results of {tasks} are lost. `runrig retry {ident}` runs them again."
        elif job.progress.last_child:  # A task with parents that lost its result waits again.
            _recount(sql, job)
    _list_manifests(sql)
    if lost:
        yield f"These jobs are lost: {IndexSet.of(lost)}."


def _unqueue_jobs(sql: sa.Connection) -> None:
    """A job that is queued behind another may be lost. The others then count as unaccounted."""
    for allocation in list(map(rows.allocation_from, sql.execute(allocations.select()))):
        if queued := list(allocation.queue.jobs):
            for position in queued:
                allocation.queue.end(position)
                del allocation.queue.jobs[position]
            *_, blob = rows.allocation_row(allocation)
            sql.execute(allocations.update().filter_by(id=allocation.id).values(allocation=blob))


def _may_run_again(job: Past) -> bool:
    """A task that was for one node has lost its node with its replica set."""
    spec = job.definition.spec
    return spec.retry.requeue and not job.progress.stop and not spec.is_broadcast


def _list_manifests(sql: sa.Connection) -> None:
    """List them again, or the gateway would delete the files of rows that were lost."""
    outputs = sa.select(attempts.c.outputs, attempts.c.job).where(attempts.c.outputs != "")
    found = {(digest, job) for digest, job in sql.execute(outputs)}
    of_ranks = (Result(*unpack(blob)) for blob in sql.scalars(sa.select(tables.ranks.c.result)))
    found.update((result.outputs, result.job) for result in of_ranks if result.outputs)
    for job in map(rows.past_from, sql.execute(rows.WHOLE_JOBS)):
        if inputs := job.definition.spec.files.inputs:
            found.add((inputs, job.summary.id))
    kept = {(digest, job) for digest, job in sql.execute(sa.select(manifests))}
    for digest, ident in sorted(found - kept):
        sql.execute(manifests.insert().values(digest=digest, job=ident))


def _whole(sql: sa.Connection, ident: int) -> Past | None:
    try:
        job = lookups.past(sql, ident)
    except (ValueError, TypeError):  # There are zeroes inside a row that could be read.
        return None
    digests = job and job.definition.spec.files.own_digests
    if digests and not sql.scalar(sa.select(tables.item_pages).filter_by(upload=digests, first=0)):
        return None
    if job and (upload := job.definition.spec.tasks.items):
        unbroken, _, _ = lookups.count_items(sql, upload)
        last = max((run[1] for run in job.definition.spec.tasks.indices), default=0)
        return job if unbroken >= last else None
    return job


def _unaccounted(sql: sa.Connection, job: Past) -> list[int]:
    """List the tasks that were sent, and are now in no table."""
    ident, spec = job.summary.id, job.definition.spec
    finals = sa.select(attempts.c.task).where(attempts.c.job == ident, attempts.c.final)
    seen = set(sql.scalars(finals))
    for table in (requeued, tables.replica_sets):
        seen.update(sql.scalars(sa.select(table.c.task).where(table.c.job == ident)))
    seen.update(gang.task for gang in lookups.running_gangs(sql, ident))
    if not (spec.has_replicas or spec.ranks.nodes):
        for row in sql.execute(allocations.select().where(allocations.c.job == ident)):
            seen.update(attempt.task for attempt in rows.allocation_from(row).attempts.values())
    sent = set(job.definition.to_run().without(job.progress.unsent(job.definition)))
    children = {task for _, task in sql.execute(lookups.children_of([ident]))}
    sent = sent - children if job.progress.ended is None else sent | children
    return [task for task in sorted(sent) if task not in seen and task not in job.dropped]


def _recount(sql: sa.Connection, job: Past) -> None:
    """Take the missing tasks out of whichever counts had them."""
    progress, own = job.progress, attempts.c.job == job.summary.id
    finals = sa.select(attempts.c.outcome, sa.func.count()).where(own, attempts.c.final)
    counts = {row[0]: row[1] for row in sql.execute(finals.group_by(attempts.c.outcome))}
    carried = {how: len(tasks) for how, tasks in job.definition.carried_tasks().items()}
    earlier = job.summary.tasks.total - len(job.definition.to_run()) - sum(carried.values())
    progress.succeeded = earlier + counts.pop("ok", 0)
    never = carried.pop("cancelled", 0) + carried.pop("dependency-failed", 0)
    progress.cancelled = never + len(job.dropped) + counts.pop("cancelled", 0)
    progress.failed = sum(counts.values()) + sum(carried.values())
    progress.figures = Figures()
    for row in sql.execute(attempts.select().where(own)):
        progress.figures.add(Result(*row))
    blob = rows.pack_progress(progress)
    sql.execute(jobs.update().where(jobs.c.id == job.summary.id).values(progress=blob))


def _next_attempt(sql: sa.Connection, job: int, task: int) -> int:
    own = (attempts.c.job == job) & (attempts.c.task == task)
    return (sql.scalar(sa.select(sa.func.max(attempts.c.attempt)).where(own)) or 0) + 1


def _requeue(sql: sa.Connection, job: Past, tasks: list[int]) -> None:
    ident = job.summary.id
    for task in tasks:  # The lost attempt keeps its number, and so its output at the gateway.
        tries = Tries(_next_attempt(sql, ident, task))._asdict()
        sql.execute(requeued.insert().values(job=ident, task=task, **tries))
    _recount(sql, job)


def _write_off(sql: sa.Connection, job: Past, tasks: list[int]) -> None:
    ident, detail = job.summary.id, "its result was in a damaged part of the database"
    for task in tasks:
        whose = (ident, task, _next_attempt(sql, ident, task), "?", "none")
        result = Result(*whose, True, "lost", detail=detail)
        sql.execute(attempts.insert(), result._asdict())
    _recount(sql, job)
