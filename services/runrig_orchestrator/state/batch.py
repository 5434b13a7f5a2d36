"""The batch of events in hand: its time, and what it has yet to store and to publish."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.notes import Note
from runrig_orchestrator.state.tasks.attempts import Tries
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_orchestrator.state.tasks.replica_set import ReplicaSet
from runrig_orchestrator.state.tasks.result import Result
from runrig_shared.events.gateway import ItemPage
from runrig_shared.events.orchestrator import (
    Earmark,
    GangAnswered,
    JobSummary,
    Judgement,
    NotificationWanted,
    Verdict,
)
from runrig_shared.events.untrusted import Offence, Validity
from runrig_shared.job.states import Outcome
from runrig_shared.service.core import Change, Now

if TYPE_CHECKING:
    from runrig_orchestrator.state.job import Job


NotificationKey = tuple[int, str, str]  # A job, an occasion and a destination.


class Appended(NamedTuple):
    """Items that an open job has taken."""

    job: int
    upload: str
    pages: list[ItemPage]
    key: str | None
    blobs: tuple[str, ...]
    parents: Sequence[tuple[int, int, int]]  # A task, and a job and task whose value it takes.
    call_keys: Sequence[str]  # One for each item, if its Executor has a key.


class EndedParent(NamedTuple):
    children: list[tuple[Job, int]]
    job: int
    task: int
    outcome: Outcome | None  # None if it has no result, and will get none.
    detail: str = ""


@dataclass
class PendingWrites(Change):
    """Everything that the batch has changed, as it now stands. None means that it is gone."""

    jobs: dict[int, Job] = field(default_factory=dict)
    dropped: dict[int, Job] = field(default_factory=dict)
    redefined: dict[int, Job] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    requeued: dict[tuple[int, int], Tries | None] = field(default_factory=dict)
    allocations: dict[int, Allocation | None] = field(default_factory=dict)
    earmarks: dict[tuple[str, int], Earmark | None] = field(default_factory=dict)  # By node, job.
    next_allocation: int | None = None
    config: str | None = None
    items: list[Appended] = field(default_factory=list)
    replica_sets: dict[tuple[int, int], ReplicaSet | None] = field(default_factory=dict)
    flags: dict[tuple[int, int, int], Validity] = field(default_factory=dict)  # On earlier results.
    assigned: list[tuple[int, str]] = field(default_factory=list)
    sent: dict[str, tuple[int, float] | None] = field(default_factory=dict)  # With the day's end.
    judgements: dict[int, Judgement] = field(default_factory=dict)
    judged: int | None = None  # The census has the judgements up to this one.
    gangs: dict[int, Gang | None] = field(default_factory=dict)
    ranks: dict[tuple[int, int, int, int], Result] = field(default_factory=dict)
    notifications: dict[NotificationKey, NotificationWanted | None] = field(default_factory=dict)

    def manifests(self) -> set[tuple[str, int]]:
        """List the files that the gateway must now keep, each with the job that needs it."""
        results = chain(self.results, self.ranks.values())
        found = {(result.outputs, result.job) for result in results if result.outputs}
        found.update((digest, added.job) for added in self.items for digest in added.blobs)
        for (job, _), replica_set in self.replica_sets.items():  # Its successes have no rows yet.
            successes = replica_set.successes if replica_set else ()
            unjudged = (each.result for each in successes if each.read and not each.over_cap)
            found.update((result.outputs, job) for result in unjudged if result and result.outputs)
        return found


@dataclass
class OrderDraft:
    """What is new in the next order for one allocation."""

    grant: bool = False
    positions: list[int] = field(default_factory=list)
    recall: list[int] = field(default_factory=list)


@dataclass
class PendingEvents:
    jobs: dict[int, Job] = field(default_factory=dict)  # Their demand may have changed.
    ended: list[JobSummary] = field(default_factory=list)
    advanced: dict[int, None] = field(default_factory=dict)  # Open jobs with new results.
    outcomes: dict[Outcome, int] = field(default_factory=lambda: defaultdict(int))
    started: list[Job] = field(default_factory=list)
    nodes: dict[str, None] = field(default_factory=dict)  # Their load has changed.
    runs: dict[Allocation, list[float]] = field(default_factory=dict)  # Run times of apps' tasks.
    faults: dict[str, str] = field(default_factory=dict)  # Reasons to quarantine, by node.
    gangs: list[GangAnswered] = field(default_factory=list)
    watched: dict[Gang, None] = field(default_factory=dict)  # These have started or ended.
    offences: dict[tuple[str, Offence], int] = field(default_factory=lambda: defaultdict(int))
    verdicts: dict[str, list[Verdict]] = field(default_factory=lambda: defaultdict(list))
    confirmed: dict[int, None] = field(default_factory=dict)  # Allocations whose order can wait.
    orders: dict[str, dict[int, OrderDraft]] = field(default_factory=lambda: defaultdict(dict))


@dataclass
class Batch:
    now: Now
    writes: PendingWrites = field(default_factory=PendingWrites)
    events: PendingEvents = field(default_factory=PendingEvents)
    blocked: dict[int, Job] = field(default_factory=dict)  # Their blocked tasks need another look.
    # The first and last of a job's tasks whose parents have yet to be looked up.
    unlinked: deque[tuple[Job, int, int]] = field(default_factory=deque)
    ended_parents: deque[EndedParent] = field(default_factory=deque)
    to_look_up: deque[tuple[Job, int]] = field(default_factory=deque)  # Calls, by their keys.

    @property
    def has_tasks_to_unblock(self) -> bool:
        return bool(self.blocked or self.unlinked or self.ended_parents or self.to_look_up)

    def order(self, node: str, allocation: int) -> OrderDraft:
        """Send a node an order. For an allocation that is not there, it says `gone`."""
        drafts = self.events.orders[node]
        return drafts.get(allocation) or drafts.setdefault(allocation, OrderDraft())
