"""Feeds tasks into live allocations, in batches sized by how fast they finish."""

from runrig_orchestrator.state import FIRST, Allocation, Attempt, ClusterState, Job
from runrig_shared.limits import MAX_ITEM_BYTES
from runrig_shared.scheduling.resources import total

ORDER_BYTES = 8 << 20  # An order holds its items.
STALLED = 0.5  # A queue that stands this long, beyond twice the usual task, is asked back.
TENURE = 0.25  # Even above its target, an allocation is worth more than its first few tasks.


def top_up(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    """Refill an allocation that is running low. Return False if it is closed or must yield."""
    if allocation.closed:
        return False
    if _must_yield(state, job, allocation):
        # This is decided again at each boundary, so whichever allocation is free first goes.
        if allocation.attempts:
            state.allocations.recall(allocation)
        else:
            job.mode.wind_down(allocation)
        return False
    depth = 1 if job.mode.is_starting(allocation) else _depth(job)
    if len(allocation.attempts) <= depth * 3 // 4 and not is_stalled(state, job, allocation):
        job.mode.fill(allocation, depth)
    return True


def next_attempts(job: Job, allocation: Allocation, depth: int) -> list[Attempt]:
    """Take requeued tasks first. A lost one runs alone, so a second loss is known to be its own."""
    held = len(allocation.attempts)
    if any(attempt.tries.losses for attempt in allocation.attempts.values()):
        return []
    taken: list[Attempt] = []
    while held + len(taken) < depth and (tries := job.requeued.next_for(allocation.node)):
        if tries.losses and (held or taken):
            return taken
        taken.append(job.take_requeued(allocation.node))
        if tries.losses:
            return taken
    fresh = job.take_fresh(depth - held - len(taken), allocation.node)
    return taken + [Attempt(task, FIRST) for task in fresh]


def recall_stalled(state: ClusterState) -> None:
    """Ask back the tasks that are stuck behind an unexpectedly long one."""
    for ident in sorted(state.allocations.queueing):
        allocation = state.allocations[ident]
        if len(allocation.attempts) <= 1:
            state.allocations.queueing.remove(ident)
        elif is_stalled(state, state.jobs[allocation.job], allocation):
            state.allocations.recall(allocation)


def is_stalled(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    patience = STALLED + 2 * (job.task_seconds or 0)
    return bool(allocation.attempts) and state.now.mono - allocation.queue.moved_at > patience


def is_unwanted(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    """Whether the job would not be given this allocation now."""
    node, most = state.nodes[allocation.node], job.spec.tasks.max_running
    if not job.may_start or node.id in job.doubts:
        return True
    if node.lacks_time_for(job) or node.is_short_for(allocation):
        return True
    if node.info and not (node.up and job.may_use(node.pool)):
        return True
    if most and len(job.busy) - (allocation.id in job.busy) >= most:  # It has been lowered.
        return True
    return allocation.tenancy.memory_limit != job.memory or node.has_lost_gpu_of(allocation)


def is_above_target(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    if not state.targets.most or _has_tenure(state, job, allocation):
        return False
    pool = state.nodes[allocation.node].pool
    target = state.targets.most.get((job.id, pool))
    others = job.staying_in(pool) - (1 if allocation.is_staying else 0)
    return target is not None and others >= target


def _has_tenure(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    return state.now.mono - allocation.opened_at < TENURE + job.mode.startup_tenure(allocation)


def _must_yield(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    if state.paused_until is not None or is_unwanted(state, job, allocation):
        return True
    if _has_tenure(state, job, allocation):
        return False
    if job.counted and state.counted.is_wanted_by_another(job):
        return True
    tenancy, age = allocation.tenancy, state.now.mono - allocation.opened_at
    if tenancy.choice and (tenancy.outdated or age > job.mode.choose_again_after):
        return True
    return is_above_target(state, job, allocation) or _is_in_earmarked_room(state, job, allocation)


def _is_in_earmarked_room(state: ClusterState, job: Job, allocation: Allocation) -> bool:
    node, priority = state.nodes[allocation.node], job.job_class.priority
    if not node.earmarks or job.spec.resources.non_cpu_intensive:
        return False
    if state.now.mono + (job.task_seconds or 0) < allocation.loan.until:
        return False
    if job.job_class.policy != "fair-share":  # Such work gives way only to a better priority.
        priority -= 1
    kept = total(
        earmark.room
        for other, earmark in node.earmarks.items()
        if other != job.id
        and state.jobs[other].job_class.priority <= priority
        and not earmark.waits_for_a_slice(node.free.plus(node.used), node.slices)
    )
    leaving = total(each.occupies for each in node.allocations.values() if each.is_leaving)
    own = allocation.occupies
    return not node.free.plus(leaving).plus(own).minus(kept).holds(own)


def _depth(job: Job) -> int:
    """Say how many attempts an allocation should hold, including the running one."""
    spec, progress, seconds = job.spec, job.progress, job.task_seconds
    unproven = progress.early_failures is not None
    if seconds is None or not job.is_brief or unproven:
        return 1
    if not spec.retry.requeue or spec.resources.non_cpu_intensive:
        return 1
    depth = min(2 + int(job.mode.ahead_seconds / max(seconds, 1e-4)), job.mode.max_depth)
    if spec.tasks.items:  # One character may take four bytes.
        item_bytes = min(4 * progress.widest or MAX_ITEM_BYTES, MAX_ITEM_BYTES)
        depth = min(depth, ORDER_BYTES // item_bytes)
    if spec.retry.max_failures:
        depth = min(depth, spec.retry.max_failures - progress.failed + job.failed_before)
    # Near the end, leave the other allocations their part.
    return max(1, min(depth, (job.unfinished - len(job.awaiting)) // len(job.allocations)))
