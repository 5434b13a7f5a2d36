"""Counts what tasks use against what they reserve: from results, and from readings as they run."""

from collections.abc import Sequence
from itertools import compress
from operator import mul

from runrig_orchestrator.state import Allocation, ClusterState, Job, changes
from runrig_orchestrator.state.use_history import History, Sums
from runrig_shared.events.agent import GpuUse, Reading, UseReported
from runrig_shared.events.use import Use
from runrig_shared.service.core import Effects
from runrig_shared.units import MILLI

SAVE_EVERY = 30.0  # A crash leaves a gap of this much in a plot.
STEADY = 1.0  # An attempt of fewer seconds says little about how many CPUs it can keep busy.
NO_GPU_USE = GpuUse()


class Readings:
    def __init__(self) -> None:
        self.unsaved: dict[int, History] = {}  # By job.
        # By allocation: how many reports it had made, and what it has used since the last.
        self.since_result: dict[int, tuple[int, Use]] = {}
        self.save_at = 0.0


def count(
    job: Job,
    allocation: Allocation,
    durations: Sequence[float],
    cpu_times: Sequence[float],
    peaks: Sequence[int],
    gpu: GpuUse = NO_GPU_USE,
) -> None:
    """Add results to the job's totals. Those that have GPUs must come one at a time."""
    if _is_measured(allocation) and any(durations):
        use, progress = _use(allocation, durations, cpu_times, peaks, gpu), job.edit()
        progress.use = progress.use.plus(use) if progress.use else use


def take(state: ClusterState, event: UseReported) -> None:
    readings = state.part(Readings)
    for reading in event.readings:
        allocation = state.allocations.get(reading.allocation)
        if not (allocation and allocation.node == event.node and _is_measured(allocation)):
            continue
        if allocation.serves_line and reading.position != next(iter(allocation.attempts), -1):
            continue  # It is of another job than the one that the allocation now serves.
        history = readings.unsaved.setdefault(allocation.job, History())
        history.add(state.now.wall - reading.age, _sums(allocation, reading))
        columns = ((reading.seconds,), (reading.cpu_time,), (reading.peak_memory,))
        use = _since_result(readings, allocation).plus(_use(allocation, *columns, reading.gpu))
        readings.since_result[allocation.id] = (allocation.queue.reported, use)


def running(state: ClusterState, job: Job) -> Use:
    """Add up what its running attempts have used so far."""
    readings, use = state.part(Readings), Use()
    for allocation in job.allocations.values():
        if allocation.attempts:
            use = use.plus(_since_result(readings, allocation))
    return use


def save(state: ClusterState, at_once: bool = False) -> Effects:
    readings = state.part(Readings)
    if readings.unsaved and (at_once or state.now.mono >= readings.save_at):
        unsaved, readings.unsaved = readings.unsaved, {}
        readings.save_at = state.now.mono + SAVE_EVERY
        for ident in readings.since_result.keys() - state.allocations.keys():
            del readings.since_result[ident]
        yield changes.HistoriesGrown(unsaved)


def _is_measured(allocation: Allocation) -> bool:
    """A volunteer may claim anything, and the room of a reservation is used by other jobs."""
    return not (allocation.untrusted or allocation.reserves) and allocation.room.millicpus > 0


def _since_result(readings: Readings, allocation: Allocation) -> Use:
    reported, use = readings.since_result.get(allocation.id, (0, Use()))
    return use if reported == allocation.queue.reported else Use()


def _use(
    allocation: Allocation,
    durations: Sequence[float],
    cpu_times: Sequence[float],
    peaks: Sequence[int],
    gpu: GpuUse,
) -> Use:
    """A peak of 0 was not measured."""
    room, seconds, most_cpus = allocation.room, sum(durations), 0.0
    if seconds >= STEADY:
        pairs = zip(cpu_times, durations, strict=True)
        most_cpus = max((cpu / took for cpu, took in pairs if took >= STEADY), default=0.0)
    return Use(
        cpu_used=sum(compress(cpu_times, durations)),
        cpu_reserved=seconds * room.millicpus / MILLI,
        memory_used=sum(map(mul, peaks, durations)),
        memory_reserved=sum(compress(durations, peaks)) * room.memory,
        gpu_used=gpu.time or 0.0,
        gpu_reserved=0.0 if gpu.time is None else seconds * room.milligpus / MILLI,
        most_cpus=most_cpus,
        peak_gpu_memory=gpu.peak_memory or 0,
    )


def _sums(allocation: Allocation, reading: Reading) -> Sums:
    return Sums(
        seconds=reading.seconds,
        cpu_used=reading.cpu_time,
        cpu_reserved=reading.seconds * allocation.room.millicpus / MILLI,
        gpu_seconds=0.0 if reading.gpu.time is None else reading.seconds,
        gpu_used=reading.gpu.time or 0.0,
        memory=reading.peak_memory,
        memory_reserved=allocation.room.memory,
        gpu_memory=reading.gpu.peak_memory or 0,
    )
