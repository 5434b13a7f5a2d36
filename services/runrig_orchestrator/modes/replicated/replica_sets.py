"""The state of replication: each job's replica sets, and what the cluster has to do for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_orchestrator.modes.replicated.outbox import Outbox
from runrig_orchestrator.state import Allocation, ClusterState, Job, Result
from runrig_orchestrator.state.tasks.replica_set import Replica, ReplicaSet
from runrig_shared.events.untrusted import ReplicaConstraint
from runrig_shared.events.values import NodeInfo
from runrig_shared.scheduling import eligibility

MAX_WAITING = 10_000  # With this many replicas unsent, no fresh task is begun.

_URGENCY = {"reliable": 0, "": 1, "fast": 2}

Key = tuple[int, int]  # A job and a task.
Owners = tuple[str, ...]


@dataclass
class Buffer:
    """An allocation on an untrusted node. Its deadlines are by the wall clock."""

    allocation: Allocation
    due_at: float = 0.0  # None of its deadlines is earlier.
    yielding: bool = False  # It is sent no more, for now.


@dataclass
class Agenda:
    """What replication has to do after the batch, or later, for all jobs."""

    jobs: dict[int, "ReplicaSets"] = field(default_factory=dict)
    broadcasts: dict[int, "ReplicaSets"] = field(default_factory=dict)
    buffers: dict[int, Buffer] = field(default_factory=dict)
    outbox: Outbox = field(default_factory=Outbox)
    to_count: list[Key] = field(default_factory=list)
    to_compare: dict[Key, None] = field(default_factory=dict)
    comparing: dict[Key, tuple[float, float]] = field(default_factory=dict)  # When, and the wait.
    compare_at: float | None = None
    validated: list[tuple[int, Result]] = field(default_factory=list)  # With the job that asked.
    caught: dict[str, None] = field(default_factory=dict)  # Nodes that gave an invalid result.
    distrusted: dict[str, float] = field(default_factory=dict)  # Those nodes, and until when.
    doubted: dict[tuple[int, int, int], Result] = field(default_factory=dict)
    lingering: dict[int, float] = field(default_factory=dict)  # Empty buffers, and until when.
    due_at: float = math.inf  # The next deadline, by the wall clock.
    look_at: float = 0.0

    def find(self, job: int, task: int) -> "tuple[ReplicaSets, ReplicaSet] | None":
        sets = self.jobs.get(job)
        return (sets, sets.by_task[task]) if sets and task in sets.by_task else None


class _Filing(NamedTuple):
    constraint: ReplicaConstraint | None
    wanted: int


class ReplicaSets:
    """A job's replica sets, filed by the nodes that may take the replicas that they want."""

    def __init__(self, state: ClusterState, job: Job) -> None:
        self.state, self.job, self.rules = state, job, job.spec.replication
        self.agenda = state.part(Agenda)
        self.by_task: dict[int, ReplicaSet] = {}
        self.waiting = 0  # Replicas.
        self.running: set[int] = set()  # Tasks that a node has started, or that are being judged.
        self.queued: set[int] = set()  # Tasks that have been sent, but only behind other attempts.
        self.pinned: dict[str, ReplicaSet] = {}  # Those that want a replica, by their node.
        self.assigned: set[str] = set()  # Nodes that a broadcast has made a task for.
        self.at_validator: dict[Key, int] = {}  # Tasks, by the validator's job and item.
        self.look_at = 0.0
        self._unsent: dict[ReplicaConstraint, dict[Owners, dict[int, ReplicaSet]]] = {}
        self._filed: dict[int, _Filing] = {}

    @property
    def may_begin(self) -> bool:
        """Whether a task could be given its first replica."""
        return bool(self.job.untried or self.job.requeued.due) and self.waiting < MAX_WAITING

    def begin(self, task: int, floor: int = 0, pinned: str = "") -> ReplicaSet:
        quorum, target = (1, 1) if self.rules.adaptive else (self.rules.quorum, self.rules.target)
        return ReplicaSet(task, quorum, target, pinned, floor)

    def put(self, replica_set: ReplicaSet) -> None:
        """File and store a set that is new or has changed, or drop one that waits for nothing."""
        self._unfile(replica_set)
        if done := replica_set.closed and not (replica_set.out or replica_set.successes):
            for item in replica_set.at_validator.values():
                self.at_validator.pop(item, None)
        else:
            self._file(replica_set)
        key = (self.job.id, replica_set.task)
        self.state.batch.writes.replica_sets[key] = None if done else replica_set
        if replica_set.pinned in self.state.nodes:
            node = self.state.nodes[replica_set.pinned]
            node.set_owed(self.job.id, node.id in self.pinned)
        self.job.edit()

    def _file(self, replica_set: ReplicaSet) -> None:
        task, wanted = replica_set.task, replica_set.shortfall(self.rules)
        if replica_set.wants == "fast" and wanted:
            replica_set.wants = ""
        elif replica_set.wants == "fast" and not replica_set.closed:
            wanted = 1  # A spare.
        constraint = replica_set.constraint() if wanted and not replica_set.pinned else None
        self.by_task[task], self._filed[task] = replica_set, _Filing(constraint, wanted)
        self.waiting += wanted
        self.recount(replica_set)
        if constraint:
            groups = self._unsent.setdefault(constraint._replace(owners=()), {})
            groups.setdefault(constraint.owners, {})[task] = replica_set
        elif wanted:
            self.pinned[replica_set.pinned] = replica_set

    def _unfile(self, replica_set: ReplicaSet) -> None:
        if self.by_task.pop(replica_set.task, None) is None:
            return
        constraint, wanted = self._filed.pop(replica_set.task)
        self.waiting -= wanted
        self.running.discard(replica_set.task)
        self.queued.discard(replica_set.task)
        if constraint:
            groups = self._unsent[key := constraint._replace(owners=())]
            del groups[constraint.owners][replica_set.task]
            if not groups[constraint.owners]:
                del groups[constraint.owners]
            if not groups:
                del self._unsent[key]
        elif wanted:
            del self.pinned[replica_set.pinned]

    def recount(self, replica_set: ReplicaSet) -> None:
        task = replica_set.task
        self.running.discard(task)
        self.queued.discard(task)
        if replica_set.closed:
            return
        awaited = [each for each in replica_set.replicas.values() if each.is_awaited]
        if replica_set.is_being_compared or any(self._is_first(task, each) for each in awaited):
            self.running.add(task)
        elif awaited:
            self.queued.add(task)
        elif not self._filed[task].wanted:
            self.running.add(task)

    def follow(self, allocation: Allocation) -> None:
        """Another attempt may now be first in the allocation, and so be running."""
        first = next(iter(allocation.attempts.values()), None)
        if first and first.task in self.queued:
            self.recount(self.by_task[first.task])
            self.job.edit()

    def _is_first(self, task: int, replica: Replica) -> bool:
        allocation = self.state.allocations.get(replica.allocation)
        first = next(iter(allocation.attempts.values()), None) if allocation else None
        return first is not None and (first.task, first.tries.attempts) == (task, replica.number)

    def next_for(self, info: NodeInfo, version: str, idle: bool) -> ReplicaSet | None:
        """Retries come first. A straggler's task goes only where it would start at once."""
        if self.pinned:
            return self.pinned.get(info.id)
        kind = eligibility.machine_class(info.host, self.rules.homogeneous)
        for each in sorted(self._unsent, key=lambda constraint: _URGENCY[constraint.wants]):
            if (idle or each.wants != "fast") and eligibility.admits(each, info, kind, version):
                voter = eligibility.voter(info)
                for owners, by_task in self._unsent[each].items():
                    if voter not in owners:
                        return next(iter(by_task.values()))
        return None

    def constraints(self) -> tuple[ReplicaConstraint, ...]:
        """Each names the owners that can take none of its replicas. Give none if any node can."""
        found = [
            each._replace(owners=_common(iter(groups))) for each, groups in self._unsent.items()
        ]
        return () if ReplicaConstraint() in found else tuple(sorted(found))

    def unsent(self) -> Iterator[ReplicaSet]:
        for groups in self._unsent.values():
            for by_task in groups.values():
                yield from by_task.values()


def _common(groups: Iterator[Owners]) -> Owners:
    common = set(next(groups))
    while common and (owners := next(groups, None)) is not None:
        common.intersection_update(owners)
    return tuple(sorted(common))
