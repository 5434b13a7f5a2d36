"""`--memory-growth`: a task that was killed for memory is tried again with more.

A job's tasks all have the same needs. So such a task waits until the others have been sent, and
then the job's memory is raised. One outlier does not make a whole sweep take more.
"""

from runrig_orchestrator.state import Allocation, ClusterState, Job, Result
from runrig_shared.job.causes import Cause
from runrig_shared.limits import MIN_MEMORY


def more_memory(state: ClusterState, job: Job, allocation: Allocation, result: Result) -> int:
    """Return the memory for the next attempt, or 0 if it may not grow or no node has more."""
    if not job.spec.retry.memory_growth or result.outcome != "out-of-memory":
        return 0
    if result.cause == Cause.GPU_MEMORY:  # More of the node's memory would not help.
        return 0
    had = allocation.tenancy.memory_limit or max(allocation.room.memory, result.peak_memory or 0)
    most = max((info.capacity.memory for info in state.nodes.usable_by(job)), default=0)
    most -= most % state.config.pools[job.job_class.pool].quantum
    more = min(most, max(MIN_MEMORY, round(had * job.spec.retry.memory_growth)))
    return more if more > had else 0


def raise_if_due(state: ClusterState, job: Job) -> None:
    waiting = job.requeued
    if waiting.outgrown and not (job.untried or waiting.due or waiting.backing_off):
        job.edit().memory = min(waiting.tries[task].memory for task in waiting.outgrown)
        waiting.offer_memory(job.memory)
        state.reclassify(job)
