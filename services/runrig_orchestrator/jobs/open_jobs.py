"""Adds items to jobs that take them while they run, and closes those jobs."""

from collections.abc import Sequence
from operator import itemgetter

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, Job, Wording
from runrig_orchestrator.state.batch import Appended
from runrig_orchestrator.state.changes import ItemsByKey, JobById, Past
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import AddItems, ItemPage, WithdrawItems
from runrig_shared.events.orchestrator import ItemsTaken, ItemsWithdrawn
from runrig_shared.events.values import Caller, Edge, Item
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.service.core import Effects, Steps, read
from runrig_shared.units import plural


def upload_of(job: int) -> str:
    return f"open-{job}"  # Users' uploads all have a slash.


def add(state: ClusterState, request: AddItems) -> Effects:
    job = yield from _callers_job(state, request.caller, request.job)
    summary, spec = job.summary() if isinstance(job, Job) else job.summary, job.definition.spec
    name = f"job {summary.id}"
    if not spec.tasks.open:
        raise Refused("conflict", f"{name} was not submitted with --open")
    if spec.tasks.driver:
        raise Refused("conflict", f"{name} takes its items from its driver alone")
    if spec.is_broadcast and request.pages:
        raise Refused("conflict", f"{name} has one task for each node, and takes no items")
    if state.batch.writes.items:  # A repeat in the same batch must find the key.
        yield from state.save()
    first = yield from read(ItemsByKey(upload_of(summary.id), request.items_key))
    if first or not (request.pages or summary.open):  # The request is a repeat.
        yield ItemsTaken(ask=request.ask, job=summary, first=first or summary.tasks.total + 1)
        return
    if not (isinstance(job, Job) and summary.open):
        cause = f": {summary.reason}" if summary.reason and summary.state != "held" else ""
        raise Refused("conflict", f"{name} is closed, and takes no more items{cause}")
    _check(job, [item for page in request.pages for item in page.items], request.call_keys)
    is_full = job.backlog >= spec.tasks.backlog or len(job.awaiting) >= limits.MAX_AWAITING
    if request.pages and is_full:
        yield ItemsTaken(ask=request.ask, job=summary, first=None)
        return
    first = job.total + 1
    parents = yield from _checked_parents(state, job, request)
    pages = [page.items for page in request.pages]
    append(job, pages, request.items_key, request.parcels, parents, request.call_keys)
    if request.close:
        close(state, job)
    yield ItemsTaken(ask=request.ask, job=job.summary(), first=first)


def append(
    job: Job,
    pages: Sequence[Sequence[Item]],
    key: str | None = None,
    blobs: tuple[str, ...] = (),
    parents: Sequence[Edge] = (),
    call_keys: Sequence[str] = (),
) -> None:
    numbered, first, rows = [], job.total + 1, bool(job.spec.tasks.columns)
    for items in pages:
        numbered.append(ItemPage.model_construct(first=first, items=tuple(items)))
        first += len(items)
        sizes = (sum(map(len, row)) for row in items) if rows else map(len, items)
        job.edit().widest = max(job.progress.widest, *sizes)
    if numbered:
        if not job.ready:  # These will be sent next, and then need not be read back.
            job.item_page = numbered[0].first, numbered[0].items
        added = Appended(job.id, upload_of(job.id), numbered, key, blobs, parents, call_keys)
        job.add_items(added, total=first - 1)


def close(state: ClusterState, job: Job) -> None:
    job.edit().open = False
    job.note("closed", Wording.of(f"It was closed, with {plural(job.total, 'item')}."))
    lifecycle.end_if_done(state, job)


def close_forgotten(state: ClusterState) -> None:
    for job in [state.jobs[ident] for ident in sorted(state.jobs.open)]:
        idle_for = state.now.wall - job.progress.active
        if not job.progress.open or job.spec.tasks.driver or job.spec.is_broadcast:
            state.jobs.open.remove(job.id)
        elif not job.unfinished and idle_for >= job.spec.tasks.close_after:
            close(state, job)


def withdraw(state: ClusterState, request: WithdrawItems) -> Effects:
    job = yield from _callers_job(state, request.caller, request.job)
    tasks = IndexSet.from_runs(request.tasks).spelled_out()
    if isinstance(job, Job):
        job.cancel_waiting(tasks)
        lifecycle.end_if_done(state, job)
    yield ItemsWithdrawn(ask=request.ask, tasks=job.dropped.within(tasks).to_runs())


def _callers_job(state: ClusterState, caller: Caller, ident: int) -> Steps[Job | Past]:
    live = state.jobs.is_live(ident)
    job = state.jobs[ident] if live else (yield from lifecycle.stored_job(state, ident))
    lifecycle.check_rights(caller, ident, job.definition.identity.user)
    return job


def _check(job: Job, items: list[Item], call_keys: Sequence[str]) -> None:
    limits.check_tasks(job.total + len(items))
    if len(call_keys) != (len(items) if job.spec.tasks.executor_key else 0):
        has = (
            "an executor_key, so it takes one"
            if job.spec.tasks.executor_key
            else "no executor_key, so it takes no"
        )
        raise Refused("invalid", f"job {job.id} has {has} call key for each item")
    columns = job.spec.tasks.columns
    if {0 if isinstance(item, str) else len(item) or -1 for item in items} - {len(columns)}:
        form = f"rows of {plural(len(columns), 'cell')}: {', '.join(columns)}"
        raise Refused("invalid", f"the items of job {job.id} are {form if columns else 'lines'}")


def _checked_parents(state: ClusterState, job: Job, request: AddItems) -> Steps[list[Edge]]:
    """Number the edges by task. A parent must have been added before, so there is no cycle."""
    if request.parents and not job.spec.tasks.function:
        raise Refused("invalid", f"job {job.id} is no Executor's, so its items can have no parents")
    totals = {}
    for ident in sorted({parent for _, parent, _ in request.parents} - {job.id}):
        other = state.jobs.get(ident) or (yield from read(JobById(ident)))
        if other is None and ident < state.jobs.next_id:  # It has expired, so the task will fail.
            totals[ident] = limits.MAX_INDEX
        elif other and other.definition.identity.user != job.user:
            raise Refused("forbidden", f"job {ident} belongs to {other.definition.identity.user}")
        elif other and other.definition.spec.tasks.function:
            totals[ident] = len(other.definition.to_run())
    count, edges = sum(len(page.items) for page in request.pages), []
    for place, ident, index in sorted(request.parents, key=itemgetter(0)):
        task = job.total + 1 + place
        if place >= count or not 0 < index <= (
            task - 1 if ident == job.id else totals.get(ident, 0)
        ):
            parent = f"task {index} of job {ident}"
            raise Refused("invalid", f"{parent} is not an Executor's call from before item {place}")
        edges.append((task, ident, index))
    return edges
