"""Chooses each replica's task. An untrusted node is sent only what a scheduler assigns to it."""

from runrig_orchestrator.allocations import dispatch
from runrig_orchestrator.modes.replicated.replica_sets import Agenda, Buffer, ReplicaSets
from runrig_orchestrator.state import Allocation, Attempt, ClusterState, Node, Tries
from runrig_orchestrator.state.tasks.replica_set import Replica, ReplicaSet
from runrig_shared.events.gateway import ShowHoldings
from runrig_shared.events.orchestrator import Effort, Refusal
from runrig_shared.events.scheduler import Assignment, Proposal
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import HeldAllocation, HoldingsShown
from runrig_shared.scheduling import eligibility
from runrig_shared.scheduling.plan_classes import DEFAULT_CPU_FLOPS
from runrig_shared.units import MILLI

LINGER = 2.0  # An empty allocation waits this long for its next assignment.
MAX_UNTAKEN = 100_000  # Until the census has these judgements, it trusts whom it should not.


def send(sets: ReplicaSets, allocation: Allocation, assignment: Assignment | None = None) -> bool:
    """Send one replica, if there is one that this node may take."""
    state, rules, agenda, wall = sets.state, sets.rules, sets.agenda, sets.state.now.wall
    if (info := state.nodes[allocation.node].info) is None:
        return False
    idle = not allocation.attempts
    if (replica_set := sets.next_for(info, allocation.version, idle) or _begin(sets)) is None:
        return False
    number, effort = replica_set.next_number(), _effort(allocation, info)
    replica = Replica(number, eligibility.voter(info), info.name, effort, allocation.id, sent=wall)
    replica.kind = eligibility.machine_class(info.host, rules.homogeneous)
    if replica_set.wants == "fast":
        replica.spare, replica_set.wants = True, ""
    if assignment:
        hurried, buffer = replica_set.retry and not replica.spare, agenda.buffers[allocation.id]
        seconds = assignment.hurried if hurried else assignment.deadline
        replica.due = wall + min(rules.deadline, seconds)
        buffer.due_at, agenda.due_at = (min(t, replica.due) for t in (buffer.due_at, agenda.due_at))
        if not assignment.alone or state.now.mono < agenda.distrusted.get(info.id, 0):
            replica_set.raise_to(rules)
    replica_set.kind, replica_set.since = replica.kind, wall
    replica_set.replicas[number] = replica
    sets.put(replica_set)
    state.allocations.send(allocation, [Attempt(replica_set.task, Tries(number))])
    sets.follow(allocation)
    return True


def _begin(sets: ReplicaSets) -> ReplicaSet | None:
    if not sets.may_begin:
        return None
    if sets.job.requeued.due:  # A repair put it there.
        task, tries = sets.job.take_requeued()
        return sets.begin(task, floor=tries.attempts - 1)
    return sets.begin(sets.job.take_fresh(1)[0])


def _effort(allocation: Allocation, info: NodeInfo) -> Effort:
    if choice := allocation.tenancy.choice:
        device = (choice.device, choice.planned, choice.peak, bool(allocation.room.parts))
        return Effort(info.id, choice.version.id, *device)
    flops, cpus = info.host.flops or DEFAULT_CPU_FLOPS, allocation.room.millicpus / MILLI
    return Effort(info.id, planned=flops * max(1, cpus), peak=flops * cpus)


def refusal(agenda: Agenda, node: Node, proposal: Proposal) -> Refusal | None:
    if len(agenda.outbox.unconfirmed) > MAX_UNTAKEN:
        return "paused"
    may_send = proposal.assignments and proposal.earmark is None and node.quota_left != 0
    return None if may_send else "no-room"


def give(sets: ReplicaSets, allocation: Allocation, proposal: Proposal) -> bool:
    """Send a replica for each assignment, within the node's quota. Say whether any was sent."""
    node, sent = sets.state.nodes[allocation.node], False
    for assignment in proposal.assignments[: node.quota_left]:
        if not send(sets, allocation, assignment):
            break
        node.count_sent(1)
        sets.agenda.lingering.pop(allocation.id, None)
        sent = True
    return sent


def review(sets: ReplicaSets, buffer: Buffer) -> None:
    """Decide whether a buffer may be refilled. A node that is away keeps what it has."""
    state, job, allocation = sets.state, sets.job, buffer.allocation
    node = state.nodes[allocation.node]
    if allocation.closed or (allocation.attempts and not node.up):
        return
    unwanted = dispatch.is_unwanted(state, job, allocation)
    yielding = unwanted or dispatch.is_above_target(state, job, allocation)
    if yielding != buffer.yielding:
        buffer.yielding = yielding
        node.load_changed()
    if allocation.attempts:
        if yielding:
            state.allocations.recall(allocation)
    elif yielding or not job.ready:
        job.mode.wind_down(allocation)
    else:
        sets.agenda.lingering.setdefault(allocation.id, state.now.mono + LINGER)


def close_unfilled(state: ClusterState, agenda: Agenda) -> None:
    for ident in [ident for ident, until in agenda.lingering.items() if until <= state.now.mono]:
        del agenda.lingering[ident]
        if (allocation := state.allocations.get(ident)) and not allocation.attempts:
            state.jobs[allocation.job].mode.wind_down(allocation)


def holdings(state: ClusterState, request: ShowHoldings) -> HoldingsShown:
    """Tell the gateway what an untrusted node may read, and write output for."""
    node, found = state.nodes.get(request.node), []
    for allocation in node.allocations.values() if node else ():
        files, choice = state.jobs[allocation.job].spec.files, allocation.tenancy.choice
        entrusted = HeldAllocation(
            allocation=allocation.id,
            job=allocation.job,
            attempts=tuple((task, tries.attempts) for task, tries in allocation.attempts.values()),
            manifests=tuple(filter(None, (choice.version.files if choice else None, files.inputs))),
            has_outputs=bool(files.outputs),
        )
        found.append(entrusted)
    most = state.config.untrusted.max_output
    return HoldingsShown(ask=request.ask, holdings=tuple(found), max_output=most)
