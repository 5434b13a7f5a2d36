"""The orchestrator's live state, and a note of what the present batch has touched."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from runrig_orchestrator.allocation import Allocation, Node
from runrig_orchestrator.changes import Booked, Result, Stored
from runrig_orchestrator.job import Job
from runrig_orchestrator.requeued import Tries
from runrig_shared.core import Effects
from runrig_shared.events.orchestrator import Earmark, JobSummary, Verdict
from runrig_shared.events.values import Item


@dataclass
class Draft:
    """The order being put together for one allocation."""

    grant: bool = False
    positions: list[int] = field(default_factory=list)
    recall: list[int] = field(default_factory=list)


@dataclass
class Unsaved:
    jobs: dict[int, Job] = field(default_factory=dict)
    dropped: dict[int, Job] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    requeued: dict[tuple[int, int], Tries | None] = field(default_factory=dict)
    allocations: dict[int, Allocation | None] = field(default_factory=dict)
    earmarks: dict[str, Earmark | None] = field(default_factory=dict)
    next_allocation: int | None = None


@dataclass
class Untold:
    jobs: dict[int, None] = field(default_factory=dict)
    ended: list[JobSummary] = field(default_factory=list)
    nodes: dict[str, None] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # reasons, by node
    verdicts: dict[str, list[Verdict]] = field(default_factory=lambda: defaultdict(list))
    orders: dict[str, dict[int, Draft]] = field(default_factory=lambda: defaultdict(dict))


class Books:
    def __init__(self, stored: Stored) -> None:
        self.jobs = {job.id: job for job in stored.jobs}
        self.allocations: dict[int, Allocation] = {}
        self.nodes: dict[str, Node] = {}
        self.next_job = stored.next_job
        self.next_allocation = stored.next_allocation
        self.dependents: dict[int, set[int]] = defaultdict(set)
        self.targets: dict[int, int] = {}
        self.earmark_for: int | None = None
        self.earmarked: dict[int, str] = {}  # the node, by job
        self.paused_until: float | None = None
        self.back_offs: list[tuple[float, int, int]] = []  # a heap of time, job, task
        self.avoiding: dict[tuple[int, str], float] = {}  # by job and node: until when, at most
        self.failing: set[str] = set()  # nodes whose latest result is a failure
        self.queueing: set[int] = set()  # allocations with tasks waiting behind the running one
        self.item_pages: dict[int, tuple[int, tuple[Item, ...]]] = {}  # the last read, by job
        self.to_feed: dict[int, None] = {}
        self.unsaved = Unsaved()
        self.untold = Untold()

        for job in stored.jobs:
            job.running = 0
            self.add_job(job)
        for allocation in stored.allocations:
            self.add_allocation(allocation)
            self.jobs[allocation.job].running += bool(allocation.attempts)
        for node, earmark in stored.earmarks.items():
            self.set_earmark(self.node(node), earmark)
        self.unsaved, self.untold = Unsaved(), Untold()

    def node(self, ident: str) -> Node:
        if ident not in self.nodes:
            self.nodes[ident] = Node(ident)
        return self.nodes[ident]

    def allocations_of(self, holder: Job | Node) -> list[Allocation]:
        return [self.allocations[ident] for ident in sorted(holder.allocations)]

    def is_live(self, job: int) -> bool:
        """An ended job stays on the books until its last allocation has closed."""
        return job in self.jobs and self.jobs[job].progress.ended is None

    def add_job(self, job: Job) -> None:
        self.jobs[job.id] = job
        job.waits_for = {p for p in (*job.spec.after, *job.spec.after_any) if self.is_live(p)}
        for parent in job.waits_for:
            self.dependents[parent].add(job.id)
        self.untold.jobs[job.id] = None

    def touch(self, job: Job) -> None:
        self.unsaved.jobs[job.id] = job
        self.untold.jobs[job.id] = None

    def add_allocation(self, allocation: Allocation) -> None:
        node = self.node(allocation.node)
        self.allocations[allocation.id] = allocation
        self.jobs[allocation.job].allocations.add(allocation.id)
        node.allocations.add(allocation.id)
        node.used = node.used.plus(allocation.room)
        self.untold.nodes[node.id] = None
        self.to_feed[allocation.id] = None
        if len(allocation.attempts) > 1:
            self.queueing.add(allocation.id)

    def remove_allocation(self, allocation: Allocation) -> None:
        job, node = self.jobs[allocation.job], self.nodes[allocation.node]
        self.order(allocation)  # an order for an allocation that is not there says `gone`
        del self.allocations[allocation.id]
        job.allocations.remove(allocation.id)
        node.allocations.remove(allocation.id)
        node.used = node.used.minus(allocation.room)
        self.queueing.discard(allocation.id)
        self.unsaved.allocations[allocation.id] = None
        self.untold.nodes[node.id] = None
        self.touch(job)

    def order(self, allocation: Allocation) -> Draft:
        """Note that an allocation changed, and that its node must be told."""
        self.unsaved.allocations[allocation.id] = allocation
        return self.untold.orders[allocation.node].setdefault(allocation.id, Draft())

    def requeue(self, job: Job, task: int, tries: Tries) -> None:
        job.requeued.add(task, tries)
        self.unsaved.requeued[job.id, task] = tries

    def back_off(self, job: Job, task: int, tries: Tries, failed_on: str, until: float) -> None:
        job.requeued.add(task, tries, failed_on)
        self.unsaved.requeued[job.id, task] = tries
        heapq.heappush(self.back_offs, (until, job.id, task))

    def set_earmark(self, node: Node, earmark: Earmark | None) -> None:
        if node.earmark:
            del self.earmarked[node.earmark.job]
        node.earmark = self.unsaved.earmarks[node.id] = earmark
        if earmark:
            self.earmarked[earmark.job] = node.id
        self.untold.nodes[node.id] = None

    def clear_earmark(self, job: int) -> None:
        if job in self.earmarked:
            self.set_earmark(self.nodes[self.earmarked[job]], None)

    def save(self) -> Effects:
        """Write what has been touched. Do so before a query whose answer depends on it."""
        unsaved, self.unsaved = self.unsaved, Unsaved()
        if unsaved != self.unsaved:
            yield Booked(
                list(unsaved.jobs.values()),
                list(unsaved.dropped.values()),
                unsaved.results,
                unsaved.requeued,
                unsaved.allocations,
                unsaved.earmarks,
                unsaved.next_allocation,
            )
