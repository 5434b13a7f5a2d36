"""The last word on room: every proposal is checked here, so no scheduler can overbook a node."""

from typing import Literal

from runrig_orchestrator import feeding, results, suspicion
from runrig_orchestrator.allocation import Allocation, Node
from runrig_orchestrator.books import Books
from runrig_orchestrator.job import Job
from runrig_shared.core import Now
from runrig_shared.events.census import NodesChanged
from runrig_shared.events.feeder import TargetsChanged
from runrig_shared.events.orchestrator import Earmark, Verdict
from runrig_shared.events.scheduler import PlacementsProposed, Proposal

Why = Literal["not-wanted", "no-room", "node-not-up", "paused"]


def wanted(job: Job) -> int:
    """How many allocations the job could use, those that it has included."""
    could_use = len(job.allocations) + job.ready
    return min(could_use, job.spec.max_running or could_use)


def consider(books: Books, event: PlacementsProposed, now: Now) -> None:
    for proposal in event.proposals:
        job = books.jobs.get(proposal.job)
        refusal = _refusal(books, proposal)
        if job and not refusal:
            node = books.nodes[proposal.node]
            if proposal.earmark:
                _earmark(books, job, node)
            else:
                _allocate(books, job, node, now)
        verdict = Verdict(
            scheduler=event.scheduler,
            proposal=proposal.id,
            refusal=refusal,
            placed=job.progress.placed if job else 0,
        )
        books.untold.verdicts[proposal.node].append(verdict)


def _refusal(books: Books, proposal: Proposal) -> Why | None:
    job, node = books.jobs.get(proposal.job), books.nodes.get(proposal.node)
    if books.paused_until is not None:
        return "paused"
    if job is None or wanted(job) <= len(job.allocations):
        return "not-wanted"
    if node is None or node.info is None or not node.up:
        return "node-not-up"
    if node.info.only_for not in (None, job.user) or node.id in job.needs.avoid:
        return "no-room"
    room = job.needs.room_on(node.info.capacity)
    if proposal.earmark:
        if job.id != books.earmark_for:
            return "not-wanted"
        return None if node.info.capacity.holds(room) else "no-room"
    if node.earmark and node.earmark.job != job.id:
        room = room.plus(node.earmark.room)
    return None if node.free.holds(room) else "no-room"


def _allocate(books: Books, job: Job, node: Node, now: Now) -> None:
    assert node.info
    allocation = Allocation(
        id=books.next_allocation,
        job=job.id,
        node=node.id,
        node_name=node.info.name,
        room=job.needs.room_on(node.info.capacity),
        opened_at=now.mono,
    )
    books.next_allocation = books.unsaved.next_allocation = allocation.id + 1
    books.add_allocation(allocation)
    books.clear_earmark(job.id)
    books.order(allocation).grant = True
    job.progress.placed += 1
    job.progress.started = job.progress.started or now.wall
    feeding.top_up(books, job, allocation, 1, now)  # at once, so the next proposal sees it gone


def _earmark(books: Books, job: Job, node: Node) -> None:
    assert node.info
    books.clear_earmark(job.id)
    books.set_earmark(node, Earmark(job.id, job.needs.room_on(node.info.capacity)))


def note_targets(books: Books, event: TargetsChanged) -> None:
    books.targets, books.earmark_for = dict(event.targets), event.earmark_for
    for job in list(books.earmarked):
        if job != event.earmark_for:
            books.clear_earmark(job)


def note_nodes(books: Books, event: NodesChanged, now: Now) -> None:
    for info in event.nodes:
        node = books.node(info.id)
        resized = node.info is not None and node.info.capacity != info.capacity
        if node.info and node.info.state == "quarantined" and info.state == "up":
            suspicion.clear(books, node)
        node.info = info
        if node.earmark and (resized or not node.up):
            books.set_earmark(node, None)
        for allocation in books.allocations_of(node):
            if info.state in ("lost", "removed"):
                results.end(books, allocation, f"node {info.name} was {info.state}", now)
            elif node.up:
                books.to_feed[allocation.id] = None
            else:
                feeding.wind_down(books, allocation)
        if info.state == "removed":
            suspicion.clear(books, node)
            del books.nodes[node.id]
