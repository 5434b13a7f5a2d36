"""When a node is caught, runs the results that it gave alone again, as a new job."""

from collections import defaultdict

from runrig_orchestrator.jobs import admission
from runrig_orchestrator.modes.replicated import quorum
from runrig_orchestrator.modes.replicated.replica_sets import Agenda
from runrig_orchestrator.state import ClusterState, Definition, Progress, Result
from runrig_orchestrator.state.changes import JobById, Unreplicated
from runrig_orchestrator.state.tasks.replica_set import ORIGINAL, Replica
from runrig_shared.events.orchestrator import Effort
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.scheduling import eligibility
from runrig_shared.service.core import Effects, read


def begin(state: ClusterState, agenda: Agenda) -> Effects:
    caught, agenda.caught = agenda.caught, {}
    doubted, agenda.doubted = agenda.doubted, {}
    for node in caught:
        _raise_quorums(state, agenda, node)
    if not (most := state.config.untrusted.recheck):
        return
    yield from state.save()
    for node in caught:
        doubted |= {each[:3]: each for each in (yield from read(Unreplicated(node, most)))}
    by_job = defaultdict(list)
    for result in doubted.values():
        by_job[result.job].append(result)
    for job, results in sorted(by_job.items()):
        yield from _recheck(state, agenda, job, results)


def _raise_quorums(state: ClusterState, agenda: Agenda, node: str) -> None:
    """Do so for the tasks that a node holds now, and those whose results wait to be read."""
    held = state.allocations_of(state.nodes[node]) if node in state.nodes else []
    keys = [*agenda.comparing, *agenda.to_compare]
    keys += ((each.job, attempt.task) for each in held for attempt in each.attempts.values())
    for sets, replica_set in filter(None, [agenda.find(*key) for key in keys]):
        took_part = any(each.effort.node == node for each in replica_set.replicas.values())
        if took_part and replica_set.quorum < sets.rules.quorum and not replica_set.closed:
            replica_set.raise_to(sets.rules)
            quorum.count(sets, replica_set)


def _recheck(state: ClusterState, agenda: Agenda, ident: int, results: list[Result]) -> Effects:
    """The doubted result has a vote, so that one more that agrees with it is enough."""
    if (past := (yield from read(JobById(ident)))) is None:
        return
    tasks = IndexSet.of(each.task for each in results)
    spec = past.definition.spec.replace(
        name=f"recheck of job {ident}", rechecks=ident, indices=tasks.to_runs(), adaptive=False
    ).replace(open=False, driver=None, max_failures=None, after=(), after_any=(), after_each=())
    unconditional = {"after_failure": (), "after_start": (), "after_task": (), "singleton": False}
    spec = spec.once().replace(**unconditional, notify=(), notify_on=())
    definition = Definition(identity=past.definition.identity, spec=spec)
    progress = Progress(submitted=state.now.wall, size=past.progress.size)
    job = yield from admission.admit(state, definition, f"\trecheck {state.jobs.next_id}", progress)
    job.take_fresh(len(tasks))
    sets = agenda.jobs[job.id]
    for result in results:
        info = state.nodes[result.node_id].info if result.node_id in state.nodes else None
        voter = info.owner if info else result.node_id
        effort = Effort(result.node_id, result.version)
        original = Replica(ORIGINAL, voter, result.node, effort, result=result, read=True)
        original.step("succeed")
        original.kind = eligibility.machine_class(info.host, sets.rules.homogeneous) if info else ""
        replica_set = sets.begin(result.task)
        replica_set.replicas[ORIGINAL], replica_set.kind = original, original.kind
        replica_set.since = state.now.wall
        state.batch.writes.flags[result[:3]] = "suspect"
        quorum.count(sets, replica_set, setback=True)
