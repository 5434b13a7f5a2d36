"""Checks every proposal and opens its allocation, so that no scheduler can overbook a node."""

from runrig_orchestrator.allocations import earmarks, reuse
from runrig_orchestrator.state import ClusterState, Job, Node
from runrig_orchestrator.state.allocation import Allocation, Loan, Tenancy
from runrig_orchestrator.state.allocations import LastPlacement
from runrig_shared.events.orchestrator import Refusal, Verdict
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.limits import MIN_MEMORY
from runrig_shared.scheduling import device_choices, eligibility
from runrig_shared.scheduling.caps import allowances
from runrig_shared.scheduling.resources import Resources, total
from runrig_shared.units import MILLI

REPEAT_FOR = (
    10.0  # Then a scheduler is asked again, since it may have chosen on a view that lagged.
)


def consider(state: ClusterState, event: PlacementsProposed) -> None:
    for proposal in event.proposals:
        job = state.jobs.get(proposal.job)
        refusal = carry_out(state, job, proposal)
        if job and not refusal and _can_be_repeated(job, proposal):
            first, until = state.allocations.next_id - 1, state.now.mono + REPEAT_FOR
            state.allocations.last_placement = LastPlacement(proposal, job.likeness, first, until)
        answer = verdict(event.scheduler, proposal.id, job, refusal)
        state.batch.events.verdicts[proposal.node].append(answer)


def _can_be_repeated(job: Job, proposal: Proposal) -> bool:
    """Devices, untrusted nodes and earmarked room call for a scheduler's judgement each time."""
    needs = job.needs
    special = needs.reach or needs.takes_node or needs.non_cpu_intensive or proposal.uses
    return needs.is_plain and not special and proposal.earmark is None


def verdict(scheduler: str, proposal: int, job: Job | None, refusal: Refusal | None) -> Verdict:
    placed = job.progress.placed if job else 0
    return Verdict(scheduler=scheduler, proposal=proposal, refusal=refusal, placed=placed)


def carry_out(state: ClusterState, job: Job | None, proposal: Proposal) -> Refusal | None:
    if state.paused_until is not None:
        return "paused"
    if job is None or (job.wanted <= job.held and not proposal.refills):
        return "not-wanted"
    if (node := state.nodes.get(proposal.node)) is None or not node.up:
        return "node-not-up"
    if proposal.refills:
        return job.mode.refill(node, proposal)
    if proposal.earmark == 0:
        return earmarks.make(state, job, node, Resources(), proposal)
    if (room := room_for(job, node, proposal)) is None:
        return "no-room"
    if refusal := job.mode.refusal(node, proposal):
        return refusal
    if proposal.earmark:
        return earmarks.make(state, job, node, room, proposal)
    return _place(state, job, node, room, proposal)


def _place(
    state: ClusterState, job: Job, node: Node, room: Resources, proposal: Proposal
) -> Refusal | None:
    if job.spec.resources.non_cpu_intensive:  # It takes no room, and a node runs one of each app.
        others = (state.jobs[each.job].spec.resources for each in node.allocations.values())
        if any(each.non_cpu_intensive and each.app == job.spec.resources.app for each in others):
            return "no-room"
        granted = Resources()
    else:
        fitted = in_free_room(job, node, room, proposal)
        if (capped := within_caps(state, job, fitted or room)) is None:
            for other in list(state.jobs.ticking.values()):
                other.mode.give_way(job)
            return "capped"
        if fitted is None:
            return "no-room"
        granted = capped
    allocation = open_allocation(state, job, granted, proposal, counts_as=granted)
    job.mode.start(allocation, proposal)  # At once, so that the next proposal sees its tasks gone.
    return None


