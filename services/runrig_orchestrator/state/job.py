"""A live job, and where each of its tasks stands.

A task is in exactly one place: fresh, awaiting its parents, requeued, in an allocation, in a
replica set, cancelled without a result, or final in the store. Each method that changes the job
records the change in the batch.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from runrig_orchestrator.state import notes
from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.batch import Appended, Batch, EndedParent
from runrig_orchestrator.state.lines import Line
from runrig_orchestrator.state.needs import needs_of
from runrig_orchestrator.state.notes import Wording
from runrig_orchestrator.state.progress import NEVER_FINISHED, Definition, Progress
from runrig_orchestrator.state.tasks.attempts import Attempt, Tries
from runrig_orchestrator.state.tasks.counterparts import Counterparts, Follower
from runrig_orchestrator.state.tasks.fresh import FreshTasks
from runrig_orchestrator.state.tasks.requeued import Requeued
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.state.transitions import JOB, JobStep, after
from runrig_shared.config import Config
from runrig_shared.config.pools import reserved_pool
from runrig_shared.events.orchestrator import Held, JobSummary
from runrig_shared.events.values import Item, Needs, Sources
from runrig_shared.events.views import TimelineType
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.spec import JobSpec
from runrig_shared.job.states import Outcome, State
from runrig_shared.limits import MAX_SECONDS, UNKNOWN_LENGTH
from runrig_shared.units import printable

if TYPE_CHECKING:
    from runrig_orchestrator.modes.base import Mode

MAX_NEAR = 8
BRIEF = 2.0  # Next to a task of more seconds than this, the pause between tasks does not matter.
BEGIN, SINGLETON = "begin", "singleton"  # These are barriers, as each `Condition` is.


# Very many jobs may wait, so they share whatever is empty until they need their own.
_EMPTY: frozenset[Any] = frozenset()
_NONE_REQUEUED = Requeued({}, None)


class Job:
    __slots__ = """_batch id definition progress spec user mode listed job_class _needs driver
        waits_for since revision total dropped fresh requeued failed_before task_seconds
        last_failure item_page counterparts followers awaiting children outputs_wanted gathered
        cache_key gathered_on allocations nodes busy staying line queued_at failing_on doubts
        disk_full excluded barriers counted quota""".split()  # noqa: SIM905

    mode: "Mode"
    listed: bool

    def __init__(
        self,
        batch: Batch,
        ident: int,
        definition: Definition,
        progress: Progress,
        dropped: IndexSet,
        requeued: dict[int, Tries],
    ) -> None:
        self._batch, self.id, self.definition, self.progress = batch, ident, definition, progress
        self.spec, self.user = definition.spec, definition.identity.user
        self.driver: Job | None = None  # The job that prints its items, while that is live.
        self.waits_for: frozenset[int] = _EMPTY
        self.barriers: frozenset[Hashable] = _EMPTY  # Whatever else it waits for.
        self.quota = 0  # How many allocations the cluster's counted resources allow it.
        self.since = progress.submitted  # When it last came to hold nothing.
        self.revision = 0  # Of whatever the feeder must hear of, besides its counts.
        # Its tasks.
        self.total = len(IndexSet.from_runs(self.spec.tasks.indices))
        self.dropped = dropped  # These were cancelled with no final attempt.
        self.fresh = FreshTasks(progress.unsent(definition).without(dropped), definition.blocks)
        self.requeued = Requeued(requeued, self.memory) if requeued else _NONE_REQUEUED
        carried = definition.carried_tasks().items()
        self.failed_before = sum(len(tasks) for how, tasks in carried if how not in NEVER_FINISHED)
        self.task_seconds = progress.size.seconds or None  # A moving mean.
        self.last_failure = ""
        self.item_page: tuple[int, tuple[Item, ...]] = (0, ())  # The last read, from its index.
        # What it takes from other jobs, and who waits for its own tasks.
        self.counterparts: dict[int, Counterparts] = {}  # By parent.
        self.followers: list[Follower] = []
        self.awaiting: dict[int, int] = {}  # How many parents each of these tasks still waits for.
        self.children: dict[int, list[tuple[Job, int]]] = {}  # Who waits for each of its own.
        self.outputs_wanted = False  # A later job takes them as inputs.
        self.gathered: Sources | None = None  # It is read once the parents have succeeded.
        self.cache_key = b""  # The part that its tasks share.
        self.gathered_on: tuple[str, ...] = ()  # The node that made most of those.
        # Its room, which `Allocations` keeps up to date.
        self.allocations: dict[int, Allocation] = {}
        self.nodes: dict[str, int] = {}  # How many allocations it has on each.
        self.busy: dict[int, None] = {}  # The allocations that have an attempt.
        self.staying: dict[str, Held] = {}  # What is not being evicted, by pool.
        self.line: Line | None = None  # It is in one while it could use more room.
        self.queued_at: tuple[Allocation, int] | None = None  # A position behind another job's.
        # Nodes that it keeps away from.
        self.failing_on: frozenset[str] = _EMPTY  # Its latest result on each is a failure.
        self.doubts: frozenset[str] = _EMPTY  # These get no more until another node answers.
        self.disk_full: frozenset[str] = _EMPTY  # These have no room for its files, for now.
        self.excluded: dict[str, float] = {}  # By its mode, and until when.

    def classify(self, config: Config, with_length: bool) -> None:
        """Work out its class and its needs, from its definition and the configuration."""
        self.job_class = config.classes[self.spec.policy.job_class]
        needs = needs_of(self.user, self.spec, self.memory, self.job_class, config)
        if with_length:  # Otherwise jobs that differ only in their limits are placed alike.
            needs = needs.model_copy(update={"seconds": self.longest, "limit": self.limit})
        uses = self.spec.resources.uses
        self.counted = uses and tuple(each for each in uses if each[0] in config.resources)
        self._needs = self.mode.classify(needs)
        self.revision += 1
        self.demand_changed()

    @property
    def needs(self) -> Needs:
        avoid = self.doubts if self.untried else self.doubts | self.requeued.all_avoid()
        avoid = avoid.union(self.disk_full, self.excluded)
        needs = self.mode.narrow(self._needs)
        return needs.model_copy(update={"avoid": tuple(sorted(avoid))}) if avoid else needs

    @property
    def limit(self) -> float:
        """The longest that a task can keep its node, or 0 if it has no limit."""
        time = self.spec.resources.time
        return time + self.mode.startup_limit if time else 0.0

    @property
    def longest(self) -> float:
        """How long a task is taken to need its node, when a booking is in the way."""
        role = self.spec.role
        if self.spec.is_booking or role.drives:  # The first cannot overlap, and the second is idle.
            return 0.0
        return self.limit or (MAX_SECONDS if role.reservation else UNKNOWN_LENGTH)

    @property
    def likeness(self) -> object:
        """All that a scheduler's choice of node and the feeder's predicted run time go by."""
        spec = self.spec
        return self.needs, spec.files.large_inputs, self.near, spec.policy.name, spec.resources.time

    @property
    def near(self) -> tuple[str, ...]:
        """The nodes that made the inputs of its ready tasks."""
        return tuple(sorted(self.fresh.nodes[:MAX_NEAR])) or self.gathered_on

    @property
    def untried(self) -> int:
        return self.fresh.ready

    @property
    def memory(self) -> int | None:
        return self.progress.memory or self.spec.resources.memory

    def may_use(self, pool: str) -> bool:
        needs = self._needs
        return pool in needs.pools or (pool == reserved_pool(self.user) and not needs.whole)

    def staying_in(self, pool: str) -> int:
        return self.staying[pool].tasks if pool in self.staying else 0

    @property
    def may_start(self) -> bool:
        return not (self.is_held_back or self.progress.stop) and self.mode.may_start()

    @property
    def is_held_back(self) -> bool:
        return bool(self.progress.hold or self.waits_for or self.barriers)

    @property
    def ready(self) -> int:
        """How many attempts could be sent."""
        return self.mode.ready(self.untried + self.requeued.due) if self.may_start else 0

    @property
    def held(self) -> int:
        return self.mode.held()

    @property
    def could_use(self) -> int:
        """How many allocations it has work for, including those that it has."""
        count = self.mode.wanted()
        return min(count, self.spec.tasks.max_running or count)

    @property
    def wanted(self) -> int:
        """How many of those it may ask for."""
        return min(self.could_use, max(self.quota, self.held)) if self.counted else self.could_use

    @property
    def under_way(self) -> int:
        return self.mode.under_way() if self.progress.ended is None else 0

    @property
    def backlog(self) -> int:
        return self.untried + len(self.requeued.tries)

    @property
    def unfinished(self) -> int:
        progress = self.progress
        return self.total - progress.succeeded - progress.failed - progress.cancelled

    @property
    def is_brief(self) -> bool:
        return self.task_seconds is not None and self.task_seconds <= BRIEF

    @property
    def state(self) -> State:
        progress = self.progress
        if progress.ended is None:
            return "held" if progress.hold else "running" if self.under_way else "waiting"
        if progress.end_state or progress.flaw:
            return progress.end_state or "failed"
        return "failed" if progress.failed else "cancelled" if progress.cancelled else "succeeded"

    def summary(self) -> JobSummary:
        name, pipeline = self.spec.policy.name, self.definition.pipeline
        return self.progress.summary(
            self.id, name, self.user, self.state, self.total, self.under_way, pipeline
        )

    def edit(self) -> Progress:
        """Return its progress for changing. It is stored and published as the batch leaves it."""
        self._batch.writes.jobs[self.id] = self
        self.demand_changed()
        return self.progress

    def demand_changed(self) -> None:
        self._batch.events.jobs[self.id] = self
        if self.fresh.blocked:
            self._batch.blocked[self.id] = self
        if self.driver:  # A driver starts only when its job may, and is held back by its backlog.
            self.driver.demand_changed()

    def note(self, kind: TimelineType, words: Wording, result: Result | None = None) -> None:
        if self.progress.notes < notes.MAX_NOTES:
            self.edit().notes += 1
            text, public = (printable(each[: notes.MAX_TEXT]) for each in words)
            note = notes.Note(self.id, self.progress.notes, self._batch.now.wall, kind, text)
            if result:
                note = note._replace(task=result.task, attempt=result.attempt, node=result.node)
            self._batch.writes.notes.append(note._replace(public_text=public))

    def _step(self, step: JobStep) -> bool:
        """Check a step against the table, and say whether it leads to another phase."""
        return after(JOB, self.progress.phase, step) is not self.progress.phase

    def hold(self, why: Wording) -> None:
        if self._step("hold"):
            self.edit().hold = why
            self.note("held", why.between("It is held: ", "."))

    def release(self, by: str) -> None:
        if self._step("release"):
            self.edit().hold, self.since = None, self._batch.now.wall
            self.note("released", Wording.of(f"{by} released it."))
            if self.progress.failed_early:  # Whoever releases it has seen those failures.
                self.progress.early_failures = None

    def stop(self, why: Wording, end_state: State) -> bool:
        """Return False if it was already being stopped, in which case the first reason stands."""
        if changed := self._step("stop"):
            progress = self.edit()
            progress.stop, progress.end_state, progress.hold = why, end_state, None
            self.note("stopped", why.between("It is being stopped: ", "."))
        return changed

    def end(self) -> None:
        self._step("end")
        progress = self.edit()
        progress.ended, progress.hold = self._batch.now.wall, None
        self._batch.events.ended.append(self.summary())

    def count_placement(self, at: float) -> None:
        progress = self.edit()
        progress.placed += 1
        if not progress.started:
            progress.started = at
            self._batch.events.started.append(self)

    def parent_ended(self, parent: int) -> None:
        self.waits_for -= {parent}
        self.since = self._batch.now.wall
        self.demand_changed()

    def clear(self, barrier: Hashable) -> None:
        self.barriers -= {barrier}
        self.since = self._batch.now.wall
        self.demand_changed()

    def redefine(self, spec: JobSpec) -> None:
        self.edit().time_changed |= spec.resources.time != self.spec.resources.time
        self.spec, self.definition = spec, replace(self.definition, spec=spec)
        self._batch.writes.redefined[self.id] = self

    def add_items(self, added: Appended, total: int) -> None:
        if not self.unfinished and not self.allocations:
            self.since = self._batch.now.wall
        tasks = IndexSet([range(self.total + 1, total + 1)])
        if children := tasks if added.call_keys else IndexSet.of(t for t, _, _ in added.parents):
            tasks = tasks.without(children)
            self.progress.last_child = max(children)
            self.await_parents(list(children))
        self.fresh.add(tasks)
        self.definition = self.definition.grown(total)
        self.spec, self.total = self.definition.spec, total
        self.edit().active = self._batch.now.wall
        self._batch.writes.items.append(added)

    def await_parents(self, tasks: Sequence[int]) -> None:
        if tasks:
            self.awaiting |= dict.fromkeys(tasks, 0)
            self._batch.unlinked.append((self, min(tasks), max(tasks)))

    def parent_succeeded(self, task: int) -> None:
        self.awaiting[task] -= 1
        if not self.awaiting[task] and self.spec.tasks.executor_key:
            self._batch.to_look_up.append((self, task))
        elif not self.awaiting[task]:
            self.stop_awaiting(task)

    def stop_awaiting(self, task: int) -> None:
        """The task is requeued, which is how one out of order is stored."""
        del self.awaiting[task]
        if not self.ready and not self.allocations:
            self.since = self._batch.now.wall
        self.requeue(task, Tries())

    def unblock(self, tasks: IndexSet, places: Iterable[tuple[int, str]]) -> None:
        if not self.ready and not self.allocations:
            self.since = self._batch.now.wall
        self.fresh.add(tasks, places)
        self.demand_changed()

    def take_fresh(self, count: int, node: str = "") -> list[int]:
        if tasks := self.fresh.take(count, node):
            self.edit().cursor = max(self.progress.cursor, max(tasks) + 1)
        return tasks

    def reuse(self, results: Mapping[int, Result]) -> None:
        """Give blocked tasks the successes of earlier jobs' tasks."""
        progress, tasks = self.edit(), list(results)
        self.fresh.remove(IndexSet.of(tasks))
        self._batch.writes.results += (each.copy_for(self.id, n) for n, each in results.items())
        progress.cursor = max(progress.cursor, max(tasks) + 1)
        progress.succeeded += len(tasks)
        progress.cached += len(tasks)
        self._tell_followers(tasks)

    def take_requeued(self, node: str = "") -> Attempt:
        """Begin the next attempt of a requeued task that may go to this node."""
        task, tries = self.requeued.take_for(node)
        self._batch.writes.requeued[self.id, task] = None
        return Attempt(task, tries._replace(attempts=tries.attempts + 1))

    def requeue(self, task: int, tries: Tries, failed_on: str | None = None) -> None:
        """With `failed_on`, the task is not due until its backoff is ended."""
        if self.requeued is _NONE_REQUEUED:
            self.requeued = Requeued({}, self.memory)
        self.requeued.add(task, tries, failed_on)
        self._batch.writes.requeued[self.id, task] = tries
        self.edit()

    def end_back_off(self, task: int, avoid: bool) -> None:
        self.requeued.end_back_off(task, avoid)
        self.demand_changed()

    def stop_avoiding(self, node: str) -> None:
        self.requeued.stop_avoiding(node)
        self.demand_changed()

    def cancel_waiting(self, spans: IndexSet) -> None:
        fresh, requeued = self.fresh.remove(spans), self.requeued.remove(spans)
        self._batch.writes.requeued.update(((self.id, task), None) for task in requeued)
        awaiting = spans.among(self.awaiting)
        for task in awaiting:
            del self.awaiting[task]
        self.drop(fresh.joined(IndexSet.of(requeued + awaiting)))

    def drop(self, tasks: IndexSet) -> None:
        """Count tasks as cancelled, with no result."""
        self.dropped = self.dropped.joined(tasks)
        self.edit().cancelled += len(tasks)
        self._batch.writes.dropped[self.id] = self
        self._tell_followers(failed=tasks)
        for task in tasks if self.children else ():
            self._tell_children(task, "cancelled")
        if self.spec.tasks.open:
            self._batch.events.advanced[self.id] = None

    def record(self, result: Result) -> None:
        """Store how an attempt ended. If the result is final, count its task."""
        progress, ok = self.edit(), result.outcome == "ok"
        if result.final:
            if ok:
                progress.succeeded, progress.early_failures = progress.succeeded + 1, None
            elif result.outcome == "cancelled":
                progress.cancelled += 1
            else:
                progress.failed += 1
            if self.spec.tasks.open:
                self._advance(1)
                result = result._replace(number=progress.finals)
            if ok:
                self._tell_followers([result.task])
            else:
                self._tell_followers(failed=IndexSet.of([result.task]))
            self._tell_children(result.task, result.outcome, result.detail)
        self._batch.writes.results.append(result)
        if result.cached_from:
            progress.cached += 1
            return
        progress.own_figures().add(result)
        if not result.attempt:  # It never ran.
            return
        self._batch.events.outcomes[result.outcome] += 1
        if not ok and progress.notes < notes.MAX_SETBACKS:
            self.note("attempt-ended", notes.ending(result, self.spec.tasks.sweep), result)

    def record_successes(
        self, results: Sequence[Result], durations: Sequence[float], memories: Sequence[int]
    ) -> None:
        """Do as `record` does, for many final successes that already have their numbers."""
        progress, count = self.edit(), len(durations)
        self._batch.writes.results += results
        self._batch.events.outcomes["ok"] += count
        progress.succeeded, progress.early_failures = progress.succeeded + count, None
        progress.own_figures().add_successes(durations, memories)
        if self.spec.tasks.open:
            self._advance(count)
        if self.followers:
            self._tell_followers([result.task for result in results])
        for result in results if self.children else ():
            self._tell_children(result.task, "ok")

    def _tell_children(self, task: int, outcome: Outcome, detail: str = "") -> None:
        if children := self.children.pop(task, None):
            self._batch.ended_parents.append(EndedParent(children, self.id, task, outcome, detail))

    def _tell_followers(
        self, succeeded: Sequence[int] = (), failed: IndexSet | None = None
    ) -> None:
        if self.followers:
            self.followers = [each for each in self.followers if each.wanted]
        for each in self.followers:
            each.hear(succeeded, failed)

    def _advance(self, finals: int) -> None:
        self.progress.finals += finals
        self.progress.active = self._batch.now.wall
        self._batch.events.advanced[self.id] = None

    def count_early_failure(self) -> None:
        if self.progress.early_failures is not None:
            self.edit().early_failures = self.progress.early_failures + 1

    def learn_pace(self, durations: Sequence[float]) -> None:
        usual = durations[0] if self.task_seconds is None else self.task_seconds
        for seconds in durations:
            usual = 0.8 * usual + 0.2 * seconds
        self.task_seconds = usual

    def set_doubts(self, nodes: Iterable[str]) -> None:
        self.doubts = frozenset(nodes)
        self.demand_changed()

    def set_disk_full(self, node: str, full: bool) -> None:
        self.disk_full = self.disk_full | {node} if full else self.disk_full - {node}
        self.demand_changed()

    def exclude(self, nodes: Iterable[str], seconds: float) -> None:
        self.excluded |= dict.fromkeys(nodes, self._batch.now.mono + seconds)
        self.demand_changed()

    def end_exclusions(self, due_by: float) -> None:
        for node in [node for node, until in self.excluded.items() if until <= due_by]:
            del self.excluded[node]
            self.demand_changed()
