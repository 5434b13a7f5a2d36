"""Tells the monitor of attempts under a contract, and acts when it says that one is too slow."""

from collections.abc import Iterable

from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.modes.gang.mode import GangMode
from runrig_orchestrator.state import ClusterState, Wording
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_shared.events.monitor import ContractBroken, SitesWanted
from runrig_shared.events.orchestrator import ContractsChanged, SitesFound, Watched
from runrig_shared.events.ranks import Contract, Site
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.scheduling.device_choices import for_command
from runrig_shared.scheduling.resources import total

EXCLUDED_FOR = 600.0  # If the better room was taken meanwhile, a slow node is better than none.
MOST_OTHERS = 64


def under_contract(state: ClusterState) -> list[Gang]:
    modes = (job.mode for job in state.jobs.values() if job.spec.ranks.contract)
    return [gang for mode in modes if isinstance(mode, GangMode) for gang in mode.running()]


def changes(state: ClusterState, gangs: Iterable[Gang], snapshot: bool = False) -> ContractsChanged:
    running, ended = [], []
    for gang in gangs:
        job = state.jobs[gang.job]
        if gang.concluded:
            ended.append((gang.job, gang.task, gang.tries.attempts))
        elif (ranks := job.spec.ranks).contract and gang.started is not None:
            terms = Contract(
                model=ranks.contract, action=ranks.on_violation, gain=ranks.migrate_gain
            )
            watched = Watched(
                job=job.id,
                task=gang.task,
                attempt=gang.tries.attempts,
                user=job.user,
                earlier=job.definition.earlier,
                contract=terms,
                sites=gang.sites,
                placed=gang.placed,
                started=gang.started,
            )
            running.append(watched)
    return ContractsChanged(snapshot=snapshot, running=tuple(running), ended=tuple(ended))


def find_sites(state: ClusterState, request: SitesWanted) -> SitesFound:
    sites: list[Site] = []
    if found := _running(state, request.job, request.task):
        mode, gang = found
        own, needs = {site.node for site in gang.sites}, mode.job.needs
        for info in state.nodes.usable_by(mode.job):
            node = state.nodes[info.id]
            free = node.free.minus(total(each.room for each in node.earmarks.values()))
            if info.id not in own and any(c.fit_in(free) for c in for_command(node.offer, needs)):
                sites.append(Site(info.id, info.name, gang.sites[0].millicpus, info.host.flops))
        sites.sort(key=lambda site: (-site.flops, site.node))
        sites = [*gang.sites, *sites[:MOST_OTHERS]]
    return SitesFound(job=request.job, task=request.task, sites=tuple(sites))


def act(state: ClusterState, event: ContractBroken) -> None:
    if (found := _running(state, event.job, event.task)) is None:
        return
    mode, gang = found
    job, ranks = mode.job, mode.job.spec.ranks
    if not ranks.contract or gang.tries.attempts != event.attempt:
        return
    if gang.is_stopping or mode.is_cancelled(gang):
        return
    if gang.violation != event.reason:
        mode.edit(gang).violation = event.reason
    if event.action == ranks.on_violation == "migrate":
        mode.edit(gang).migrating = True
        usable = {info.id for info in state.nodes.usable_by(job)}
        if len(usable - {*event.avoid, *job.excluded}) >= ranks.nodes:
            job.exclude(event.avoid, EXCLUDED_FOR)
            state.jobs.ticking[job.id] = job
        mode.evict(mode.ranks_of(gang)[0], None)
    elif event.action == ranks.on_violation == "cancel":
        if job.spec.tasks.sweep:
            lifecycle.cancel_tasks(state, job, IndexSet.of([gang.task]))
        else:
            why = Wording.of("it broke its contract", f": {event.reason}")
            lifecycle.stop(state, job, why, "cancelled")


def _running(state: ClusterState, ident: int, task: int) -> tuple[GangMode, Gang] | None:
    if (job := state.jobs.get(ident)) and isinstance(mode := job.mode, GangMode):
        return next(((mode, gang) for gang in mode.running() if gang.task == task), None)
    return None
