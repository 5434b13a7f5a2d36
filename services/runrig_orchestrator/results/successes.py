"""The fast path for a report of nothing but plain successes, which is taken a column at a time.

It ends as `Mode.conclude` would for each result, in a third of the time. Most of a fast sweep's
results come this way.
"""

from itertools import repeat

from runrig_orchestrator.results import use
from runrig_orchestrator.results.node_quarantine import NodeHealth
from runrig_orchestrator.state import Allocation, ClusterState, Job, Result
from runrig_shared.events.agent import Results

FEWEST = 4


def are_plain(state: ClusterState, job: Job, allocation: Allocation, report: Results) -> bool:
    count, queue = len(report.positions), allocation.queue
    if count < FEWEST or report.first != queue.reported or report.outcomes.count("ok") < count:
        return False
    if not job.mode.takes_columns or job.failing_on or state.part(NodeHealth).streaks:
        return False
    if (
        queue.requeued
        or allocation.serves_line
        or allocation.room.parts
        or allocation.tenancy.choice
    ):
        return False
    return len(queue.attempts.keys() & report.positions) == count


def take(state: ClusterState, job: Job, allocation: Allocation, report: Results) -> None:
    tasks, tries = zip(*state.allocations.end_successes(allocation, report.positions), strict=True)
    first = job.progress.finals + 1
    rows = zip(
        repeat(job.id),
        tasks,
        [each.attempts for each in tries],
        *map(repeat, (allocation.node_name, allocation.node, True)),
        *(getattr(report, column) for column in Results.COLUMNS[1:-1]),
        *map(repeat, ("", "", "")),  # They have no GPUs, version or validity.
        range(first, first + len(tasks)) if job.spec.tasks.open else repeat(None),
        *map(repeat, (None, None, None)),  # They have no cause, and are not from the cache.
        *map(repeat, (None, None)),  # They have used no GPU.
    )
    job.record_successes([*map(Result._make, rows)], report.durations, report.peak_memories)
    job.learn_pace(report.durations)
    use.count(job, allocation, report.durations, report.cpu_times, report.peak_memories)
    if io_bytes := sum(report.io_bytes):
        state.meter.add_io((job.user, job.spec.policy.project), io_bytes)
