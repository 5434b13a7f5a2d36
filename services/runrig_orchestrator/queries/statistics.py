"""A job's figures, with the details that its rows have."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

import sqlalchemy as sa

from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.state.tasks.figures import EXAMPLES
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.storage import lookups, rows
from runrig_orchestrator.storage.tables import allocations, attempts
from runrig_shared import limits
from runrig_shared.events.gateway import ShowStatistics
from runrig_shared.events.views import FailureGroup, RunningTask, StatisticsShown
from runrig_shared.job.states import Outcome

CAUSES_SHOWN = 20
RUNNING_SHOWN = 20

_FINAL = attempts.select().where(
    attempts.c.job == sa.bindparam("job"), attempts.c.task == sa.bindparam("task"), attempts.c.final
)
_RUNNING = rows.RUNNING.order_by(allocations.c.task, allocations.c.id).limit(sa.bindparam("most"))


def show(sql: sa.Connection, request: ShowStatistics) -> StatisticsShown:
    job = lookups.existing(sql, request.job)
    figures = job.progress.figures
    return StatisticsShown(
        ask=request.ask,
        user=job.summary.user,
        duration=figures.seconds.spread(),
        peak_memory=figures.memory.spread(),
        failures=tuple(causes(sql, job, CAUSES_SHOWN)),
        running=tuple(running(sql, job, 0, limits.MAX_INDEX, RUNNING_SHOWN)),
    )


def causes(sql: sa.Connection, job: Past, most: int) -> list[FailureGroup]:
    counts, examples = Counter[object](), defaultdict[object, list[tuple[int, int]]](list)
    for ident, cause, (count, tasks) in _standing(sql, job):
        counts[cause] += count
        examples[cause] = sorted([*examples[cause], *((task, ident) for task in tasks)])[:EXAMPLES]
    found = []
    for cause in sorted(counts, key=lambda each: (-counts[each], examples[each]))[:most]:
        tasks, idents = zip(*examples[cause], strict=True)
        if row := sql.execute(_FINAL, {"job": idents[0], "task": tasks[0]}).first():
            found.append(FailureGroup(count=counts[cause], tasks=tasks, **Result(*row)._asdict()))
    return found


def _standing(
    sql: sa.Connection, job: Past
) -> Iterator[tuple[int, object, tuple[int, tuple[int, ...]]]]:
    """List a job's own causes, and those of earlier jobs that `retry --only` left alone."""
    outcomes: set[object] = set(get_args(Outcome))
    for each in lookups.lineage(sql, job) if job.definition.carried else [job]:
        for cause, tally in each.progress.figures.causes.items():
            if cause[0] in outcomes:
                yield each.summary.id, cause, tally
        outcomes.intersection_update(each.definition.carried)


def running(sql: sa.Connection, job: Past, first: int, last: int, most: int) -> list[RunningTask]:
    """A task with ranks is where its first rank is."""
    span = {"job": job.summary.id, "first": first, "last": last, "most": most}
    return [
        RunningTask(
            task=task, attempt=tries.attempts, node=each.node_name, started=each.queue.began
        )
        for each in map(rows.allocation_from, sql.execute(_RUNNING, span))
        for task, tries in list(each.attempts.values())[:1]
    ]
