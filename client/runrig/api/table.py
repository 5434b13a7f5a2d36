"""Asks the gateway for a job's table of results."""

from collections.abc import Iterator, Sequence
from itertools import islice

from runrig.api.connection import Api
from runrig_shared.answers.job_details import TasksPage
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.table import Table
from runrig_shared.errors import Refused
from runrig_shared.job.index_ranges import IndexSet

TIMEOUT = 600.0  # Nothing is heard until the gateway has read every task.


def read_table(
    api: Api,
    job: int,
    *,
    source: str | None,
    sort: Sequence[str],
    tasks: str | None,
    limit: int | None,
) -> Table:
    """Tell the user what the table lacks, if anything."""
    query = {"from": source, "sort": sort, "tasks": tasks, "limit": limit}
    with Api(api.tell, api.login, timeout=TIMEOUT) as slow:
        table = slow.get(Table, f"/jobs/{job}/table", **query)
    for text in table.notices:
        api.tell(text)
    return table


def latest(
    api: Api, jobs: Sequence[JobSummary], sweeps: int, tasks: int
) -> Iterator[tuple[JobSummary, Table]]:
    """Read about so many of the latest successes, in each of the first few sweeps with any."""
    for job in islice((each for each in jobs if each.sweep and each.tasks.succeeded), sweeps):
        try:
            if found := _latest_successes(api, job.id, tasks):
                yield job, api.get(Table, f"/jobs/{job.id}/table", tasks=str(found))
        except Refused as refusal:
            # It may have just been deleted, have lost a log, or be too wide for a table.
            if refusal.code not in ("not-found", "invalid"):
                raise


def _latest_successes(api: Api, ident: int, count: int) -> IndexSet:
    """Tasks start in order, so the number that have ended says where the latest are."""
    job = api.job(ident)
    if job.function or not job.indices:  # What a function's call returns is no row of a table.
        return IndexSet()
    skipped = max(0, job.tasks.succeeded + job.tasks.failed - count)
    for first, last, step in IndexSet.parse(job.indices).to_runs():
        if skipped < len(run := range(first, last + 1, step)):
            query = {"state": "succeeded", "first": run[skipped], "limit": count}
            page = api.get(TasksPage, f"/jobs/{ident}/tasks", **query)
            return IndexSet.of(task.index for task in page.tasks)
        skipped -= len(run)
    return IndexSet()
