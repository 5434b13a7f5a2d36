"""A job's timeline, put together from its notes, its attempts and its allocations."""

import math
import shlex
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from runrig_orchestrator.queries import statistics
from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.state.notes import MAX_NOTES, MAX_SETBACKS, Note, Wording, ending, subject
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.storage import lookups
from runrig_orchestrator.storage.tables import attempts, notes
from runrig_shared.answers.conversion import from_attributes
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import TellStory
from runrig_shared.events.views import StoryTold, TimelineEntry, TimelineType
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.units import format_time, plural

TASKS_TOLD = 100
MOST_ATTEMPTS = 2000
COMMAND_TOLD = 200

_WITHOUT_OUTPUT = [
    sa.literal(b"") if column.name in ("stdout", "stderr") else column for column in attempts.c
]


def tell(sql: sa.Connection, request: TellStory) -> StoryTold:
    job = lookups.existing(sql, request.job)
    ident, indices = job.summary.id, IndexSet.from_runs(job.definition.spec.tasks.indices)
    if request.task is not None and request.task not in indices:
        raise Refused("not-found", f"job {ident} has no task {request.task}")
    own = notes.select().where(notes.c.job == ident).order_by(notes.c.number)
    if request.task is not None:
        own = own.where(notes.c.task.is_(None) | (notes.c.task == request.task))
    noted = [Note(*row) for row in sql.execute(own)]
    told = [from_attributes(TimelineEntry, note) for note in noted]
    tasks = indices.head(TASKS_TOLD) if request.task is None else [request.task]
    if tasks:
        endings = {(n.task, n.attempt): n.at for n in noted if n.type == "attempt-ended"}
        told[:0] = _attempts(sql, job, (tasks[0], tasks[-1]), endings)
    told.sort(key=lambda happening: happening.at)
    told.insert(0, _event(job, job.summary.submitted, "submitted", _submission(job)))
    if request.task is None and (omitted := _omitted(job)):
        told.append(_event(job, told[-1].at, "omitted", Wording.of(omitted)))
    if job.summary.ended is not None:
        told.append(_event(job, max(job.summary.ended, told[-1].at), "ended", _end(job)))
    has_contract = job.definition.spec.ranks.contract is not None
    return StoryTold(
        ask=request.ask, user=job.summary.user, happenings=tuple(told), contract=has_contract
    )


def _attempts(
    sql: sa.Connection,
    job: Past,
    span: tuple[int, int],
    endings: dict[tuple[int | None, int | None], float],
) -> Iterator[TimelineEntry]:
    """A node's clock may be wrong, so its times are kept within what the orchestrator saw."""
    summary = job.summary
    wanted = (attempts.c.job == summary.id) & attempts.c.task.between(*span)
    query = sa.select(*_WITHOUT_OUTPUT).where(wanted).order_by(attempts.c.task, attempts.c.attempt)
    first, since = summary.started or summary.submitted, dict[int, float]()
    for result in map(Result._make, sql.execute(query.limit(MOST_ATTEMPTS))):
        if result.cached_from:
            words = Wording.of(f"{subject(result.task, 1, summary.sweep)} was {result.detail}.")
            yield _event(job, summary.submitted, "attempt-ended", words, task=result.task)
            continue
        noted = endings.get((result.task, result.attempt))
        earliest = first if job.definition.spec.has_replicas else since.get(result.task, first)
        latest = noted or summary.ended or math.inf
        at = min(max(result.started or earliest, earliest), latest)
        if result.started is not None:
            yield _start(job, at, result.task, result.attempt, result.node)
        since[result.task] = noted or min(at + (result.duration or 0), latest)
        if noted is None:
            whose = {"task": result.task, "attempt": result.attempt, "node": result.node}
            words = ending(result, summary.sweep)
            yield _event(job, since[result.task], "attempt-ended", words, **whose)
    for each in statistics.running(sql, job, *span, most=TASKS_TOLD):
        at = max(each.started, since.get(each.task, first))
        yield _start(job, at, each.task, each.attempt, each.node)


def _start(job: Past, at: float, task: int, attempt: int, node: str) -> TimelineEntry:
    text = f"{subject(task, attempt, job.summary.sweep)} started on {node}"
    if attempt == 1 and (waited := at - job.summary.submitted) >= 1:
        text += f", {format_time(waited)} after submission"
    whose = {"task": task, "attempt": attempt, "node": node}
    return _event(job, at, "attempt-started", Wording.of(f"{text}."), **whose)


def _event(job: Past, at: float, kind: TimelineType, words: Wording, **whose: Any) -> TimelineEntry:
    whose = dict.fromkeys(("task", "attempt", "node")) | whose
    return TimelineEntry(at=at, type=kind, job=job.summary.id, **words._asdict(), **whose)


def _submission(job: Past) -> Wording:
    spec, summary = job.definition.spec, job.summary
    app = [spec.resources.app] if spec.resources.app else []
    command = shlex.join([*app, *spec.execution.command])
    command = command[:COMMAND_TOLD] + "..." * (len(command) > COMMAND_TOLD)
    command = "the functions of an Executor" if spec.tasks.function else command
    what = "an open job" if spec.tasks.open else plural(summary.tasks.total, "task")
    if job.definition.earlier:
        what = f"a retry of job {job.definition.earlier[0]}"
    if parents := spec.parents:
        what += f", to follow job {IndexSet.of(parents)}"
    text = f"{summary.user} submitted {what}"
    return Wording(f"{text}: {command}", f"{text}.")


def _omitted(job: Past) -> str:
    parts = []
    if job.summary.tasks.total > TASKS_TOLD:
        parts.append(
            f"Past its first {TASKS_TOLD} tasks, only attempts that did not succeed are told, "
            f"up to {MAX_SETBACKS:,}. "
            f"`runrig events --job {job.summary.id} --task INDEX` tells of any."
        )
    if job.progress.notes >= MAX_NOTES:
        parts.append(f"Only its first {MAX_NOTES:,} changes were noted.")
    return " ".join(parts)


def _end(job: Past) -> Wording:
    summary = job.summary
    counts = {state: count for state, count in vars(summary.tasks).items() if state != "total"}
    assert summary.ended is not None
    how = "was cancelled" if summary.state == "cancelled" else summary.state
    text = f"It {how}, {format_time(max(0, summary.ended - summary.submitted))} after submission"
    if summary.tasks.total > 1:
        text += ": " + ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return Wording.of(f"{text}.")
