"""Replicated tasks as listings show them. A result that is not believed is shown only by number."""

from collections.abc import Iterable, Iterator, Mapping

import sqlalchemy as sa

from runrig_orchestrator.state.tasks.replica_set import ORIGINAL, ReplicaSet
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.storage import rows, tables
from runrig_shared.events.views import TaskView
from runrig_shared.job.causes import Cause, public_detail

_REPLICA_SETS = sa.select(tables.replica_sets.c.ballot).where(
    tables.replica_sets.c.job == sa.bindparam("job"),
    tables.replica_sets.c.task.between(sa.bindparam("first"), sa.bindparam("last")),
)


def replica_sets_in(sql: sa.Connection, span: Mapping[str, int]) -> dict[int, ReplicaSet]:
    found = map(rows.replica_set_from, sql.scalars(_REPLICA_SETS, span))
    return {each.task: each for each in found}


def unwritten(replica_sets: Iterable[ReplicaSet]) -> list[Result]:
    replicas = (each for replica_set in replica_sets for each in replica_set.successes)
    return [each.result for each in replicas if each.result and each.number != ORIGINAL]


def running(
    job: int, sets: Iterable[ReplicaSet], attempt: int | None, started: Iterable[TaskView]
) -> Iterator[TaskView]:
    """Show each task by the first replica that has `started`, or else by one that is queued."""
    firsts = {(view.task, view.attempts) for view in started}
    for each in sets:
        awaited = [r for r in each.out if r.is_awaited and attempt in (None, r.number)]
        if awaited and not (each.closed and attempt is None):
            first = next((r for r in awaited if (each.task, r.number) in firsts), awaited[0])
            view, effort = (
                TaskView(each.task, "running", attempts=first.number, job=job),
                first.effort,
            )
            if (each.task, first.number) not in firsts:
                detail = public_detail(None, None, None, Cause.QUEUED)
                view = view._replace(state="waiting", cause=Cause.QUEUED, detail=detail)
            yield view._replace(node=first.node_name, node_id=effort.node, version=effort.version)


def believed(view: TaskView, replica_set: ReplicaSet | None, written: int) -> TaskView:
    """Show the task as a whole, where no one attempt was asked for."""
    own = len(replica_set.replicas.keys() - {ORIGINAL}) if replica_set else 0
    if view.state in ("succeeded", "failed") and view.outcome != "no-consensus":
        return view._replace(attempts=max(own, written), shown=view.attempts)
    if replica_set and not replica_set.closed and replica_set.is_being_compared:
        view = view._replace(state="running", cause=None, detail="")
    return view._replace(attempts=max(own, written), shown=0, stdout=b"", stderr=b"")
