"""Where the values of calls are stored."""

from collections import defaultdict

import sqlalchemy as sa

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.storage.tables import attempts, jobs
from runrig_shared.events.gateway import FindValues
from runrig_shared.events.views import StoredValue, ValuesFound

_OF = attempts.c
_VALUES = (
    sa.select(jobs.c.user, _OF.task, _OF.cached_from, _OF.cached_task, _OF.attempt, _OF.node_id)
    .add_columns(sa.func.coalesce(_OF.started, 0.0), _OF.stdout_size, _OF.stdout)
    .join_from(attempts, jobs, jobs.c.id == _OF.job)
    .where(_OF.job == sa.bindparam("job"), _OF.task.in_(sa.bindparam("tasks", expanding=True)))
    .where(_OF.final, _OF.stdout_size.is_not(None))
)


def find(sql: sa.Connection, request: FindValues) -> ValuesFound:
    by_job: dict[int, list[int]] = defaultdict(list)
    for job, task in request.tasks:
        by_job[job].append(task)
    found = {}
    for job, tasks in by_job.items():
        for user, task, *ran_as, attempt, node, started, size, inline in sql.execute(
            _VALUES, {"job": job, "tasks": tasks}
        ):
            lifecycle.check_rights(request.caller, job, user)
            origin = ran_as if ran_as[0] else (job, task)
            found[job, task] = StoredValue(
                origin[0], origin[1], attempt, node, started, size, inline
            )
    return ValuesFound(ask=request.ask, values=tuple(map(found.get, request.tasks)))
