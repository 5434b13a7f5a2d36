"""The two stored parts of a job: its definition, and its progress."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from runrig_orchestrator.state.notes import Wording
from runrig_orchestrator.state.tasks.figures import NO_FIGURES, Figures
from runrig_orchestrator.state.transitions import JobPhase
from runrig_shared.answers.jobs import Counts
from runrig_shared.events.base import Model
from runrig_shared.events.jobs import EncodedSpec
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.use import Use
from runrig_shared.job.grant import Identity
from runrig_shared.job.index_ranges import IndexSet, Runs
from runrig_shared.job.states import Outcome, State

EARLY_FAILURES = 100  # A job is held when this many of its tasks have failed, and none succeeded.
NEVER_FINISHED: tuple[Outcome, ...] = ("cancelled", "dependency-failed")
_SKIPPED = Wording.of("tasks that it depends on did not succeed")


class Stage(Model):
    """A job's place in a pipeline. A pipeline has no record apart from these."""

    name: str
    pipeline: int  # The id of its first stage's first job.
    pipeline_name: str
    stages: int


@dataclass(frozen=True, slots=True)
class Definition:
    """The part of a job that only `runrig update` changes."""

    identity: Identity
    spec: EncodedSpec
    todo: Runs | None = None  # In a retry, the tasks to run. The others stand as they were.
    earlier: tuple[int, ...] = ()  # The jobs that it retries, latest first.
    carried: dict[Outcome, Runs] = field(default_factory=dict)  # Failures that it leaves alone.
    stage: Stage | None = None

    @property
    def pipeline(self) -> int | None:
        return self.stage.pipeline if self.stage else None

    @property
    def blocks(self) -> bool:
        """Whether its tasks begin as blocked, and so may be sent out of order."""
        files = self.spec.files
        return bool(self.spec.policy.after_each or files.input_from or files.cache)

    def to_run(self) -> IndexSet:
        return IndexSet.from_runs(self.spec.tasks.indices if self.todo is None else self.todo)

    def carried_tasks(self) -> dict[Outcome, IndexSet]:
        return {outcome: IndexSet.from_runs(runs) for outcome, runs in self.carried.items()}

    def grown(self, total: int) -> "Definition":
        """Give an open job this many items. The stored definition is not rewritten as they come."""
        had = self.spec.tasks.indices[0][1] if self.spec.tasks.indices else 0
        if not self.spec.tasks.open or total <= had:
            return self
        todo = self.todo
        if todo is not None:
            todo = self.to_run().joined(IndexSet([range(had + 1, total + 1)])).to_runs()
        spec = self.spec.replace(indices=((1, total, 1),))
        return replace(self, spec=spec, todo=todo)


class TaskSize(NamedTuple):
    """How big a replicated job's tasks are. All fields are 0 until a result is accepted."""

    seconds: float = 0.0  # A moving mean.
    flops: float = 0.0  # A moving mean, by the benchmark of whatever ran each task.
    least_flops: float = 0.0  # Rounded down to a power of 2, so that it seldom changes.

    def with_task(self, seconds: float, speed: float) -> "TaskSize":
        flops = max(1.0, seconds * speed)
        least = 2.0 ** math.floor(math.log2(flops))
        if not self.flops:
            return TaskSize(seconds, flops, least)
        seconds, flops = 0.95 * self.seconds + 0.05 * seconds, 0.95 * self.flops + 0.05 * flops
        return TaskSize(seconds, flops, min(self.least_flops, least))


_NO_SIZE = TaskSize()


@dataclass(slots=True)
class Progress:
    """The part of a job that changes as it runs. `storage.rows` lists what is stored of it."""

    submitted: float
    sweep: bool = False  # It is here so that listings need not read the definition.
    started: float | None = None
    ended: float | None = None
    cursor: int = 0  # No task from this index on has been sent, unless it has parents or a key.
    fresh: Runs | None = None  # The tasks that are yet to be sent, if they go out of order.
    succeeded: int = 0
    cached: int = 0  # Of those that succeeded.
    failed: int = 0
    cancelled: int = 0
    placed: int = 0  # How many allocations it has ever had.
    hold: Wording | None = None  # Why it is held.
    stop: Wording | None = None  # Why it is being stopped.
    flaw: Wording | None = None  # Why it fails, whatever becomes of its tasks.
    end_state: State | None = None  # The state that stopping it leads to.
    dropped_as: Outcome = "cancelled"  # The outcome of tasks that it never finished.
    time_changed: bool = False  # Its nodes' grants may have an old time limit.
    early_failures: int | None = 0  # Tasks that have failed, or None once any has succeeded.
    memory: int | None = None  # What --memory-growth has raised its tasks' memory to.
    notes: int = 0
    signals: tuple[tuple[str, int], ...] = ()  # The latest requests, and the tasks each reached.
    figures: Figures = NO_FIGURES
    use: Use | None = None
    # For open jobs.
    open: bool = False  # It may yet get more items.
    active: float = 0.0  # When it last got an item or a result.
    finals: int = 0  # Its final results, which are numbered for readers.
    widest: int = 0  # The length of its longest item.
    last_child: int = 0  # The latest task that has parents or a key.
    superseded: bool = False  # It was stopped for a later run with its Executor's key.
    driver_job: int | None = None
    driven: bool = False  # Its driver has given all its items.
    checksum: int = 0  # Of the items that its driver has given.
    # For workers.
    init_seconds: float | None = None  # A moving mean, or None until a worker has been ready.
    init_failures: int = 0  # In a row.
    # For replicas.
    size: TaskSize = _NO_SIZE
    validator_job: int | None = None
    crashes: int = 0  # Of its validator, in a row.

    @property
    def phase(self) -> JobPhase:
        if self.ended is not None:
            return JobPhase.ENDED
        return JobPhase.STOPPING if self.stop else JobPhase.HELD if self.hold else JobPhase.ACTIVE

    @property
    def reason(self) -> Wording:
        skipped = _SKIPPED if self.dropped_as == "dependency-failed" else Wording("", "")
        return self.stop or self.hold or self.flaw or skipped

    def own_figures(self) -> Figures:
        """Return its figures for changing. Jobs that have no results share theirs."""
        if self.figures is NO_FIGURES:
            self.figures = Figures()
        return self.figures

    def unsent(self, definition: Definition) -> IndexSet:
        """List the tasks that have never been sent. Some of them may have been cancelled."""
        if self.fresh is None:
            tasks = definition.to_run()
            return tasks.since(self.cursor) if self.cursor else tasks
        return IndexSet.from_runs(self.fresh)

    @property
    def failed_early(self) -> bool:
        return (self.early_failures or 0) >= EARLY_FAILURES

    def summary(
        self,
        ident: int,
        name: str,
        user: str,
        state: State,
        total: int,
        running: int,
        pipeline: int | None,
    ) -> JobSummary:
        return JobSummary(
            id=ident,
            name=name,
            user=user,
            state=state,
            sweep=self.sweep,
            reason=self.reason.text,
            public_reason=self.reason.public_text,
            held_for_failures=bool(self.hold) and self.failed_early,
            tasks=Counts(
                total=total,
                waiting=total - running - self.succeeded - self.failed - self.cancelled,
                running=running,
                succeeded=self.succeeded,
                failed=self.failed,
                cancelled=self.cancelled,
            ),
            submitted=self.submitted,
            started=self.started,
            ended=self.ended,
            open=self.open,
            pipeline=pipeline,
            cached=self.cached,
        )
