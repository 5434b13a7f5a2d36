"""Decides what a result means for its task: it is final, retried, or requeued after a loss."""

from collections.abc import Sequence

from runrig_orchestrator.results import memory_growth, node_quarantine, retry_backoff
from runrig_orchestrator.state import Allocation, ClusterState, EndedAttempt, Job, Result
from runrig_shared.job.causes import Cause
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.units import format_size

MAX_LOSSES = 5
FAILED_TRIAL = 10  # It counts as this many times slower than usual, or the trial would never end.


def account(state: ClusterState, job: Job, allocation: Allocation, result: Result) -> Result:
    """Charge a result's I/O, add its GPUs and version, and tell the census how fast those were."""
    if result.io_bytes and not allocation.untrusted:
        state.meter.add_io((job.user, job.spec.policy.project), result.io_bytes)
    choice, runs = allocation.tenancy.choice, state.batch.events.runs
    if not (choice or allocation.room.parts):
        return result
    failed = result.outcome not in ("ok", "cancelled", "lost")
    if failed and state.nodes[allocation.node].has_lost_gpu_of(allocation):
        detail = f"its GPU on {allocation.node_name} disappeared"
        result, failed = result._replace(outcome="lost", detail=detail), False
    if choice and not allocation.untrusted:  # An untrusted node's pace comes with its judgement.
        if result.duration and result.outcome == "ok":
            runs.setdefault(allocation, []).append(result.duration)
        elif failed and choice.trial and job.task_seconds:
            runs.setdefault(allocation, []).append(FAILED_TRIAL * job.task_seconds)
    return result._replace(gpus=" ".join(allocation.gpus), version=allocation.version)


def decide(
    state: ClusterState, job: Job, allocation: Allocation, attempt: EndedAttempt, result: Result
) -> Result:
    """Record a result, and return it as it was recorded."""
    requeued = allocation.queue.requeued
    if requeued and requeued[0] == attempt.position:  # It may have exited by itself.
        result = result._replace(outcome="cancelled")
    if result.outcome not in ("cancelled", "lost") and result.duration is not None:
        job.learn_pace([result.duration])
    if result.outcome == "ok":
        node_quarantine.count(state, job, result)
    else:
        job.last_failure = result.detail or result.outcome
        if attempt.cancelled:
            result = result._replace(outcome="cancelled")
        else:
            result = _after_failure(state, job, allocation, attempt, result)
    job.record(result)
    return result


def take_back(job: Job, attempts: Sequence[EndedAttempt]) -> None:
    """Requeue attempts that never started, as if they had not been sent."""
    dropped = []
    for _, task, tries, cancelled in attempts:
        if cancelled or job.progress.stop:  # A later row of the same report may have stopped it.
            dropped.append(task)
        else:
            job.requeue(task, tries._replace(attempts=tries.attempts - 1))
    if dropped:
        job.drop(IndexSet.of(dropped))


def _after_failure(
    state: ClusterState, job: Job, allocation: Allocation, attempt: EndedAttempt, result: Result
) -> Result:
    node_quarantine.count(state, job, result)
    if result.outcome in ("lost", "cancelled") or _met_full_disk(result):
        return _after_loss(state, job, allocation, attempt, result)
    if memory := memory_growth.more_memory(state, job, allocation, result):
        job.requeue(attempt.task, attempt.tries._replace(memory=memory))
        detail = f"{result.detail}, so it is tried again with {format_size(memory)}"
        return result._replace(final=False, detail=detail)
    tries = attempt.tries._replace(failures=attempt.tries.failures + 1)
    if tries.failures == 1:
        job.count_early_failure()
    if tries.failures > job.spec.retry.retries:
        return result
    retry_backoff.begin(state, job, attempt.task, tries, allocation.node, tries.failures)
    return result._replace(final=False)


def _after_loss(
    state: ClusterState, job: Job, allocation: Allocation, attempt: EndedAttempt, result: Result
) -> Result:
    """Only a stop that the cluster asked for is free. Any other may be the task's own doing."""
    task, tries = attempt.task, attempt.tries
    stopped, moved = result.outcome == "cancelled", result.cause == Cause.MOVED
    # With no checkpoint, a task that outlasts every node would be given new ones for ever.
    retired = state.nodes.ensure(allocation.node).retires_at <= state.now.wall
    in_vain = retired and not job.spec.files.checkpoint
    planned = moved or (stopped and allocation.evicted and not in_vain)
    if not planned:
        tries = tries._replace(losses=tries.losses + 1)
    # A full disk drains its node for a moment, so a node that is not up may soon be offered again.
    is_up = state.nodes.ensure(allocation.node).up
    may_recur = _met_full_disk(result) or (tries.losses > 1 and is_up)
    if stopped and not moved:
        result = _with_reason_for_stop(allocation, result, retired)
        job.last_failure = result.detail
    detail = result.detail
    if not job.spec.retry.requeue:
        detail += ", and the job has --no-requeue"
    elif tries.losses >= MAX_LOSSES:
        detail += f": the task has now been lost {tries.losses} times, so it is not tried again"
    elif may_recur and not planned:
        retry_backoff.begin(state, job, task, tries, allocation.node, max(1, tries.losses - 1))
    else:
        job.requeue(task, tries)
    outcome = "lost" if stopped else result.outcome
    return result._replace(outcome=outcome, detail=detail, final=task not in job.requeued.tries)


def _met_full_disk(result: Result) -> bool:
    return result.outcome == "output-lost" and result.cause == Cause.DISK_FULL


def _with_reason_for_stop(allocation: Allocation, result: Result, retired: bool) -> Result:
    """A node does not know why it was told to stop a task, so its first note is replaced."""
    cause = None
    if allocation.queue.requeued:
        reason = f"it was requeued by {allocation.queue.requeued[1]}"
    elif retired:
        reason = "its node's lifetime ended"
    elif not allocation.evicted:
        reason = "it was stopped with its node, or it sent SIGTERM to its runner"
    elif allocation.evicted_for is None:
        reason = "it was stopped with its node"
    else:
        cause, reason = Cause.EVICTED, "it was evicted"
        if allocation.evicted_for:
            reason += f" for job {allocation.evicted_for}"
    notes = result.detail.split("; ")[1:]
    return result._replace(cause=cause, detail="; ".join([reason, *notes]))
