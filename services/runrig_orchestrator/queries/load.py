"""Says what is in use: in each pool, by each user, and on given nodes."""

from collections import Counter, defaultdict
from typing import Any

from runrig_orchestrator.queries import holders, live_use
from runrig_orchestrator.state import Allocation, ClusterState, Job
from runrig_orchestrator.state.workload import Share
from runrig_shared.answers.cluster import Load, PoolLoad, UserLoad
from runrig_shared.answers.nodes import Amounts, GpuPart, JobOnNode
from runrig_shared.events.gateway import ListTenants, ShowLoad
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import LoadShown, TenantsListed
from runrig_shared.job.states import NODE_STATES
from runrig_shared.scheduling.resources import Resources, total
from runrig_shared.service.metrics import Samples
from runrig_shared.units import MILLI, from_millicpus

MAX_IDLE_GPUS = 1000

Nodes = list[tuple[NodeInfo, Resources]]  # each with the room that is in use there


def show(state: ClusterState, request: ShowLoad) -> LoadShown:
    nodes, pools = _nodes(state), defaultdict[str, Nodes](list)
    for info, used in nodes:
        pools[info.pool].append((info, used))
    users = state.workload.users(_capacity(nodes), request.users)
    load = Load(
        **_sums(nodes),
        **_counts(state.workload.whole),
        pools=[PoolLoad(name, **_sums(own)) for name, own in sorted(pools.items())],
        users=[UserLoad(user, _amounts(share.room), **_counts(share)) for user, share in users],
        throughput={},
        resources=holders.resources(state),
        reservations=holders.reservations(state),
        pipelines=holders.pipelines(state),
        idle_gpus=live_use.all_idle_gpus(state)[:MAX_IDLE_GPUS],
    )
    return LoadShown(ask=request.ask, load=load)


def tenants(state: ClusterState, request: ListTenants) -> TenantsListed:
    used, jobs = {}, {}
    for ident in request.nodes:
        held = state.allocations_of(node) if (node := state.nodes.get(ident)) else []
        by_job: dict[int, list[Allocation]] = defaultdict(list)
        for allocation in held:
            by_job[allocation.job].append(allocation)
        jobs[ident] = [_job_on_node(state.jobs[job], own) for job, own in by_job.items()]
        # On a reserved node, the other jobs run within the reservation's room.
        counted = [each for each in held if each.reserves] or held
        used[ident] = _amounts(total(each.room for each in counted))
    return TenantsListed(ask=request.ask, used=used, jobs=jobs)


def samples(state: ClusterState) -> Samples:
    used = _used(nodes := _nodes(state))
    found = (
        state.workload.samples() | holders.samples(state) | {"allocations": len(state.allocations)}
    )
    found["idle_gpus"] = len({(each.node, each.uuid) for each in live_use.all_idle_gpus(state)})
    for use, room in (("used", used), ("free", _capacity(nodes).minus(used))):
        found[f"cpus:{use}"] = room.millicpus / MILLI
        found[f"memory_bytes:{use}"] = room.memory
        found[f"gpus:{use}"] = room.milligpus / MILLI
    return found


def _job_on_node(job: Job, held: list[Allocation]) -> JobOnNode:
    room = total(each.room for each in held)
    return JobOnNode(
        **vars(_amounts(room)),
        job=job.id,
        name=job.spec.policy.name,
        user=job.user,
        tasks=sum(bool(each.attempts) for each in held),
        reserves=held[0].reserves,
        on_gpus=[
            GpuPart(uuid, from_millicpus(part), memory) for uuid, part, memory in room.gpu_parts
        ],
    )


def _nodes(state: ClusterState) -> Nodes:
    known = ((node.info, node) for node in state.nodes.values() if node.info and not node.info.left)
    return [(info, info.capacity if node.reserved_for else node.used) for info, node in known]


def _sums(nodes: Nodes) -> dict[str, Any]:
    states = Counter(info.state for info, _ in nodes)
    return {
        "used": _amounts(_used(nodes)),
        "capacity": _amounts(_capacity(nodes)),
        "nodes": {state: states[state] for state in NODE_STATES},
    }


def _counts(work: Share) -> dict[str, Any]:
    jobs = {"waiting": work.waiting_jobs, "held": work.held_jobs, "running": work.running_jobs}
    return {"jobs": jobs, "tasks": {"waiting": work.waiting_tasks, "running": work.running_tasks}}


def _amounts(room: Resources) -> Amounts:
    return Amounts(from_millicpus(room.millicpus), room.memory, from_millicpus(room.milligpus))


def _used(nodes: Nodes) -> Resources:
    return _sum([used for info, used in nodes if info.connected])


def _capacity(nodes: Nodes) -> Resources:
    """Of a node that is not up, only what is in use counts."""
    return _sum([i.capacity if i.state == "up" else used for i, used in nodes if i.connected])


def _sum(rooms: list[Resources]) -> Resources:
    """Add up only the amounts, which is several times as fast as `total`."""
    millicpus, memory, milligpus, *_ = zip(*rooms, Resources(0, 0), strict=True)
    return Resources(sum(millicpus), sum(memory), sum(milligpus))
