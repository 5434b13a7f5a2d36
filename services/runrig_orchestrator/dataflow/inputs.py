"""Finds what each task is given: its item, and the outputs of the jobs in `--input-from`."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.changes import ItemsAt, Made, Outputs, Summaries
from runrig_shared.events.values import Item, Sources
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.service.core import Steps, read

# No file has this digest, so a task whose parent's result is gone fails, and never runs without it.
LOST = "0" * 64


def items(job: Job, tasks: Sequence[int]) -> Steps[tuple[Item, ...]]:
    if job.spec.tasks.items is None:
        return ()
    found, (first, page) = [], job.item_page
    for task in tasks:
        if not first <= task < first + len(page):
            first, page = job.item_page = yield from read(ItemsAt(job.spec.tasks.items, task))
        found.append(page[task - first])
    return tuple(found)


def of_counterparts(job: Job, tasks: Sequence[int]) -> Steps[tuple[Sources, ...]]:
    """List each task's own sources, if the job has any. The parents' results must be saved."""
    columns = []
    for parent, folder in job.spec.inputs_by_task if tasks else ():
        found = yield from read(Outputs(parent, tasks))
        lost = [(folder, LOST)]
        columns.append([_under(folder, found[task]) if task in found else lost for task in tasks])
    return tuple(tuple(chain(*row)) for row in zip(*columns, strict=True))


def gathered(job: Job) -> Steps[Sources]:
    """List the sources that every task has. A sweep's are laid out as `runrig fetch` does."""
    if job.gathered is None:
        sources, nodes = [], Counter[str]()
        for parent, folder in job.spec.files.input_from:
            if parent in job.spec.policy.after_each:
                continue
            summary = (yield from read(Summaries((parent,)))).get(parent)
            found = yield from read(Outputs(parent, None))
            if summary is None or len(found) < summary.tasks.total:
                sources.append((folder, LOST))
                continue
            for task, made in sorted(found.items()):
                if own := _under(f"{folder}/{task}" if summary.sweep else folder, made):
                    sources += own
                    nodes[made.node] += 1
        job.gathered, job.gathered_on = tuple(sources), tuple(n for n, _ in nodes.most_common(1))
    return job.gathered


def _under(folder: str, made: Made) -> list[tuple[str, str]]:
    """Give each rank's outputs the folder that `runrig fetch` gives them."""
    return [
        ((f"{folder}/rank-{rank}" if rank else folder).lstrip("/"), manifest)
        for rank, manifest in sorted(made.manifests.items())
        if manifest
    ]


def places(state: ClusterState, job: Job, tasks: IndexSet) -> Steps[list[tuple[int, str]]]:
    """Find the nodes that have these tasks' inputs. Those of the latest parent count."""
    if not job.spec.files.input_from:
        return []
    yield from state.save()
    yield from gathered(job)
    some = tasks.head(job.fresh.room_for_places)
    if not (some and job.spec.inputs_by_task):
        return []
    found = yield from read(Outputs(max(job.spec.inputs_by_task)[0], some))
    return [(task, made.node) for task, made in sorted(found.items())]
