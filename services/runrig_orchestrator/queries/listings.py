"""Lists of jobs and tasks, read straight from the tables."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter
from urllib.parse import unquote

import sqlalchemy as sa

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.queries import replica_views, task_filter
from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.storage import lookups, rows, tables
from runrig_orchestrator.storage.tables import definitions, jobs, manifests
from runrig_shared.events.gateway import DescribeJobs, ListJobs, ListManifests, ListTasks, ShowJob
from runrig_shared.events.values import Caller, Item
from runrig_shared.events.views import (
    Described,
    JobsDescribed,
    JobShown,
    JobsListed,
    JobView,
    ManifestsListed,
    RankView,
    TasksListed,
    TaskView,
)
from runrig_shared.job.causes import Cause, public_detail
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import State
from runrig_shared.messaging.codec import unpack
from runrig_shared.service.database import select

PAGE_BYTES = 2 << 20
SEARCHED_AT_ONCE = 20_000  # A search of more jobs would keep results waiting.
NEAR = 64  # Tasks that a filter found are read together if they are this close.

_FUNCTION = re.compile(r"\S* :(\S+)")  # The second word of a call's item names its function.
_OF_RANK = set(RankView._fields)
# A task's view takes its other fields from the result as they are.
_WORKED_OUT = ("state", "attempts", "job", "gpus", "outputs", "stdout", "stderr", "cause")
_UNSET = {"item": None, "shown": None, "ranks": ()}
_AS_VIEW = itemgetter(*map((*_WORKED_OUT, *_UNSET, *Result._fields).index, TaskView._fields))
_UNSET_VALUES = tuple(_UNSET.values())
_ENDED_AS: dict[str, State] = {"ok": "succeeded", "cancelled": "cancelled"}

_NAMED = jobs.c.id.in_(sa.bindparam("ids", expanding=True))
_WHOLE_JOBS = rows.WHOLE_JOBS.where(_NAMED).order_by(jobs.c.id)
_RETRIES = "SELECT job FROM definitions WHERE retry_of = ? ORDER BY job"
_ATTEMPTS = "SELECT {} FROM attempts WHERE job = ? AND task BETWEEN ? AND ? ORDER BY task, attempt"
_WITH_OUTPUT = _ATTEMPTS.format(", ".join(f'"{name}"' for name in Result._fields))
_WITHOUT_OUTPUT = _WITH_OUTPUT.replace('"stdout"', "NULL").replace('"stderr"', "NULL")


def list_manifests(sql: sa.Connection, request: ListManifests) -> ManifestsListed:
    digest = manifests.c.digest
    page = sa.select(digest).where(digest > request.after).distinct().order_by(digest)
    return ManifestsListed(ask=request.ask, manifests=tuple(sql.scalars(page.limit(10_000))))


def show_job(sql: sa.Connection, request: ShowJob) -> JobShown:
    view = _job_view(sql, lookups.existing(sql, request.job), request.caller, env=True)
    return JobShown(ask=request.ask, **dict(view))


def describe_jobs(sql: sa.Connection, request: DescribeJobs) -> JobsDescribed:
    found, first = list[Described](), ListTasks(caller=request.caller, job=0, limit=1)
    room, left_out = PAGE_BYTES, None
    with sql.execute(_WHOLE_JOBS, {"ids": request.jobs}) as stored:
        for row in stored:
            if room <= 0:
                left_out = row.id
                break
            job, room = rows.past_from(row), room - len(row.definition) - len(row.dropped)
            has_one = not job.summary.sweep and job.summary.started is not None
            task = next(iter(_page_of_tasks(sql, job, first).tasks), None) if has_one else None
            found.append(Described(_job_view(sql, job, request.caller, env=False), task))
    return JobsDescribed.model_construct(ask=request.ask, jobs=tuple(found), next=left_out)


def _job_view(sql: sa.Connection, job: Past, caller: Caller, env: bool) -> JobView:
    spec = job.definition.spec if env else job.definition.spec.replace(env={})
    if not caller.admin and caller.user != job.summary.user:
        spec = spec.replace(env={}, inputs=None, large_inputs=())
    retry_of = next(iter(job.definition.earlier), None)
    flags, rechecks, family = Counter[str](), list[int](), lookups.lineage(sql, job)
    if spec.policy.untrusted:
        flags.update(lookups.flagged(sql, family).values())
        doubting = definitions.c.rechecks.in_([each.summary.id for each in family])
        rechecks += sql.scalars(sa.select(definitions.c.job).where(doubting).order_by("job"))
    retries = select(sql, _RETRIES, job.summary.id) if job.summary.ended is not None else ()
    return JobView(
        job=job.summary,
        spec=spec,
        retry_of=retry_of,
        retried_by=tuple(ident for (ident,) in retries),
        driver_job=job.progress.driver_job,
        validator_job=job.progress.validator_job,
        rechecked_by=tuple(rechecks),
        suspect=flags["suspect"],
        refuted=flags["refuted"],
    )


def list_jobs(sql: sa.Connection, request: ListJobs) -> JobsListed:
    if request.ids is not None:
        named = tuple(reversed(lookups.summaries(sql, request.ids).values()))
        return JobsListed(ask=request.ask, jobs=named)
    query = sa.select(jobs).where(jobs.c.listed).order_by(jobs.c.id.desc())
    if request.user is not None:
        query = query.where(jobs.c.user == request.user)
    if request.states:
        query = query.where(jobs.c.state.in_(request.states))
    if request.before is not None:
        query = query.where(jobs.c.id < request.before)
    if request.since is not None:
        query = query.where(jobs.c.ended.is_(None) | (jobs.c.ended >= request.since))
    unsearched = None
    if request.search:  # A database may know the two cases only of ASCII.
        if unsearched := _search_ends(sql, request.before):
            query = query.where(jobs.c.id >= unsearched)
        part = _folded(request.search)
        names = sql.execute(query.with_only_columns(jobs.c.id, jobs.c.name))
        ids = [ident for ident, name in names if part in _folded(name)][: request.limit]
        found = tuple(reversed(lookups.summaries(sql, ids).values()))
    else:
        found = tuple(map(rows.summary_from, sql.execute(query.limit(request.limit))))
    more = found[-1].id if len(found) == request.limit else unsearched
    return JobsListed(ask=request.ask, jobs=found, next=more)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _search_ends(sql: sa.Connection, before: int | None) -> int | None:
    """Find the last id that one search reaches, if there are older ones."""
    oldest, newest = (sql.scalar(sa.select(end(jobs.c.id))) for end in (sa.func.min, sa.func.max))
    if oldest is None:
        return None
    last: int = min(before or newest + 1, newest + 1) - SEARCHED_AT_ONCE
    return last if last > oldest else None


def list_tasks(sql: sa.Connection, request: ListTasks) -> TasksListed:
    job = lookups.existing(sql, request.job)
    if request.output:
        lifecycle.check_rights(request.caller, job.summary.id, job.summary.user)
    return _page_of_tasks(sql, job, request)


def _page_of_tasks(sql: sa.Connection, job: Past, request: ListTasks) -> TasksListed:
    spec = job.definition.spec
    page_of = partial(IndexSet.page, start=request.first, count=request.limit + 1)
    family, beyond = lookups.lineage(sql, job), None
    if is_filtered := request.state is not None or request.like is not None:
        indices, beyond = task_filter.find(sql, family, request)
    else:
        indices = page_of(spec.tasks.indices).head(request.limit + 1, request.first)
    untouched_from = max(each.progress.cursor for each in family)
    if job.progress.last_child:
        untouched_from = max(untouched_from, job.progress.last_child + 1)
    wanted = indices[: request.limit]
    only_output = request.output and not request.items
    if only_output:  # Its reader has no use for a page of tasks that never started.
        wanted = wanted[: bisect_left(wanted, untouched_from) + 1]
    views: dict[int, TaskView] = {}
    for each in family:
        todo, rest = each.definition.todo, [task for task in wanted if task not in views]
        if is_filtered:
            own = each.definition.to_run()
            near = groupby((task for task in rest if task in own), lambda task: task // NEAR)
            groups = [list(tasks) for _, tasks in near]
        else:
            own = page_of(each.definition.spec.tasks.indices if todo is None else todo)
            groups = [_among(own, rest)]
        for tasks in filter(None, groups):
            views.update(zip(tasks, _views(sql, each, tasks, request), strict=True))

    page, size = [], 0
    first, items = 0, tuple[Item, ...]()
    has_items = request.functions if spec.tasks.function else not only_output
    source = spec.tasks.items if has_items else None
    for task in wanted:
        view = views[task]
        if source:
            if not first <= task < first + len(items):
                first, items = lookups.item_page(sql, source, task)
            item = items[task - first]
            view = view._replace(item=_function_in(item) if spec.tasks.function else item)
            size += len(str(view.item))
        page.append(view)
        size += len(view.stdout) + len(view.stderr)
        for rank in view.ranks:
            size += 100 + len(rank.stdout) + len(rank.stderr)
        if size > PAGE_BYTES:
            break
    return TasksListed.model_construct(  # Its reader checks it.
        ask=request.ask,
        job=job.summary,
        columns=spec.tasks.columns,
        tasks=tuple(v for v in page if v.state == request.state) if request.state else tuple(page),
        next=indices[len(page)] if len(page) < len(indices) else beyond,
        untouched_from=untouched_from,
        function=spec.tasks.function,
    )


def _function_in(item: Item) -> str | None:
    found = _FUNCTION.match(str(item))
    return unquote(found[1]) if found else None


def _among(indices: IndexSet, tasks: list[int]) -> list[int]:
    """Keep the tasks that are in a set, which nearly always has all of them or none."""
    if not (indices and tasks):
        return []
    return (
        tasks if indices.head(len(tasks), tasks[0]) == tasks else [t for t in tasks if t in indices]
    )


def _views(
    sql: sa.Connection, job: Past, tasks: list[int], request: ListTasks
) -> Iterator[TaskView]:
    ident = job.summary.id
    span = {"job": ident, "first": tasks[0], "last": tasks[-1]}
    spec, asked = job.definition.spec, request.attempt
    replicated = spec.has_replicas
    replica_sets = replica_views.replica_sets_in(sql, span) if replicated else {}
    query = _WITH_OUTPUT if request.output else _WITHOUT_OUTPUT
    found = [*map(Result._make, select(sql, query, *span.values()))]
    counts = Counter(result.task for result in found) if replicated else Counter()
    found += replica_views.unwritten(replica_sets.values()) if asked else ()
    found.sort(key=attrgetter("final"))
    results = {result.task: result for result in found if asked in (None, result.attempt)}
    if replicated:
        views = replica_views.running(ident, replica_sets.values(), asked, _running(sql, span))
    elif spec.ranks.nodes:
        views = _gangs(sql, ident)
    else:
        views = _running(sql, span) if job.summary.ended is None else iter(())
    running = {view.task: view for view in views if asked in (None, view.attempts)}
    may_read = request.caller.admin or request.caller.user == job.summary.user
    hidden = set() if may_read else {"outputs"}
    if not request.output:
        hidden |= {"stdout", "stderr"}
    of_rank, dropped = _OF_RANK - hidden, set(_among(job.dropped, tasks))
    waiting: State = "held" if job.summary.state == "held" else "waiting"
    has_ranks, output = spec.ranks.nodes, request.output
    for task in tasks:
        result = results.get(task) if task not in running else None
        if result and (result.final or asked or not replicated):
            view = _of_result(result, waiting, may_read, output)
        else:
            view = running.get(task) or TaskView(task, waiting)
        if task in dropped:
            view = view._replace(state="cancelled", outcome=job.progress.dropped_as)
        if replicated and not asked:
            view = replica_views.believed(view, replica_sets.get(task), counts[task])
        if has_ranks and view.attempts:
            view = _with_ranks(view, _rank_views(sql, ident, task, view.attempts, of_rank))
        yield view


def _gangs(sql: sa.Connection, job: int) -> Iterator[TaskView]:
    """A rank that has ended has an outcome here, until its row replaces it."""
    for gang in lookups.running_gangs(sql, job):
        each = tuple(
            RankView(s.name, s.node, "ok" if n in gang.ended else None)
            for n, s in enumerate(gang.sites)
        )
        view = TaskView(gang.task, "running", attempts=gang.tries.attempts, job=job, ranks=each)
        yield view._replace(node=each[0].node, node_id=each[0].node_id, started=gang.started)


def _with_ranks(view: TaskView, ended: dict[int, RankView]) -> TaskView:
    """Rows of other ranks may be left from a gang that never started, and had the same number."""
    if not view.ranks:
        return view._replace(ranks=tuple(rank for _, rank in sorted(ended.items())))
    each = (ended.get(n, rank) if rank.outcome else rank for n, rank in enumerate(view.ranks))
    return view._replace(ranks=tuple(each))


def _running(sql: sa.Connection, span: dict[str, int]) -> Iterator[TaskView]:
    for allocation in map(rows.allocation_from, sql.execute(rows.RUNNING, span)):
        for task, tries in list(allocation.attempts.values())[:1]:
            yield TaskView(
                task,
                "running",
                attempts=tries.attempts,
                node=allocation.node_name,
                node_id=allocation.node,
                job=allocation.job,
                started=allocation.queue.began,
                cause=allocation.preparing,
                detail=public_detail(None, None, None, allocation.preparing),
                gpus=allocation.gpus,
                version=allocation.version,
            )


def _of_result(result: Result, waiting: State, may_read: bool, output: bool) -> TaskView:
    worked_out = (
        _ENDED_AS.get(result.outcome, "failed") if result.final else waiting,
        result.attempt,
        result.cached_from or result.job,
        tuple(result.gpus.split()) if result.gpus else (),
        result.outputs if may_read else "",
        result.stdout if output else b"",
        result.stderr if output else b"",
        Cause(result.cause) if result.cause else None,
    )
    return TaskView._make(_AS_VIEW(worked_out + _UNSET_VALUES + result))


def _rank_views(
    sql: sa.Connection, job: int, task: int, attempt: int, shown: set[str]
) -> dict[int, RankView]:
    """Show the ranks that have ended."""
    found, own = {}, tables.ranks.select().filter_by(job=job, task=task, attempt=attempt)
    for *_, rank, blob in sql.execute(own):
        result = Result(*unpack(blob))
        found[rank] = RankView(**{name: getattr(result, name) for name in shown})
    return found