def room_for(job: Job, node: Node, proposal: Proposal) -> Resources | None:
    """Return what the proposal takes, if the node may have the job at all."""
    needs, info = job.needs, node.info
    if info is None or info.only_for not in (None, job.user) or node.id in needs.avoid:
        return None
    if eligibility.refusal(info, needs) or not job.may_use(node.pool):
        return None
    if node.lacks_time_for(job):
        return None
    if (needs.require or needs.uses) and device_choices.refusal(node.offer, needs):
        return None
    if needs.is_plain:
        return node.offer.room_for(needs).times(proposal.earmark or 1)
    return proposal.room if _devices_would_do(needs, node.offer, proposal) else None


def _devices_would_do(needs: Needs, info: NodeInfo, proposal: Proposal) -> bool:
    """GPUs and versions of apps are the scheduler's choice, which is only checked here."""
    room, choice = proposal.room, proposal.choice
    if room is None or min(room.millicpus, room.memory) < 1:
        return False
    if any(milli < 1 or memory < 0 for _, milli, memory in room.gpu_parts):
        return False
    if room != Resources().plus(room.with_parts(room.parts)):
        return False  # It names a GPU twice, or adds up wrong.
    if proposal.earmark:
        return True
    if needs.app:
        fits = room.memory >= (needs.memory or 0) and len(room.parts) >= needs.gpus
        return fits and choice is not None and choice.version.app == needs.app
    return any(each.fit_in(room) == room for each in device_choices.for_command(info, needs))


def in_free_room(job: Job, node: Node, room: Resources, proposal: Proposal) -> Resources | None:
    assert node.info
    kept = total(e.room for j, e in node.earmarks.items() if j != job.id and j not in proposal.uses)
    free = node.free.minus(kept)
    if node.slices and not job.needs.memory:  # The scheduler planned on the least that would do.
        usual = job.needs.model_copy(update={"millicpus": room.millicpus})
        memory = min(free.memory, usual.room_on(node.info.capacity, node.slices).memory)
        room = room._replace(memory=max(room.memory, memory))
    return room if free.holds(room) else None


def within_caps(state: ClusterState, job: Job, room: Resources) -> Resources | None:
    """Return the room that the job's caps allow, or None.

    The feeder counts a task with no memory given by the average node. On a bigger node, such a
    task gets only the memory that its caps leave.
    """
    job_class, caps, nodes = job.job_class, state.allocations.caps, state.nodes
    pool = state.config.pools[job_class.pool]
    pools = pool.subtree if job_class.policy == "fair-share" else (pool.name,)
    for cap in allowances(state.config, job_class, job.user, lambda: nodes.capacity_of(pools)):
        if not (job.needs.memory or job.needs.takes_node):
            room = room._replace(memory=min(room.memory, max(caps.left(cap).memory, MIN_MEMORY)))
        if not caps.headroom(cap, room):
            return None
    return room


def open_allocation(
    state: ClusterState,
    job: Job,
    room: Resources,
    proposal: Proposal,
    counts_as: Resources | None,
    rank: int | None = None,
) -> Allocation:
    node, now = state.nodes[proposal.node], state.now
    choice = proposal.choice if job.spec.resources.app else None
    assert node.info
    capacity = node.info.capacity
    allocation = Allocation(
        id=state.allocations.next_id,
        node=node.id,
        node_name=node.info.name,
        room=room,
        tenancy=Tenancy(job.id, counts_as, rank, job.memory, proposal.seconds, choice),
        loan=Loan(proposal.uses, proposal.lent, now.mono + proposal.lease if proposal.lease else 0),
        opened_at=now.mono,
        size=room.dominant_share(capacity) * capacity.millicpus / MILLI,
        reserves=job.spec.role.reservation,
    )
    reuse.begin(job, allocation)
    state.lines.leave(job)
    state.allocations.open(allocation)
    earmarks.take_one(state, job.id, node, room)
    if allocation.reserves:
        state.nodes.clear_earmarks_on(node)
    job.count_placement(now.wall)
    if job.counted:
        state.counted.served[job.user] = now.mono
    return allocation
