"""Answers the core's queries from the tables. Each query's fields are a function's arguments."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from runrig_orchestrator.state import Result
from runrig_orchestrator.state.changes import Made, Past
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_orchestrator.storage import rows, scattered_jobs, tables
from runrig_orchestrator.storage.tables import (
    attempts,
    definitions,
    dependencies,
    item_pages,
    jobs,
    ranks,
)
from runrig_shared.errors import Refused
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.untrusted import Validity
from runrig_shared.events.values import Item
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import Outcome
from runrig_shared.messaging.codec import unpack
from runrig_shared.service.database import select

IDS_AT_ONCE = 1000

_BY_IDS = sa.select(jobs).where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)))
_WHOLE_JOB = rows.WHOLE_JOBS.where(jobs.c.id == sa.bindparam("id"))
_ITEMS_BY_KEY = 'SELECT "first" FROM item_pages WHERE upload = ? AND "key" = ?'
_ITEM_PAGE = (
    'SELECT "first", page FROM item_pages WHERE upload = ? AND "first" <= ? '
    'ORDER BY "first" DESC LIMIT 1'
)
_SUCCEEDED = attempts.c.final & (attempts.c.outcome == "ok")
_RETRY_OF = sa.select(definitions.c.retry_of).where(definitions.c.job == sa.bindparam("job"))
_OTHER_RANKS = sa.and_(
    *(ranks.c[name] == attempts.c[name] for name in ("job", "task", "attempt")), ranks.c.rank > 0
)
_OUTPUTS = (
    sa.select(attempts.c.task, attempts.c.outputs, attempts.c.node_id)
    .add_columns(attempts.c.cached_from, attempts.c.cached_task, ranks.c.rank, ranks.c.result)
    .outerjoin_from(attempts, ranks, _OTHER_RANKS)
    .where(attempts.c.job == sa.bindparam("job"), _SUCCEEDED)
)
_SOME_OUTPUTS = _OUTPUTS.where(attempts.c.task.in_(sa.bindparam("tasks", expanding=True)))
_EDGES = tables.task_parents.c
_PARENTS = (
    sa.select(_EDGES.task, _EDGES.parent_job, _EDGES.parent_task)
    .outerjoin_from(
        tables.task_parents,
        attempts,
        (attempts.c.job == _EDGES.parent_job)
        & (attempts.c.task == _EDGES.parent_task)
        & attempts.c.final,
    )
    .where(_EDGES.job == sa.bindparam("job"))
    .order_by(_EDGES.task, _EDGES.position)
)
_PARENT_OUTCOMES = _PARENTS.add_columns(attempts.c.outcome, attempts.c.detail).where(
    _EDGES.task.between(sa.bindparam("first"), sa.bindparam("last"))
)
_PARENT_VALUES = _PARENTS.add_columns(attempts.c.stdout_size, attempts.c.stdout).where(
    _EDGES.task.in_(sa.bindparam("tasks", expanding=True))
)


def summaries(sql: sa.Connection, ids: Sequence[int]) -> dict[int, JobSummary]:
    found = {
        row.id: rows.summary_from(row)
        for start in range(0, len(ids), IDS_AT_ONCE)
        for row in sql.execute(_BY_IDS, {"ids": ids[start : start + IDS_AT_ONCE]})
    }
    return dict(sorted(found.items()))


def past(sql: sa.Connection, job: int) -> Past | None:
    remembered = scattered_jobs.of(sql)
    if known := remembered.get(job):
        row = sql.execute(_BY_IDS, {"ids": [job]}).first()
        if row and row.total == known.summary.tasks.total:  # New items change a definition.
            progress = rows.unpack_progress(row.progress)
            return known._replace(summary=rows.summary_from(row, progress), progress=progress)
    if (row := sql.execute(_WHOLE_JOB, {"id": job}).first()) is None:
        return None
    remembered.offer(found := rows.past_from(row))
    return found


def existing(sql: sa.Connection, job: int) -> Past:
    if (found := past(sql, job)) is None:
        raise Refused("not-found", f"there is no job {job}")
    return found


def lineage(sql: sa.Connection, job: Past) -> list[Past]:
    """List a job, and then the jobs that it retries."""
    return [job, *filter(None, (past(sql, ident) for ident in job.definition.earlier))]


def item_page(sql: sa.Connection, upload: str, index: int) -> tuple[int, tuple[Item, ...]]:
    ((first, page),) = select(sql, _ITEM_PAGE, upload, index)
    return first, unpack(page)


def flagged(sql: sa.Connection, lineage: Iterable[Past]) -> dict[int, Validity]:
    """Find the suspect and refuted results that stand, in a job and those that it retries."""
    found: dict[int, Validity] = {}
    rerun, columns = list[IndexSet](), attempts.c
    for job in lineage:
        own = sa.select(columns.task, columns.validity).where(columns.job == job.summary.id)
        rows = sql.execute(own.where(tables.FLAGGED))
        found |= {task: flag for task, flag in rows if not any(task in each for each in rerun)}
        rerun.append(job.definition.to_run())
    return found


def refuted(sql: sa.Connection, job: int) -> IndexSet:
    found = existing(sql, job)
    flags, carried = flagged(sql, lineage(sql, found)), found.definition.carried
    counted = IndexSet.from_runs(carried.get("no-consensus", ()))  # By an earlier `--only`.
    return IndexSet.of(t for t, flag in flags.items() if flag == "refuted" and t not in counted)


def count_items(sql: sa.Connection, upload: str) -> tuple[int, int, set[int]]:
    pages = item_pages.c
    found = sa.select(pages.first, pages.size, pages.width).where(pages.upload == upload)
    unbroken, count, widths = 0, 0, set()
    for first, size, width in sql.execute(found.order_by(pages.first)):
        unbroken += size if first == unbroken + 1 else 0
        count += size
        widths.add(width)
    return unbroken, count, widths


def items_by_key(sql: sa.Connection, upload: str, key: str) -> int | None:
    found: list[tuple[int]] = select(sql, _ITEMS_BY_KEY, upload, key)
    return found[0][0] if found else None


def failures(sql: sa.Connection, job: int) -> dict[Outcome, IndexSet]:
    tasks, columns = defaultdict(list), attempts.c
    finals = sa.select(columns.outcome, columns.task).where(columns.job == job, columns.final)
    for outcome, task in sql.execute(finals.where(columns.outcome != "ok")):
        tasks[outcome].append(task)
    return {outcome: IndexSet.of(indices) for outcome, indices in tasks.items()}


def successes(sql: sa.Connection, job: int) -> IndexSet:
    return IndexSet.of(sql.scalars(sa.select(attempts.c.task).filter_by(job=job).where(_SUCCEEDED)))


def outputs(sql: sa.Connection, job: int | None, tasks: Sequence[int] | None) -> dict[int, Made]:
    found: dict[int, Made] = {}
    while job is not None:
        rows = list(sql.execute(_OUTPUTS, {"job": job})) if tasks is None else []
        for start in range(0, len(tasks or ()), IDS_AT_ONCE):
            some = (tasks or ())[start : start + IDS_AT_ONCE]
            rows += sql.execute(_SOME_OUTPUTS, {"job": job, "tasks": some})
        own: dict[int, Made] = {}
        for task, manifest, node, cached_from, cached_task, rank, result in rows:
            ran_as = (cached_from, cached_task) if cached_from else (job, task)
            made = own.setdefault(task, Made({0: manifest}, node, ran_as))
            if rank:
                made.manifests[rank] = Result(*unpack(result)).outputs
        found = own | found
        if tasks is not None and len(found) == len(tasks):
            break
        job = sql.scalar(_RETRY_OF, {"job": job})
    return found


def parent_outcomes(sql: sa.Connection, **span: int) -> Sequence[sa.Row[Any]]:
    return sql.execute(_PARENT_OUTCOMES, span).all()


def parent_values(sql: sa.Connection, job: int, tasks: Sequence[int]) -> Iterator[sa.Row[Any]]:
    """The rows are read as they are used, since a call may take 100,000 values."""
    return iter(sql.execute(_PARENT_VALUES, {"job": job, "tasks": tasks}))


def children_of_live_jobs(sql: sa.Connection) -> Iterable[Any]:
    live = sa.select(jobs.c.id).filter_by(ended=None)
    children = children_of(live).subquery().c
    own = (attempts.c.job == children.job) & (attempts.c.task == children.task)
    return sql.execute(
        sa.select(children.job, children.task, sa.exists().where(own, attempts.c.final))
    )


def children_of(some_jobs: sa.Select[int] | list[int]) -> sa.CompoundSelect[int, int]:
    """Select the job and task of each call that begins by waiting for its parents or its lookup."""
    both = tables.task_parents.c, tables.call_keys.c
    return sa.union(*(sa.select(c.job, c.task).where(c.job.in_(some_jobs)) for c in both))


def key_holders(sql: sa.Connection, jobs: Sequence[int], keys: Sequence[bytes]) -> dict[bytes, int]:
    known = tables.cache_keys.c
    # As a condition, the jobs would lead SQLite to go through all their keys.
    found = sql.execute(tables.cache_keys.select().where(known.key.in_(keys)))
    return {key: task for key, job, task in found if job in jobs}


def cached_results(sql: sa.Connection, keys: Sequence[bytes]) -> dict[bytes, Result]:
    known = tables.cache_keys.c
    same_task = (attempts.c.job == known.job) & (attempts.c.task == known.task)
    found = sa.select(known.key, attempts).where(known.key.in_(keys), same_task, _SUCCEEDED)
    found = found.where(attempts.c.cached_from.is_(None))
    return {key: Result(*row) for key, *row in sql.execute(found.order_by(known.job))}


def unreplicated(sql: sa.Connection, node: str, most: int) -> list[Result]:
    own = attempts.select().where(attempts.c.node_id == node, tables.ALONE)
    return [*map(Result._make, sql.execute(own.order_by(attempts.c.started.desc()).limit(most)))]


def dependents(sql: sa.Connection, job: int) -> list[int]:
    children = (
        sa.select(jobs.c.id, jobs.c.progress)
        .join_from(dependencies, jobs, dependencies.c.job == jobs.c.id)
        .where(dependencies.c.parent == job)
        .where(~sa.exists().where(definitions.c.retry_of == jobs.c.id))
    )
    return [
        ident
        for ident, progress in sql.execute(children)
        if rows.unpack_progress(progress).dropped_as == "dependency-failed"
    ]


def latest_retry(sql: sa.Connection, job: int) -> int:
    newest = sa.select(sa.func.max(definitions.c.job))
    while later := sql.scalar(newest.where(definitions.c.retry_of == job)):
        job = later
    return job


def running_gangs(sql: sa.Connection, job: int) -> list[Gang]:
    found = sa.select(tables.gangs.c.gang).filter_by(job=job).order_by(tables.gangs.c.id)
    return [gang for gang in map(rows.gang_from, sql.scalars(found)) if not gang.concluded]
