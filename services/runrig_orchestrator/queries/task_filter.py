"""Finds the tasks of a job that are in one state, or that failed in one way."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa

from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.storage.tables import allocations, attempts, replica_sets
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ListTasks
from runrig_shared.job.causes import error_type
from runrig_shared.job.index_ranges import IndexSet

SEARCHED_AT_ONCE = 100_000  # A search of more tasks would keep results waiting.

_ENDINGS = (attempts.c.task, attempts.c.outcome, attempts.c.exit_code, attempts.c.signal)
_FAILED = attempts.c.outcome.not_in(("ok", "cancelled"))


def find(
    sql: sa.Connection, family: Sequence[Past], request: ListTasks
) -> tuple[list[int], int | None]:
    """Give a page of indices, and where the next begins. `family` is a job and those it retries.

    A replicated task that has not ended is given as both running and waiting. Its view says which.
    """
    runs, first = family[0].definition.spec.tasks.indices, request.first
    searched = IndexSet.page(runs, first, SEARCHED_AT_ONCE + 1).head(SEARCHED_AT_ONCE + 1, first)
    beyond = searched.pop() if len(searched) > SEARCHED_AT_ONCE else None
    cause = None if request.like is None else _cause_of_task(sql, family, request.like)
    found, rerun = list[int](), list[IndexSet]()
    for job in family if searched else ():
        span = (searched[0], searched[-1])
        if cause:
            own: Iterator[int] = (
                row.task for row in _failures(sql, job, span) if _cause(job, row) == cause
            )
        else:
            own = _in_state(sql, job, span, request.state, None if rerun else request.limit + 1)
        standing = (task for task in own if not any(task in later for later in rerun))
        found += islice(standing, request.limit + 1)
        rerun.append(job.definition.to_run())
    found.sort()
    return found[: request.limit], found[request.limit] if len(found) > request.limit else beyond


def _in_state(
    sql: sa.Connection, job: Past, span: tuple[int, int], state: str | None, enough: int | None
) -> Iterator[int]:
    finals = _finals(job, span, attempts.c.task)
    if state in ("succeeded", "failed"):
        ended_so = _FAILED if state == "failed" else attempts.c.outcome == "ok"
        return iter(sql.scalars(finals.where(ended_so).limit(enough)).all())
    if state == "cancelled":
        stopped = sql.scalars(finals.where(attempts.c.outcome == "cancelled"))
        dropped = job.dropped.within(IndexSet([range(span[0], span[1] + 1)]))
        return iter(sorted({*stopped, *dropped}))
    if job.summary.ended is not None:
        return iter(())
    placed, replicated = (
        set(sql.scalars(sa.select(c.task).where(c.job == job.summary.id, c.task.between(*span))))
        for c in (allocations.c, replica_sets.c)
    )
    ended = set(sql.scalars(finals))
    if state == "running":
        return iter(sorted((placed | replicated) - ended))
    own = job.definition.to_run().within(IndexSet([range(span[0], span[1] + 1)]))
    return (task for task in own if not (task in ended or task in placed or task in job.dropped))


def _finals(job: Past, span: tuple[int, int], *columns: sa.Column[Any]) -> sa.Select[Any]:
    own = (attempts.c.job == job.summary.id, attempts.c.task.between(*span), attempts.c.final)
    return sa.select(*columns).where(*own).order_by(attempts.c.task)


def _failures(sql: sa.Connection, job: Past, span: tuple[int, int]) -> Sequence[sa.Row[Any]]:
    return sql.execute(_finals(job, span, *_ENDINGS, attempts.c.detail).where(_FAILED)).all()


def _cause_of_task(sql: sa.Connection, family: Sequence[Past], task: int) -> tuple[object, ...]:
    for job in islice((each for each in family if task in each.definition.to_run()), 1):
        for row in _failures(sql, job, (task, task)):
            return _cause(job, row)
    raise Refused("not-found", f"job {family[0].summary.id} has no task {task} that failed")


def _cause(job: Past, row: sa.Row[Any]) -> tuple[object, ...]:
    """This is the key under which the job's figures counted it."""
    plain = (row.outcome, row.exit_code, row.signal)
    typed = (*plain, error_type(row.outcome, row.exit_code, row.detail))
    return typed if typed in job.progress.figures.causes else plain
