"""The replicated mode, in which a task's attempts run side by side until enough of them agree."""

import math
from collections.abc import Iterable, Sequence

from runrig_orchestrator.jobs import open_jobs
from runrig_orchestrator.modes.base import Mode
from runrig_orchestrator.modes.replicated import assignments, quorum, reports, validators
from runrig_orchestrator.modes.replicated.replica_sets import Buffer, ReplicaSets
from runrig_orchestrator.results import node_quarantine
from runrig_orchestrator.state import Allocation, ClusterState, EndedAttempt, Job, Node, Result
from runrig_orchestrator.state.changes import Stored
from runrig_shared.events.orchestrator import Holding, Refusal
from runrig_shared.events.scheduler import Proposal
from runrig_shared.events.untrusted import UntrustedNeeds
from runrig_shared.events.values import Needs
from runrig_shared.job.index_ranges import IndexSet


class ReplicatedMode(Mode):
    takes_signals = takes_columns = False

    def __init__(self, state: ClusterState, job: Job) -> None:
        super().__init__(state, job)
        self.sets = ReplicaSets(state, job)
        self.agenda = self.sets.agenda
        self.agenda.jobs[job.id] = self.sets

    def restore(self, stored: Stored) -> None:
        self.sets.assigned.update(stored.assigned.get(self.job.id, ()))
        for each in stored.replica_sets.get(self.job.id, ()):
            if each.pinned and not each.closed:
                self.state.nodes.ensure(each.pinned)
            self.sets.put(each)
            self.sets.at_validator |= dict.fromkeys(each.at_validator.values(), each.task)

    def resume(self) -> None:
        for allocation in self.job.allocations.values():
            self.sets.follow(allocation)
        for each in list(self.sets.by_task.values()):
            quorum.resume(self.sets, each)

    def cancel(self, spans: IndexSet) -> None:
        """These tasks end at once, since their nodes may be away for days."""
        undecided = [s for s in self.sets.by_task.values() if not s.closed and s.task in spans]
        for each in undecided:
            each.closed = True
            self.sets.put(each)
            self.agenda.to_count.append((self.job.id, each.task))
        self.job.drop(IndexSet.of(each.task for each in undecided))

    def retire(self) -> bool:
        if self.sets.by_task:  # Some of its results are still being judged.
            return False
        del self.agenda.jobs[self.job.id]
        self.agenda.broadcasts.pop(self.job.id, None)
        return True

    def classify(self, needs: Needs) -> Needs:
        spec = self.job.spec
        reach = UntrustedNeeds(
            deadline=spec.replication.deadline,
            flops=spec.resources.flops or self.job.progress.size.least_flops,
            stated=spec.resources.flops is not None,
            homogeneous=spec.replication.homogeneous,
            has_setup=spec.files.setup is not None,
        )
        return needs.model_copy(update={"reach": reach}) if spec.policy.untrusted else needs

    def narrow(self, needs: Needs) -> Needs:
        """While no fresh task can begin, only the nodes that some replica set wants will do."""
        if needs.reach and not self.sets.may_begin and (lanes := self.sets.constraints()):
            reach = needs.reach.model_copy(update={"lanes": lanes})
            return needs.model_copy(update={"reach": reach})
        return needs

    def ready(self, tasks: int) -> int:
        each = 1 if self.sets.rules.adaptive else self.sets.rules.target
        return self.sets.waiting + (tasks * each if self.sets.may_begin else 0)

    def under_way(self) -> int:
        return len(self.sets.running)

    def refusal(self, node: Node, proposal: Proposal) -> Refusal | None:
        assert node.info
        if node.info.volunteer and (refusal := assignments.refusal(self.agenda, node, proposal)):
            return refusal
        version = proposal.choice.version.id if proposal.choice and self.job.needs.app else ""
        has_work = self.sets.may_begin or self.sets.next_for(node.info, version, idle=True)
        return None if proposal.earmark or has_work else "not-wanted"

    def refill(self, node: Node, proposal: Proposal) -> Refusal | None:
        allocation = self.job.allocations.get(proposal.refills or 0)
        if allocation is None or not allocation.untrusted or allocation.node != node.id:
            return "no-room"
        if node.lacks_time_for(self.job):  # A booking may have come since its last review.
            assignments.review(self.sets, self.agenda.buffers[allocation.id])
            return "not-wanted"
        if allocation.closed or self.agenda.buffers[allocation.id].yielding or not self.job.ready:
            return "not-wanted"
        if len(allocation.attempts) > proposal.behind:
            return "no-room"
        if refusal := assignments.refusal(self.agenda, node, proposal):
            return refusal
        return None if assignments.give(self.sets, allocation, proposal) else "not-wanted"

    def attach(self, allocation: Allocation) -> None:
        if allocation.untrusted:
            allocation.tenancy.waits = True  # For its next assignment.
            self.agenda.buffers[allocation.id] = Buffer(allocation)

    def detach(self, allocation: Allocation, lost: str | None) -> None:
        self.agenda.buffers.pop(allocation.id, None)

    def start(self, allocation: Allocation, proposal: Proposal) -> None:
        if buffer := self.agenda.buffers.get(allocation.id):
            buffer.due_at = math.inf
            assignments.give(self.sets, allocation, proposal)
        else:
            super().start(allocation, proposal)

    def fill(self, allocation: Allocation, depth: int) -> None:
        while len(allocation.attempts) < depth and assignments.send(self.sets, allocation):
            pass

    def feed(self, allocation: Allocation) -> None:
        if buffer := self.agenda.buffers.get(allocation.id):
            assignments.review(self.sets, buffer)
        else:
            super().feed(allocation)

    def adjust_holding(self, allocation: Allocation, holding: Holding) -> Holding:
        buffer = self.agenda.buffers.get(allocation.id)
        if buffer and not (allocation.closed or buffer.yielding):
            return holding._replace(queued=len(allocation.attempts))
        return holding

    def decide(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        if not allocation.untrusted:
            node_quarantine.count(self.state, self.job, result)
        reports.take(self.sets, allocation, attempt, result)
        self.sets.follow(allocation)

    def take_back(self, allocation: Allocation, attempts: Sequence[EndedAttempt]) -> None:
        for attempt in attempts:
            reports.take_back(self.sets, attempt)
        self.sets.follow(allocation)

    def before_feeding(self) -> None:
        if self.job.progress.validator_job and self.job.progress.ended is not None:
            validators.review(self.sets)


class BroadcastMode(ReplicatedMode):
    """A job with one task for each node. It is open, and its items are the nodes' names."""

    def __init__(self, state: ClusterState, job: Job) -> None:
        super().__init__(state, job)
        self.agenda.broadcasts[job.id] = self.sets

    def admitted(self) -> None:
        extend_broadcast(self.sets, self.state.nodes.values())

    def classify(self, needs: Needs) -> Needs:
        return super().classify(needs.model_copy(update={"owed_by": self.job.id}))


def extend_broadcast(sets: ReplicaSets, nodes: Iterable[Node]) -> None:
    """Make a task for each of these nodes that could run one, and has had none."""
    job, unassigned = sets.job, (node for node in nodes if node.id not in sets.assigned)
    new = sorted(sets.state.nodes.usable_by(job, unassigned), key=lambda info: info.name)
    if new and job.progress.open and not job.progress.stop:
        open_jobs.append(job, [[info.name for info in new]])
        for task, info in zip(job.take_fresh(len(new)), new, strict=False):
            sets.assigned.add(info.id)
            sets.state.batch.writes.assigned.append((job.id, info.id))
            sets.put(sets.begin(task, pinned=info.id))
