"""The live allocations, and every change to one.

Each method stores its change, sends the node an order, and keeps the counts of the job, the node,
the caps and the meter in step.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from runrig_orchestrator.state.accounting import Meter
from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.batch import Batch, OrderDraft
from runrig_orchestrator.state.job import Job
from runrig_orchestrator.state.nodes import Nodes
from runrig_orchestrator.state.tasks.attempts import FIRST, Attempt, EndedAttempt
from runrig_orchestrator.state.transitions import ALLOCATION, AllocationStep, AttemptStep, after
from runrig_shared.events.orchestrator import Held, Signal
from runrig_shared.events.scheduler import Proposal
from runrig_shared.job.process.signals import Audience
from runrig_shared.scheduling.caps import CapUsage
from runrig_shared.scheduling.resources import Resources

SIGNALS_KEPT = 16  # In an allocation, for a node that is away.


class LastPlacement(NamedTuple):
    """A scheduler's latest choice. It is dropped when nodes or other jobs' allocations change."""

    proposal: Proposal
    likeness: object  # Of the job that it was for.
    allocation: int  # All later ones are repeats of it.
    until: float


class Allocations(dict[int, Allocation]):
    def __init__(
        self, batch: Batch, jobs: Mapping[int, Job], nodes: Nodes, meter: Meter, next_id: int
    ) -> None:
        self._batch, self._jobs, self._nodes, self._meter = batch, jobs, nodes, meter
        self.next_id = next_id
        self.caps = CapUsage()
        self.to_feed: dict[int, None] = {}  # These are looked at after the batch.
        self.queueing: set[int] = set()  # These may have attempts behind the running one.
        self.lingering: dict[int, float] = {}  # These are empty, and stay open until then.
        self.last_placement: LastPlacement | None = None

    def open(self, allocation: Allocation) -> None:
        self.last_placement = None
        self.next_id = self._batch.writes.next_allocation = allocation.id + 1
        self.add(allocation)
        self.resend(allocation).grant = True

    def add(self, allocation: Allocation) -> None:
        """Take the allocation's room, and let it serve its job."""
        self[allocation.id] = allocation
        node = self._nodes.ensure(allocation.node)
        node.allocations[allocation.id], node.has_worked = allocation, True
        node.used = node.used.plus(allocation.occupies)
        if allocation.reserves:
            node.reserved_for = self._jobs[allocation.job].user
        node.load_changed()
        self._begin_tenancy(allocation)
        self._start_meter(allocation)
        for position, job in allocation.queue.jobs.items():
            self._jobs[job].queued_at = (allocation, position)

    def release(self, allocation: Allocation, lost: str | None) -> None:
        """Free the room of an allocation that has no attempts left."""
        self._step(allocation, "release")
        del self[allocation.id]
        if self.last_placement and (lost or allocation.id < self.last_placement.allocation):
            self.last_placement = None
        self._batch.writes.allocations[allocation.id] = None
        self.queueing.discard(allocation.id)
        node = self._nodes[allocation.node]
        del node.allocations[allocation.id]
        node.used = node.used.minus(allocation.occupies)
        node.load_changed()
        if allocation.reserves:
            node.reserved_for = None
            for guest in node.allocations.values():
                self._start_meter(guest)
                self._recount(guest)
        if node.earmarks and not allocation.loan.until:  # The loans counted on it being here.
            for other in node.allocations.values():
                other.loan.until = min(other.loan.until, self._batch.now.mono)
        self._meter.stop(allocation.id, self._batch.now.mono)
        self._end_tenancy(allocation, lost)

    def hand_over(self, allocation: Allocation, position: int, ran_for: float = 0.0) -> None:
        """Let the allocation serve the job that is queued there. Its account is the same."""
        job, before, tenancy = (
            self.unqueue(allocation, position),
            allocation.job,
            allocation.tenancy,
        )
        self._jobs[before].busy.pop(allocation.id, None)
        self._count_in(allocation, None)
        self._end_tenancy(allocation, None)
        tenancy.job, tenancy.seconds = job.id, None
        self._begin_tenancy(allocation)
        job.count_placement(max(job.progress.submitted, self._batch.now.wall - ran_for))
        self._nodes[allocation.node].load_changed()
        self.resend(allocation)

    def queue_jobs(self, allocation: Allocation, jobs: Sequence[Job]) -> None:
        """Send the one task of each job."""
        queue, attempts = allocation.queue, []
        for position, job in enumerate(jobs, queue.fed):
            queue.jobs[position], job.queued_at = job.id, (allocation, position)
            attempts.append(
                Attempt(job.take_fresh(1)[0], FIRST) if job.untried else job.take_requeued()
            )
        if jobs and allocation.id in self.lingering:
            del self.lingering[allocation.id]
            self._start_meter(allocation)
        self.send(allocation, attempts)
        if (first := next(iter(queue.attempts), None)) in queue.jobs:
            self.hand_over(allocation, first)

    def linger(self, allocation: Allocation, until: float) -> None:
        """Keep an empty allocation open, at no charge."""
        self.lingering[allocation.id] = until
        self._meter.stop(allocation.id, self._batch.now.mono)

    def unqueue(self, allocation: Allocation, position: int) -> Job:
        job = self._jobs[allocation.queue.jobs.pop(position)]
        job.queued_at = None
        return job

    def _begin_tenancy(self, allocation: Allocation) -> None:
        job = self._jobs[allocation.job]
        job.allocations[allocation.id] = allocation
        job.nodes[allocation.node] = job.nodes.get(allocation.node, 0) + 1
        job.mode.attach(allocation)
        self.count_against_caps(job, [allocation], 1)
        self._recount(allocation)
        self.to_feed[allocation.id] = None

    def _end_tenancy(self, allocation: Allocation, lost: str | None) -> None:
        job = self._jobs[allocation.job]
        del job.allocations[allocation.id]
        if left := job.nodes.pop(allocation.node) - 1:
            job.nodes[allocation.node] = left
        if not job.allocations:
            job.since = self._batch.now.wall
        self.count_against_caps(job, [allocation], -1)
        job.edit()
        job.mode.detach(allocation, lost)

    def count_against_caps(self, job: Job, allocations: Iterable[Allocation], sign: int) -> None:
        for allocation in allocations:
            if room := allocation.tenancy.counts_as:
                self.caps.add(job.job_class, job.user, room.times(sign), sign)

    def close(self, allocation: Allocation) -> None:
        self._step(allocation, "close")
        self._jobs[allocation.job].mode.end_idleness(allocation)
        if allocation.tenancy.waits:  # No result need follow to tell the schedulers.
            self._nodes[allocation.node].load_changed()

    def evict(self, allocation: Allocation, for_job: int | None) -> None:
        allocation.evicted_for = for_job
        self._step(allocation, "evict")
        self._nodes[allocation.node].load_changed()

    def follow_node(self, allocation: Allocation) -> None:
        """Count it again after news of its node. An untrusted node is free while it is away."""
        self._recount(allocation)
        if self._nodes[allocation.node].up:
            self.to_feed[allocation.id] = None
            self._start_meter(allocation)
        elif allocation.untrusted:
            self._meter.stop(allocation.id, self._batch.now.mono)

    def send(self, allocation: Allocation, attempts: Sequence[Attempt]) -> None:
        if not attempts:
            return
        after(ALLOCATION, allocation.state, "send")
        queue, job = allocation.queue, self._jobs[allocation.job]
        if not queue.attempts:
            queue.moved_at, queue.began = self._batch.now
            job.mode.end_idleness(allocation)
        positions = range(queue.fed, queue.fed + len(attempts))
        queue.attempts.update(zip(positions, attempts, strict=True))
        queue.fed = positions.stop
        self._recount(allocation)
        self.resend(allocation).positions += positions
        job.edit()

    def recall(self, allocation: Allocation, first_too: bool = False) -> None:
        """Ask back the attempts behind the running one. They stay until the node returns them."""
        self.mark(allocation, list(allocation.attempts)[0 if first_too else 1 :], "recall")

    def mark(self, allocation: Allocation, positions: Iterable[int], step: AttemptStep) -> None:
        """Recall, halt or cancel some of its attempts."""
        if changed := allocation.queue.move(positions, step):
            draft = self.resend(allocation)
            if step == "recall":
                draft.recall += changed

    def mark_queued(self, job: Job, step: AttemptStep) -> None:
        """Recall or cancel the job's attempt, if that is queued behind another job's."""
        if job.queued_at:
            allocation, position = job.queued_at
            self.mark(allocation, [position], step)

    def signal(self, allocation: Allocation, name: str, to: Audience) -> None:
        queue = allocation.queue
        number = queue.signals[-1].number + 1 if queue.signals else 1
        new = Signal(number, next(iter(queue.attempts)), name, to)
        queue.signals = (*queue.signals[1 - SIGNALS_KEPT :], new)
        self.resend(allocation)

    def requeue(self, allocation: Allocation, user: str) -> None:
        """Stop its running task, which runs again however it ends."""
        allocation.queue.requeued = (next(iter(allocation.attempts)), user)
        self._jobs[allocation.job].mode.evict(allocation, None)

    def set_setting_up(self, allocation: Allocation, position: int | None, step: str = "") -> None:
        allocation.queue.setting_up, allocation.queue.step = position, step
        self.resend(allocation)

    def restart_clock(self, allocation: Allocation) -> None:
        """Its running task begins now, and not when it was sent."""
        allocation.queue.moved_at, allocation.queue.began = self._batch.now
        self.resend(allocation)
        self._nodes[allocation.node].load_changed()

    def end_attempt(self, allocation: Allocation, position: int, ran: bool) -> EndedAttempt:
        """Take an attempt out. Its report is then confirmed, or the allocation is released."""
        queue = allocation.queue
        attempt = queue.end(position)
        if ran:
            queue.moved_at, queue.began = self._batch.now
        if not queue.attempts:
            self._recount(allocation)
        return attempt

    def end_successes(self, allocation: Allocation, positions: Sequence[int]) -> list[Attempt]:
        """Do as `end_attempt` does for many. Every state but ENDED allows that step."""
        queue = allocation.queue
        attempts = list(map(queue.attempts.pop, positions))
        for position in queue.states.keys() & positions if queue.states else ():
            del queue.states[position]
        queue.moved_at, queue.began = self._batch.now
        self._recount(allocation)
        return attempts

    def confirm(self, allocation: Allocation, reported: int) -> None:
        """Tell the node that so many of its reports are stored."""
        allocation.queue.reported = max(allocation.queue.reported, reported)
        if allocation.untrusted:  # It sends no more until it has heard.
            self.resend(allocation)
        else:
            self._batch.writes.allocations[allocation.id] = allocation
            self._batch.events.confirmed[allocation.id] = None
        self._jobs[allocation.job].edit()
        self.to_feed[allocation.id] = None

    def resend(self, allocation: Allocation) -> OrderDraft:
        """Store the allocation, and send its node an order with all that is now true of it."""
        self._batch.writes.allocations[allocation.id] = allocation
        return self._batch.order(allocation.node, allocation.id)

    def _step(self, allocation: Allocation, step: AllocationStep) -> None:
        allocation.state = after(ALLOCATION, allocation.state, step)
        allocation.end_reuse()
        self.lingering.pop(allocation.id, None)
        self._recount(allocation)
        self.resend(allocation)

    def _recount(self, allocation: Allocation) -> None:
        job, pool = self._jobs[allocation.job], None
        if allocation.attempts:
            job.busy[allocation.id] = None
        else:
            job.busy.pop(allocation.id, None)
        if len(allocation.attempts) > 1 and not allocation.untrusted:
            self.queueing.add(allocation.id)
        if allocation.is_staying:
            pool = "" if allocation.reserves else self._nodes[allocation.node].pool
        self._count_in(allocation, pool)

    def _count_in(self, allocation: Allocation, pool: str | None) -> None:
        tenancy = allocation.tenancy
        if pool != tenancy.counted_in:
            job = self._jobs[tenancy.job]
            for each, sign in ((tenancy.counted_in, -1), (pool, 1)):
                if tenancy.counts_as and each is not None:
                    _count(job.staying, each, tenancy.counts_as, sign)
            tenancy.counted_in = pool
            job.demand_changed()

    def _start_meter(self, allocation: Allocation) -> None:
        """A reservation pays for the whole node, so the work inside it is free."""
        if allocation.reserves or not self._nodes[allocation.node].reserved_for:
            job = self._jobs[allocation.job]
            self._meter.start(allocation, (job.user, job.spec.policy.project), self._batch.now.mono)


def _count(staying: dict[str, Held], pool: str, room: Resources, sign: int) -> None:
    _, tasks, held = staying.pop(pool, (pool, 0, Resources()))
    if tasks + sign:
        staying[pool] = Held(pool, tasks + sign, held.plus(room.amounts, sign))
