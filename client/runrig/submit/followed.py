"""The tasks of a job on the cluster, for a job that takes them by `--after-each`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.items import sweep
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.options import TaskOptions

Connect = Callable[[], AbstractContextManager[Api]]


def tasks_of(
    connect: Connect, words: Sequence[str], user: str | None
) -> tuple[TaskOptions, sweep.Items | None]:
    """Choose as the cluster will: the first job that has items, or else the first."""
    with connect() as api:
        selector = Selector(api, user)
        jobs = [api.job(ident) for word in words for ident in selector.several([word])]
        firsts = [(job, api.page_of_tasks(job.id, 0, 1).tasks) for job in jobs]
    if not jobs:
        return TaskOptions(), None
    listed = (job for job, first in firsts if first and first[0].item is not None)
    job = (with_items := next(listed, None)) or jobs[0]
    if not job.indices:
        return TaskOptions(), None

    def read() -> Iterator[sweep.Item]:
        with connect() as api:
            for item in (task.item for task in api.tasks(job.id)):
                yield list(item.values()) if isinstance(item, dict) else str(item)

    indices = IndexSet.parse(job.indices).to_runs()
    items = sweep.Items(read, job.tasks.total, job.columns) if with_items else None
    return TaskOptions(indices=indices, sweep=True, columns=tuple(job.columns)), items
