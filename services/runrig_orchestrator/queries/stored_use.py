"""What jobs have used, as far as the tables know."""

import sqlalchemy as sa

from runrig_orchestrator.state.use_history import History
from runrig_orchestrator.storage import lookups, rows, use_histories
from runrig_orchestrator.storage.tables import jobs
from runrig_shared.events.use import ListUse, ShowUse, Use, UseListed, UseOfJob, UseShown

IDS_AT_ONCE = 1000  # Reading more jobs would keep results waiting.


def show(sql: sa.Connection, request: ShowUse, unsaved: History | None) -> UseShown:
    job = lookups.existing(sql, request.job)
    history, figures = use_histories.read(sql, request.job) or History(), job.progress.figures
    history.merge(unsaved or History())
    return UseShown(
        ask=request.ask,
        job=job.summary,
        spec=job.definition.spec.replace(env={}),
        use=job.progress.use or Use(),
        longest=figures.seconds.most,
        peak_memory=int(figures.memory.most),
        step=history.step,
        points=history.points(),
    )


def page(sql: sa.Connection, request: ListUse) -> UseListed:
    query = sa.select(jobs) if request.project is None else rows.WHOLE_JOBS
    query = query.where(jobs.c.listed, jobs.c.ended.is_(None) | (jobs.c.ended >= request.since))
    first = sql.scalar(sa.select(sa.func.min(jobs.c.id)).where(jobs.c.id > request.after))
    if first is None:
        return UseListed(ask=request.ask, jobs=(), next=None)
    last, found = first + IDS_AT_ONCE - 1, []
    for row in sql.execute(query.where(jobs.c.id.between(first, last))):
        if request.user in (None, row.user) and _is_in_project(row, request.project):
            progress = rows.unpack_progress(row.progress)
            if progress.started is not None and progress.started < request.until:
                found.append(UseOfJob(row.id, row.user, row.name, progress.use or Use()))
    return UseListed(ask=request.ask, jobs=tuple(found), next=last)


def _is_in_project(row: sa.Row[tuple[object, ...]], project: str | None) -> bool:
    return project is None or rows.past_from(row).definition.spec.policy.project == project
