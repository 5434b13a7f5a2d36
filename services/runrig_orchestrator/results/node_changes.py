"""Acts on the census's news of nodes: work on a node is fed, wound down or lost."""

from runrig_orchestrator.results import ingest, node_quarantine
from runrig_orchestrator.state import Allocation, ClusterState
from runrig_orchestrator.waiting import time_left
from runrig_shared.events.census import NodesChanged
from runrig_shared.events.values import NodeInfo


def take(state: ClusterState, event: NodesChanged) -> None:
    state.allocations.last_placement = None
    state.counted.stale = True
    state.lines.changed |= state.lines.hiding
    for info in event.nodes:
        node = state.nodes.ensure(info.id)
        before = node.info or info
        state.nodes.set_info(node, info)
        time_left.follow(state, node)
        if before.disk_full or info.disk_full:
            _follow_disk(state, before, info)
        if before.state == "quarantined" and info.state == "up":
            node_quarantine.clear(state, node.id)
        if not node.up or (before.capacity[:3], before.pool) != (info.capacity[:3], info.pool):
            state.nodes.clear_earmarks_on(node)
        for allocation in state.allocations_of(node):
            allocation.tenancy.outdated |= before.paces != info.paces
            _follow(state, allocation, info)
        if info.state == "removed":
            node_quarantine.clear(state, node.id)
            state.nodes.remove(node)


def _follow_disk(state: ClusterState, before: NodeInfo, info: NodeInfo) -> None:
    refused = dict(info.disk_full if info.state == "up" else ())
    for ident in sorted({*dict(before.disk_full), *refused}):
        if job := state.jobs.get(ident):
            job.set_disk_full(info.id, ident in refused)


def _follow(state: ClusterState, allocation: Allocation, info: NodeInfo) -> None:
    state.allocations.follow_node(allocation)
    keeps_its_work = allocation.untrusted and allocation.attempts and not info.connected
    if info.state == "removed" or (info.state == "lost" and not allocation.untrusted):
        ingest.end(state, allocation, f"node {info.name} was {info.state}")
    elif info.state != "up" and not keeps_its_work:
        state.jobs[allocation.job].mode.wind_down(allocation)
