"""What jobs have used, with what only the core knows: running attempts, and idle GPUs."""

from runrig_orchestrator.results import use
from runrig_orchestrator.state import ClusterState, changes
from runrig_shared.events.use import ListUse, ShowUse, UseListed
from runrig_shared.service.core import Effects, read


def show(state: ClusterState, request: ShowUse) -> Effects:
    yield from state.save()
    unsaved = state.part(use.Readings).unsaved.get(request.job)
    shown = yield from read(changes.StoredUse(request, unsaved))
    if job := state.jobs.get(request.job):
        whole = shown.use.plus(use.running(state, job))
        shown = shown.model_copy(update={"use": whole})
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
