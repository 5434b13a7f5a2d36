"""What jobs have used, with what only the core knows: running attempts, and idle GPUs."""

from collections.abc import Iterable, Iterator

from runrig_orchestrator.results import use
from runrig_orchestrator.state import Allocation, ClusterState, changes
from runrig_shared.answers.idle_gpus import IdleGpuLoad
from runrig_shared.answers.use import IdleGpu
from runrig_shared.events.use import ListUse, ShowUse, UseListed
from runrig_shared.service.core import Effects, read


def show(state: ClusterState, request: ShowUse) -> Effects:
    yield from state.save()
    unsaved = state.part(use.Readings).unsaved.get(request.job)
    shown = yield from read(changes.StoredUse(request, unsaved))
    if job := state.jobs.get(request.job):
        whole = shown.use.plus(use.running(state, job))
        held = job.allocations.values()
        idle = tuple(dict.fromkeys(_idle_gpus(state, held)))  # Its tasks may share a card.
        shown = shown.model_copy(update={"use": whole, "idle_gpus": idle})
    yield shown


def page(state: ClusterState, request: ListUse) -> Effects:
    yield from state.save()
    listed = yield from read(changes.Listing(request))
    assert isinstance(listed, UseListed)
    jobs = tuple(
        each._replace(use=each.use.plus(use.running(state, job)))
        if (job := state.jobs.get(each.job))
        else each
        for each in listed.jobs
    )
    yield listed.model_copy(update={"jobs": jobs})


def all_idle_gpus(state: ClusterState) -> list[IdleGpuLoad]:
    """The longest idle are first."""
    found = set()
    for node in state.nodes.values():
        if node.info and node.info.gpus and any(gpu.idle_since for gpu in node.info.gpus):
            for allocation in node.allocations.values():
                job = state.jobs[allocation.job]
                idle = _idle_gpus(state, [allocation])
                found |= {IdleGpuLoad(**vars(gpu), job=job.id, user=job.user) for gpu in idle}
    return sorted(found, key=lambda each: (each.since, each.job, each.node, each.uuid))


def _idle_gpus(state: ClusterState, allocations: Iterable[Allocation]) -> Iterator[IdleGpu]:
    for allocation in allocations:
        info = state.nodes[allocation.node].info
        if allocation.room.parts and info and info.connected and not allocation.untrusted:
            for gpu in info.gpus:
                if gpu.idle_since and gpu.uuid in allocation.gpus:
                    yield IdleGpu(info.name, gpu.uuid, gpu.idle_since)
