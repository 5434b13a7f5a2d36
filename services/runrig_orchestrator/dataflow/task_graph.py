"""Runs a task of an Executor once its parents, the calls whose values it takes, have succeeded.

Only the edges are stored. Who still waits for whom is worked out from the parents' results, when
the task is added and after a restart.
"""

from binascii import b2a_base64
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, Job, Result
from runrig_orchestrator.state.batch import EndedParent
from runrig_orchestrator.state.changes import ParentOutcomes, ParentValues
from runrig_shared import limits
from runrig_shared.events.values import Item
from runrig_shared.service.core import Effects, Steps, read

# The node fetches the values that do not fit, one at a time, so a single call may take more.
INLINE_PER_ORDER, INLINE_PER_MESSAGE = 4 << 20, 32 << 20
MAX_CAUSE = 1000


def settle(state: ClusterState) -> Effects:
    batch = state.batch
    while batch.unlinked:
        yield from _link(state, *batch.unlinked.popleft())
    failed: dict[int, Job] = {}
    while batch.ended_parents:  # A failure adds to these, as a chain is too long for recursion.
        parent = batch.ended_parents.popleft()
        cause = _cause(parent)
        for job, task in parent.children:
            if task not in job.awaiting:
                continue
            if not job.awaiting[task]:  # It waited for an equal call, and not for a parent.
                batch.to_look_up.append((job, task))
            elif cause:
                del job.awaiting[task]
                job.record(Result(job.id, task, 0, "", "", True, "dependency-failed", detail=cause))
                failed[job.id] = job
            else:
                job.parent_succeeded(task)
        if not batch.ended_parents:  # The end of a job may cancel others.
            while failed:
                lifecycle.end_if_done(state, failed.popitem()[1])


def _link(state: ClusterState, job: Job, first: int, last: int) -> Effects:
    """Find how the parents of these tasks stand. Those that have not ended will tell of it."""
    yield from state.save()
    for task, ident, index, outcome, detail in (
        yield from read(ParentOutcomes(job.id, first, last))
    ):
        if task not in job.awaiting:
            continue
        job.awaiting[task] += 1
        if outcome is None and state.jobs.is_live(ident) and index not in state.jobs[ident].dropped:
            state.jobs[ident].children.setdefault(index, []).append((job, task))
        else:
            ended = EndedParent([(job, task)], ident, index, outcome, detail or "")
            state.batch.ended_parents.append(ended)
    if job.spec.tasks.executor_key:
        without_parents = (task for task in range(first, last + 1) if job.awaiting.get(task) == 0)
        state.batch.to_look_up += ((job, task) for task in without_parents)


def _cause(parent: EndedParent) -> str:
    """Say why a parent's children cannot run. The first cause is handed down as it is."""
    _, job, task, outcome, detail = parent
    if outcome == "ok":
        return ""
    if outcome == "dependency-failed":
        return detail
    how = {None: "was cancelled, or is no longer kept", "cancelled": "was cancelled"}.get(outcome)
    words = f"it depends on task {task} of job {job}, which {how or f'failed: {detail or outcome}'}"
    return words[:MAX_CAUSE]


class InlineValues:
    """Adds the parents' values to the items of one message of orders."""

    def __init__(self) -> None:
        self._room = INLINE_PER_MESSAGE

    def add(self, job: Job, tasks: Sequence[int], items: Sequence[Item]) -> Steps[tuple[Item, ...]]:
        """Add a word to an item for each parent: `=` and its value in base64, or `#JOB.TASK`."""
        if not (job.progress.last_child and tasks):
            return tuple(items)
        words: dict[int, list[str]] = {}
        room_before = self._room
        for task, edges in groupby((yield from read(ParentValues(job.id, tasks))), itemgetter(0)):
            is_full = room_before - self._room >= INLINE_PER_ORDER
            words[task] = [self._word(is_full, *edge[1:]) for edge in edges]
        return tuple(
            f"{item}{''.join(words.get(task, ()))}" for task, item in zip(tasks, items, strict=True)
        )

    def _word(self, is_full: bool, job: int, task: int, size: int | None, stdout: bytes) -> str:
        if is_full or size is None or size > min(self._room, limits.INLINE_OUTPUT):
            return f" #{job}.{task}"
        self._room -= size
        return f" ={b2a_base64(stdout, newline=False).decode()}"
