"""What jobs have used, with what only the core knows: running attempts, and idle GPUs."""

from collections.abc import Iterator

from runrig_orchestrator.results import use
from runrig_orchestrator.state import ClusterState, Job, changes
from runrig_shared.answers.use import IdleGpu
from runrig_shared.events.use import ListUse, ShowUse, UseListed
from runrig_shared.service.core import Effects, read


def show(state: ClusterState, request: ShowUse) -> Effects:
    yield from state.save()
    unsaved = state.part(use.Readings).unsaved.get(request.job)
    shown = yield from read(changes.StoredUse(request, unsaved))
    if job := state.jobs.get(request.job):
        whole = shown.use.plus(use.running(state, job))
        idle = tuple(dict.fromkeys(_idle_gpus(state, job)))  # Its tasks may share a card.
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


def _idle_gpus(state: ClusterState, job: Job) -> Iterator[IdleGpu]:
    for allocation in job.allocations.values():
        info = state.nodes[allocation.node].info
        if allocation.room.parts and info and info.connected and not allocation.untrusted:
            for gpu in info.gpus:
                if gpu.idle_since and gpu.uuid in allocation.gpus:
                    yield IdleGpu(info.name, gpu.uuid, gpu.idle_since)
