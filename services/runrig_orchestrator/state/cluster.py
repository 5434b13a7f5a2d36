"""All of the orchestrator's live state, as a few parts with one job each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from runrig_orchestrator.state.accounting import Meter
from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.allocations import Allocations
from runrig_orchestrator.state.batch import Batch, PendingEvents, PendingWrites
from runrig_orchestrator.state.changes import Stored
from runrig_orchestrator.state.counted import Counted
from runrig_orchestrator.state.job import Job
from runrig_orchestrator.state.jobs import Jobs
from runrig_orchestrator.state.lines import Lines
from runrig_orchestrator.state.nodes import Node, Nodes
from runrig_orchestrator.state.workload import Workload
from runrig_shared.config import parse_config
from runrig_shared.events.feeder import Permit
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.service.core import Effects, Now

if TYPE_CHECKING:
    from runrig_orchestrator.modes.base import Mode

T = TypeVar("T")


@dataclass
class Targets:
    """The feeder's latest word on how many tasks each job may have, by job and pool."""

    most: dict[tuple[int, str], int] = field(default_factory=dict)
    floors: dict[tuple[int, str], int] = field(default_factory=dict)  # No eviction goes below.
    permits: dict[int, Permit] = field(default_factory=dict)


class ClusterState:
    def __init__(
        self, stored: Stored, now: Now, mode_for: Callable[["ClusterState", Job], "Mode"]
    ) -> None:
        self.batch = Batch(now)
        self.config_text, self.config = stored.config, parse_config(stored.config)
        self.meter = Meter(stored.usage, now.mono)
        self.jobs = Jobs(stored.next_job)
        self.nodes = Nodes(self.batch)
        self.allocations = Allocations(
            self.batch, self.jobs, self.nodes, self.meter, stored.next_allocation
        )
        self.lines = Lines()
        self.counted = Counted()
        self.lengths_matter = False  # Once it is set, needs say how long a task may run.
        self.review_time_at = now.mono
        self.targets = Targets()
        self.workload = Workload()
        self.paused_until: float | None = None
        self._mode_for = mode_for
        self._parts: dict[type, Any] = {}
        self._restore(stored)

    def _restore(self, stored: Stored) -> None:
        for summary, definition, progress, dropped in stored.jobs:
            requeued = stored.requeued.get(summary.id, {})
            definition = self.jobs.compacted(definition)
            job = Job(self.batch, summary.id, definition, progress, dropped, requeued)
            if progress.ended is not None:  # Its cursor may not have passed its tasks with parents.
                job.fresh.remove(job.fresh.all)
            job.since = self.now.wall if progress.placed else job.since
            self.add_job(job)
            job.mode.restore(stored)
        for allocation in stored.allocations:
            self.allocations.add(allocation)
        for number, children in stored.children.items():
            job = self.jobs[number]
            job.fresh.remove(IndexSet.of(children))
            sent = {a.task for each in job.allocations.values() for a in each.attempts.values()}
            left = (task for task, final in children.items() if not (final or task in job.dropped))
            job.await_parents([t for t in left if t not in sent and t not in job.requeued.tries])
        for ident, today in stored.sent.items():
            node = self.nodes.ensure(ident)
            node.sent, node.day_ends = today
        for ident, earmark in stored.earmarks:
            if earmark.job in self.jobs:  # A repair may have lost the job.
                self.nodes.set_earmark(self.nodes.ensure(ident), earmark)
        self.batch.writes, self.batch.events = PendingWrites(), PendingEvents()

    @property
    def now(self) -> Now:
        return self.batch.now

    def part(self, kind: type[T]) -> T:
        """Return the cluster's one instance of a class, in which a rule or mode keeps its state."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        part: T = self._parts[kind]
        return part

    def allocations_of(self, holder: Job | Node) -> list[Allocation]:
        return list(holder.allocations.values())

    def add_job(self, job: Job) -> None:
        job.mode = self._mode_for(self, job)
        job.listed = job.mode.listed
        job.classify(self.config, self.lengths_matter)
        self.jobs.add(job, self.now.wall)

    def configure(self, text: str) -> None:
        if text != self.config_text:
            self.config_text, self.config = text, parse_config(text)
            self.batch.writes.config = text
            for job in self.jobs.values():
                self.reclassify(job)

    def let_lengths_matter(self) -> None:
        if not self.lengths_matter:
            self.lengths_matter = True
            for job in self.jobs.values():
                self.reclassify(job)

    def reclassify(self, job: Job) -> None:
        """Follow a change to a job's definition, its memory or the configuration."""
        held = job.allocations.values()
        self.lines.leave(job)
        for allocation in held:
            allocation.end_reuse()
        self.allocations.count_against_caps(job, held, -1)
        job.classify(self.config, self.lengths_matter)
        self.allocations.count_against_caps(job, held, 1)
        for node in job.nodes:
            self.nodes[node].load_changed()
        self.nodes.clear_earmarks_of(job.id)
        job.quota = 0  # What there is may have changed, so it is shared out again.

    def save(self) -> Effects:
        """Write what has changed. Do so before a query whose answer depends on it."""
        writes, self.batch.writes = self.batch.writes, PendingWrites()
        for job in writes.jobs.values():
            if job.definition.blocks:
                job.progress.fresh = job.fresh.all.to_runs()
        if writes != self.batch.writes:
            yield writes
