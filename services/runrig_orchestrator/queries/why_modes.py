"""What `runrig why` says of workers, gangs, replicas and open jobs."""

from collections.abc import Iterable, Iterator

from runrig_orchestrator.modes import worker_growth
from runrig_orchestrator.modes.gang.mode import GangMode
from runrig_orchestrator.modes.replicated.mode import BroadcastMode
from runrig_orchestrator.modes.replicated.replica_sets import ReplicaSets
from runrig_orchestrator.modes.worker import WorkerMode
from runrig_orchestrator.state import Job, Wording
from runrig_shared.events.values import Reason
from runrig_shared.scheduling import eligibility
from runrig_shared.units import format_time, plural

NAMES_SHOWN = 5


def reason(code: str, words: Wording, before: str = "", after: str = ".") -> Reason:
    return Reason(code=code, **words.between(before, after)._asdict())


def node_names(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed) if len(listed) <= NAMES_SHOWN else plural(len(listed), "node")


def workers(mode: WorkerMode) -> Iterator[Reason]:
    job, crew = mode.job, mode.crew
    if crew.initialising:
        text = f"It has {plural(crew.initialising, 'worker')} initialising."
        yield Reason.public("initialising", text)
    if job.ready and job.wanted == crew.held != job.spec.tasks.max_running:
        if worker_growth.outlasting(job.job_class, crew) <= crew.held:
            text = "Its workers should finish its items before another could be ready."
        else:
            text = "It gets more workers as those that it has become ready."
        yield Reason.public("growth", text)
    if job.excluded:
        names = sorted(info.name for n in job.excluded if (info := mode.state.nodes.ensure(n).info))
        text = f"A worker could not initialise on {', '.join(names[:NAMES_SHOWN])}"
        yield reason("init-failed", Wording.of(text, f": {job.last_failure}"))


def gangs(mode: GangMode) -> Iterator[Reason]:
    for gang in mode.running()[:NAMES_SHOWN]:
        who = f"Task {gang.task}" if mode.job.spec.tasks.sweep else "It"
        sites = enumerate(gang.sites)
        where = node_names(site.name for n, site in sites if gang.started or n not in gang.peers)
        if gang.violation:
            moving = " It is being moved." if gang.migrating else ""
            words = Wording.of(f"{who} is breaking its contract", f": {gang.violation}")
            yield reason("contract", words, after=f".{moving}")
        if gang.started is None:
            text = f"{who} has its nodes, and starts when {where} will have prepared its files."
            yield Reason.public("preparing", text)
        else:
            text = f"{who} has {plural(len(gang.sites), 'rank')} running on {where}."
            yield Reason.public("running", text)


def replicas(sets: ReplicaSets) -> Iterator[Reason]:
    state, job = sets.state, sets.job
    if queued := len(sets.queued):
        text = f"It has {plural(queued, 'task')} queued on nodes, behind those that are running."
        yield Reason.public("queued", text)
    if waiting := len(sets.at_validator):
        text = f"It waits for {plural(waiting, 'comparison')} by its validator: "
        text += f"`runrig why {job.progress.validator_job}` says more."
        yield Reason.public("validating", text)
    if comparing := sum(ident == job.id for ident, _ in sets.agenda.comparing):
        text = f"The gateway is reading the results of {plural(comparing, 'task')}."
        yield Reason.public("comparing", text)
    dues = [
        replica.due
        for allocation in job.allocations.values()
        if allocation.untrusted and not state.nodes[allocation.node].up
        for task, tries in allocation.attempts.values()
        if (replica_set := sets.by_task.get(task)) and not replica_set.closed
        if (replica := replica_set.replicas.get(tries.attempts)) and replica.is_awaited
    ]
    if dues:
        left = format_time(round(max(0.0, min(dues) - state.now.wall)))
        text = f"It has {plural(len(dues), 'attempt')} on untrusted nodes that are away or paused. "
        yield Reason.public("away", f"{text}The next deadline is in {left}.")


def open_job(job: Job) -> Reason:
    if isinstance(job.mode, BroadcastMode):
        return Reason.public("open", _broadcast(job.mode.sets))
    if job.spec.tasks.function:
        text = "It is open: its program gives it calls, until that shuts down its Executor."
        return Reason.public("open", text)
    if job.driver is None:
        text = f"It is open: `runrig add {job.id}` gives it items, and `runrig close {job.id}` "
        text += "lets it end."
        return Reason.public("open", text)
    text = "Its driver has yet to start."
    for each in job.driver.allocations.values():
        text = f"Its driver runs on {each.node_name}, and has given {plural(job.total, 'item')}"
        text += ", which fill its backlog." if job.backlog >= job.spec.tasks.backlog else "."
    return Reason.public("driver", text)


def _broadcast(sets: ReplicaSets) -> str:
    nodes, assign = sets.state.nodes, sets.job.spec.policy.assign
    assert assign
    text = f"It is open: each node of {assign} gets a task as it comes up, until "
    text += f"`runrig close {sets.job.id}`."
    usable = {info.id for info in nodes.usable_by(sets.job)} | sets.assigned
    infos = (node.info for node in nodes.values() if node.info and node.up)
    if unfit := sum(i.id not in usable and eligibility.is_assigned(i, assign) for i in infos):
        text += f" It has none for {plural(unfit, 'node')} that could not run one."
    return text
