"""Deletes the jobs that a user names, unless another job needs them.

A job goes at once. Its attempts may be millions, so `retention` deletes those a slice at a time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from runrig_orchestrator.storage import lookups, retention, tables
from runrig_orchestrator.storage.tables import attempts, definitions, dependencies, jobs, kept_jobs
from runrig_shared.errors import Refused
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.storage import JobFilesListed, KeptListed, ListJobFiles, ListKept

IDS_AT_ONCE = 500
MANIFESTS_AT_ONCE = 10_000


def deletable(sql: sa.Connection, named: Sequence[int]) -> dict[int, JobSummary]:
    """List these jobs and all that go with them, or refuse."""
    chosen = {*named, *_whole_pipelines(sql, named)}
    chosen.update(retention.helpers_of(sql, sorted(chosen)))
    found = lookups.summaries(sql, sorted(chosen))
    helpers = set(retention.helpers_of(sql, list(found)))
    for (ident,) in _among(sql, sa.select(jobs.c.id).where(~jobs.c.listed), jobs.c.id, found):
        if ident not in helpers:
            role = lookups.existing(sql, ident).definition.spec.role
            if lookups.past(sql, served := role.drives or role.validates or 0):
                raise _refusal(ident, f"goes with job {served}: delete that")
    for (ident,) in _among(sql, kept_jobs.select(), kept_jobs.c.job, found):
        raise _refusal(ident, f"is kept: run `runrig keep --undo {ident}` first")
    for ident, other, how in _needed_by(sql, found):
        raise _refusal(ident, f"is needed by job {other}, which {how}")
    return found


def delete(sql: sa.Connection, chosen: Sequence[int]) -> None:
    for job in sorted(chosen, reverse=True):
        retention.delete_all_but_attempts(sql, job)
        sql.execute(tables.deleted_jobs.insert().values(job=job))
    retention.delete_leftovers(sql)


def keep(sql: sa.Connection, named: Sequence[int], keep: bool) -> None:
    for job in sorted({*named, *retention.helpers_of(sql, named)}):
        sql.execute(kept_jobs.delete().where(kept_jobs.c.job == job))
        if keep:
            sql.execute(kept_jobs.insert().values(job=job))


def list_kept(sql: sa.Connection, request: ListKept) -> KeptListed:
    query = sa.select(kept_jobs.c.job).join(jobs, jobs.c.id == kept_jobs.c.job)
    if request.user is not None:
        query = query.where(jobs.c.user == request.user)
    return KeptListed(ask=request.ask, jobs=tuple(sql.scalars(query)))


def list_job_files(sql: sa.Connection, request: ListJobFiles) -> JobFilesListed:
    digest, job = tables.manifests.c.digest, tables.manifests.c.job
    query = sa.select(digest, job).where(sa.tuple_(digest, job) > request.after)
    if request.jobs is not None:
        query = query.where(job.in_(request.jobs))
    if request.user is not None:
        query = query.where(sa.exists().where(jobs.c.id == job, jobs.c.user == request.user))
    page = sql.execute(query.order_by(digest, job).limit(MANIFESTS_AT_ONCE))
    return JobFilesListed(ask=request.ask, manifests=tuple((d, j) for d, j in page))


def _whole_pipelines(sql: sa.Connection, named: Sequence[int]) -> Iterator[int]:
    """A pipeline cannot be shown without a stage. Its stages' latest jobs stand for all of it."""
    staged = sa.select(jobs.c.pipeline, jobs.c.id).where(jobs.c.pipeline.is_not(None))
    pipelines = dict(_among(sql, staged, jobs.c.id, named))
    members: dict[int, dict[int, int | None]] = defaultdict(dict)
    with_retries = staged.add_columns(definitions.c.retry_of).where(definitions.c.job == jobs.c.id)
    for pipeline, ident, retry_of in _among(sql, with_retries, jobs.c.pipeline, pipelines):
        members[pipeline][ident] = retry_of
    for pipeline, retries in members.items():
        if retries.keys() - retries.values() - set(named):
            fix = f"`runrig delete p{pipeline}` deletes all its stages"
            raise _refusal(pipelines[pipeline], f"is a stage of a pipeline: {fix}")
        yield from retries


def _needed_by(sql: sa.Connection, found: dict[int, JobSummary]) -> Iterator[tuple[int, int, str]]:
    """Yield one of these jobs, another that needs it, and the reason with its fix."""
    both = "delete both, or neither"
    is_there = sa.exists().where(jobs.c.id == attempts.c.job)
    cached = sa.select(attempts.c.cached_from, attempts.c.job).where(is_there).distinct()
    retries = sa.select(definitions.c.retry_of, definitions.c.job)
    rechecks = sa.select(definitions.c.rechecks, jobs.c.id).where(definitions.c.job == jobs.c.id)
    for query, how in (
        (retries, f"retries it and shows its results: {both}"),
        (cached, f"shows its results as cached: {both}"),
        (rechecks.where(jobs.c.ended.is_(None)), "is checking its results: wait for that"),
    ):
        for ident, other in _among(sql, query, query.selected_columns[0], found):
            if other not in found:
                yield ident, other, how
    children = sa.select(dependencies.c.parent, jobs.c.id).where(
        dependencies.c.job == jobs.c.id, jobs.c.state != "succeeded"
    )
    edges = _among(sql, children, dependencies.c.parent, found)
    of_children = _among(sql, retries, definitions.c.retry_of, {other for _, other in edges})
    # A retry takes its job's place, unless it is being deleted too.
    passed_over = {job for job, retry in of_children if retry not in found}.union(found)
    for ident, other in edges:
        if other not in passed_over and (how := _dependent_needs(sql, found[ident], other)):
            yield ident, other, how


def _dependent_needs(sql: sa.Connection, parent: JobSummary, other: int) -> str:
    """A job that only waited for the parent's end needs nothing more of it."""
    child = lookups.existing(sql, other)
    spec = child.definition.spec
    takes_from = parent.id in {*spec.policy.after_each, *(job for job, _ in spec.files.input_from)}
    if child.summary.ended is not None:
        return "cannot be retried without it: delete both, or neither" if takes_from else ""
    if takes_from or spec.tasks.function or spec.files.cache:
        return "depends on it and has not ended: wait for that, or cancel it"
    return ""


def _among(
    sql: sa.Connection, query: sa.Select[Any], column: sa.ColumnElement[Any], ids: Collection[int]
) -> list[Any]:
    ordered = sorted(ids)
    slices = (ordered[at : at + IDS_AT_ONCE] for at in range(0, len(ordered), IDS_AT_ONCE))
    return [row for some in slices for row in sql.execute(query.where(column.in_(some)))]


def _refusal(job: int, words: str) -> Refused:
    return Refused("conflict", f"job {job} {words}")
