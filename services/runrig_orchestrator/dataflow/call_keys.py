"""`Executor(key=...)`: a call gets the result of an equal one, or waits for it, or else runs.

A call is looked up once its parents have succeeded. Its key then names the tasks that made their
values, so if a parent has run again, so does the call. The task that runs holds the key.
"""

from collections.abc import Sequence

from runrig_orchestrator.dataflow import cache, task_graph
from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.changes import CacheKeysAdded, Holder, Holders, KeyedCalls
from runrig_shared.service.core import Effects, read

# Results wait while calls are looked up. A chain takes a round for each call.
LOOKUPS_AT_ONCE, ROUNDS_AT_ONCE = 1000, 50


def settle(state: ClusterState) -> Effects:
    queue, room = state.batch.to_look_up, LOOKUPS_AT_ONCE
    for _ in range(ROUNDS_AT_ONCE):
        if not (queue and room):
            return
        job, tasks = queue[0][0], []
        while queue and room and queue[0][0] is job:
            tasks.append(queue.popleft()[1])
            room -= 1
        yield from _look_up(state, job, [task for task in tasks if task in job.awaiting])
        yield from task_graph.settle(state)


def _look_up(state: ClusterState, job: Job, tasks: Sequence[int]) -> Effects:
    if not tasks:
        return
    yield from state.save()
    # A name can pass to a new user, but no uid can.
    owner = job.user, job.definition.identity.uid, job.spec.tasks.executor_key
    calls = yield from read(KeyedCalls(job.id, tasks))
    keys = {task: cache.digest([owner, *call]) for task, call in calls.items()}
    found = yield from read(Holders(tuple(keys.values())))
    taken: dict[bytes, int] = {}
    for task in tasks:
        key = keys.get(task, b"")  # A repair may have lost it.
        holders = found.get(key, ())
        results = (each.result for each in holders if each.result)
        if success := next((each for each in results if each.outcome == "ok"), None):
            del job.awaiting[task]
            job.record(success.copy_for(job.id, task))
        elif other := next((h for h in holders if _is_under_way(state, h)), None):
            state.jobs[other.job].children.setdefault(other.task, []).append((job, task))
        else:
            job.stop_awaiting(task)
            if key:
                taken[key], found[key] = task, [Holder(job.id, task, None)]
    yield CacheKeysAdded(job.id, taken)
    lifecycle.end_if_done(state, job)


def _is_under_way(state: ClusterState, holder: Holder) -> bool:
    """After a repair, a holder may be waiting to be looked up again itself."""
    if holder.result or not state.jobs.is_live(holder.job):
        return False
    job = state.jobs[holder.job]
    return holder.task not in job.dropped and holder.task not in job.awaiting
