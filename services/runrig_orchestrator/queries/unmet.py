"""Says what work waits for room that more nodes could give it."""

from collections import Counter
from collections.abc import Iterator

from runrig_orchestrator.state import ClusterState, Job
from runrig_shared.events.gateway import ShowUnmet
from runrig_shared.events.views import Unmet, UnmetShown
from runrig_shared.scheduling.caps import NO_LIMIT, allowances
from runrig_shared.scheduling.resources import Resources
from runrig_shared.units import MILLI

MAX_GROUPS = 1000
SOON = 20.0  # A new node would come too late for a job that ends within this.


def show(state: ClusterState, request: ShowUnmet) -> UnmetShown:
    tasks, firsts = Counter[object](), dict[object, list[Job]]()
    for job, count in () if state.paused_until else _waiting(state):
        key = job.needs, job.job_class.name, job.spec.resources.time, job.counted
        tasks[key] += count
        firsts.setdefault(key, []).append(job)
    groups = []
    for group, jobs in list(firsts.items())[:MAX_GROUPS]:
        if count := min(tasks[group], _most(state, jobs[0])):
            ids, limit = tuple(job.id for job in jobs[:MAX_GROUPS]), jobs[0].limit
            groups.append(Unmet(needs=jobs[0].needs, tasks=count, limit=limit, jobs=ids))
    nodes = [node for ident in request.nodes if (node := state.nodes.get(ident))]
    return UnmetShown(
        ask=request.ask,
        groups=tuple(groups),
        paused=state.paused_until is not None,
        busy=tuple(node.id for node in nodes if node.allocations),
        used=tuple(node.id for node in nodes if node.has_worked),
    )


def _waiting(state: ClusterState) -> Iterator[tuple[Job, int]]:
    """Give a job for each line or queue of like ones, with the tasks that they all lack."""
    for line in state.lines.waiting():
        job = state.jobs[line.waiting[0]]
        if not job.counted and not _ends_soon(job):
            yield job, (job.wanted - job.held) * len(line.waiting)
    for queue in state.counted.queues.values():
        job = state.jobs[queue[0][1]]
        if not _ends_soon(job):
            yield job, job.could_use - job.held + len(queue) - 1


def _ends_soon(job: Job) -> bool:
    pace = job.task_seconds
    return pace is not None and job.held > 0 and pace * job.unfinished / job.held < SOON


def _most(state: ClusterState, job: Job) -> int:
    """Count the tasks that its caps and the cluster's counted resources would let start."""
    needs, caps = job.needs, state.allocations.caps
    gpus = needs.gpus * (1 if needs.gpu_memory else MILLI)
    least = Resources(needs.millicpus, needs.memory or 1, gpus).times(needs.nodes or 1)
    bounds = allowances(state.config, job.job_class, job.user, lambda: NO_LIMIT)
    most = [caps.headroom(each, least) for each in bounds]
    for name, count in job.counted:
        held = sum(dict(j.counted).get(name, 0) * j.held for j in state.counted.holding.values())
        most.append(max(0, state.config.resources[name] - held) // count)
    return min(most, default=NO_LIMIT.millicpus)
