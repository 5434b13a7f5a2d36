"""The last word on room: every proposal is checked here, so no scheduler can overbook a node."""

from runrig_orchestrator import earmarks, eviction, feeding, results, suspicion, workers
from runrig_orchestrator.allocation import Allocation, Node
from runrig_orchestrator.books import Books
from runrig_orchestrator.job import Job
from runrig_orchestrator.printed import Printed
from runrig_shared import ways
from runrig_shared.allowances import allowances
from runrig_shared.core import Now
from runrig_shared.events.census import NodesChanged
from runrig_shared.events.feeder import TargetsChanged
from runrig_shared.events.orchestrator import Refusal, Verdict
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.limits import MIN_MEMORY
from runrig_shared.room import Room, total
from runrig_shared.units import MILLI


def consider(books: Books, event: PlacementsProposed, now: Now) -> None:
    for proposal in event.proposals:
        refusal, job = _carry_out(books, proposal, now), books.jobs.get(proposal.job)
        verdict = Verdict(
            scheduler=event.scheduler,
            proposal=proposal.id,
            refusal=refusal,
            placed=job.progress.placed if job else 0,
        )
        books.untold.verdicts[proposal.node].append(verdict)


def _carry_out(books: Books, proposal: Proposal, now: Now) -> Refusal | None:
    job, node = books.jobs.get(proposal.job), books.nodes.get(proposal.node)
    if books.paused_until is not None:
        return "paused"
    if job is None or job.wanted <= len(job.allocations):
        return "not-wanted"
    if node is None or node.info is None or not node.up:
        return "node-not-up"
    needs = job.needs
    if proposal.earmark == 0:
        return earmarks.make(books, job, node, Room(), proposal)
    if node.info.only_for not in (None, job.user) or node.id in needs.avoid:
        return "no-room"
    if not job.may_use(node.pool) or (room := _room(needs, node.offer, proposal)) is None:
        return "no-room"
    if proposal.earmark:
        return earmarks.make(books, job, node, room, proposal)
    kept = total(e.room for j, e in node.earmarks.items() if j != job.id and j not in proposal.uses)
    free = node.free.minus(kept)
    if node.slices and not needs.memory:  # the scheduler has planned on the least that would do
        usual = needs.model_copy(update={"millicpus": room.millicpus})
        memory = min(free.memory, usual.room_on(node.info.capacity, node.slices).memory)
        room = room._replace(memory=max(room.memory, memory))
    if (granted := _within_caps(books, job, room)) is None:
        workers.give_way(books, job)
        return "capped"
    if not free.holds(room):
        return "no-room"
    _allocate(books, job, node, granted, proposal, now)
    return None


def _room(needs: Needs, info: NodeInfo, proposal: Proposal) -> Room | None:
    """What the proposal takes, if that would do. GPUs and versions are the scheduler's choice."""
    if needs.require and ways.refusal(info, needs):
        return None
    if needs.is_plain:
        return info.room_for(needs).times(proposal.earmark or 1)
    room, choice = proposal.room, proposal.choice
    if room is None or min(room[:2]) < 1 or any(p[1] < 1 or p[2] < 0 for p in room.parts):
        return None
    if room != Room().plus(room.with_parts(room.parts)):  # it names a GPU twice, or adds up wrong
        return None
    if proposal.earmark:
        return room
    if needs.app:
        fits = choice and choice.version.app == needs.app and room.memory >= (needs.memory or 0)
        return room if fits and len(room.parts) >= needs.gpus else None
    return room if any(way.within(room) == room for way in ways.of_a_command(info, needs)) else None


def _within_caps(books: Books, job: Job, room: Room) -> Room | None:
    """The feeder counts a task with no memory given by the average node. On a bigger one it
    reserves only what its caps leave."""

    def capacity() -> Room:
        pool = books.config.pools[job.job_class.pool]
        pools = pool.subtree if job.job_class.policy == "fair-share" else (pool.name,)
        if pools not in books.capacities:
            up = (node.info for node in books.nodes.values() if node.info and node.up)
            books.capacities[pools] = total(
                info.capacity.amounts for info in up if info.pool in pools
            )
        return books.capacities[pools]

    for allowance in allowances(books.config, job.job_class, job.user, capacity):
        if not (job.needs.memory or job.needs.whole):
            left = books.tally.left(allowance).memory
            room = room._replace(memory=min(room.memory, max(left, MIN_MEMORY)))
        if not books.tally.headroom(allowance, room):
            return None
    return room


def _allocate(books: Books, job: Job, node: Node, room: Room, proposal: Proposal, now: Now) -> None:
    assert node.info
    capacity = node.info.capacity
    allocation = Allocation(
        id=books.next_allocation,
        job=job.id,
        node=node.id,
        node_name=node.info.name,
        room=room,
        opened_at=now.mono,
        size=room.share_of(capacity) * capacity.millicpus / MILLI,
        reserves=job.spec.reservation,
        seconds=proposal.seconds,
        uses=proposal.uses,
        lent=proposal.lent,
        lease_until=now.mono + proposal.lease if proposal.lease else 0.0,
        memory_limit=job.memory,
        choice=proposal.choice if job.spec.app else None,
        initialising=job.spec.worker,
        printed=Printed() if job.spec.drives else None,
    )
    books.next_allocation = books.unsaved.next_allocation = allocation.id + 1
    books.add_allocation(allocation)
    earmarks.take_one(books, job.id, node, room)
    if allocation.reserves:
        earmarks.clear_node(books, node)
    books.order(allocation).grant = True
    job.progress.placed += 1
    job.progress.started = job.progress.started or now.wall
    feeding.top_up(books, job, allocation, 1, now)  # at once, so the next proposal sees it gone


def note_targets(books: Books, event: TargetsChanged) -> None:
    books.targets = {(job, pool): tasks for job, pool, tasks in event.targets}
    books.floors = {(job, pool): tasks for job, pool, tasks in event.floors}
    books.permits = {permit.job: permit for permit in event.permits}
    for job in [job for job in books.earmarked if job not in books.permits]:
        books.clear_earmarks(job)
    for target in event.shed:
        eviction.shed(books, target)


def note_apps(books: Books) -> None:
    for allocation in books.allocations.values():
        allocation.outdated = True


def _note_cramped(books: Books, before: NodeInfo, info: NodeInfo) -> None:
    refused = dict(info.cramped if info.state == "up" else ())
    for ident in sorted({*dict(before.cramped), *refused}):
        if job := books.jobs.get(ident):
            (job.cramped.add if ident in refused else job.cramped.discard)(info.id)
            books.untold.jobs[ident] = None


def note_nodes(books: Books, event: NodesChanged, now: Now) -> None:
    books.capacities.clear()
    for info in event.nodes:
        node = books.node(info.id)
        before, node.info = node.info or info, info
        if before.cramped or info.cramped:
            _note_cramped(books, before, info)
        if before.state == "quarantined" and info.state == "up":
            suspicion.clear(books, node)
        if not node.up or (before.capacity[:3], before.pool) != (info.capacity[:3], info.pool):
            earmarks.clear_node(books, node)
        for allocation in books.allocations_of(node):
            books.recount(allocation)
            allocation.outdated |= before.paces != info.paces
            if info.state in ("lost", "removed"):
                results.end(books, allocation, f"node {info.name} was {info.state}", now)
            elif node.up:
                books.to_feed[allocation.id] = None
            else:
                feeding.wind_down(books, allocation)
        if info.state == "removed":
            suspicion.clear(books, node)
            del books.nodes[node.id]
