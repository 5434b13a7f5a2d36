"""A runner whose tasks, workers and drivers only take time."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from runrig_agent.attempt_queue import AttemptQueue, Queued
from runrig_agent.ipc.entry import Entry
from runrig_cluster.simulation.environment.gateway import ALIKE
from runrig_shared import limits
from runrig_shared.events.orchestrator import Order
from runrig_shared.events.values import Sources
from runrig_shared.job.grant import Grant
from runrig_shared.job.spec import JobSpec
from runrig_shared.job.template import Item

TIME_TO_DIE = 0.3
INITIALISING = -1  # It stands for a task when a worker's start is asked about.
PRINTS = 4  # A driver's lines come in this many parts, cut anywhere.


class Behaviour(NamedTuple):
    """What an attempt will do if it is left alone."""

    seconds: float
    succeeds: bool = True
    output: int = 0
    printed: bytes = b""  # By a driver.


def outputs_of(user: str, spec: JobSpec, task: int, sources: Sources) -> str:
    """A simulated task's outputs depend on all that a real one's may."""
    seen = repr((user, spec.execution.command, task, sorted(sources)))
    return hashlib.sha256(seen.encode()).hexdigest() if spec.files.outputs else ""


@dataclass(eq=False)
class Run:
    """An attempt that really started."""

    node: str
    job: int
    task: int
    attempt: int
    position: int
    began: float
    grant: Grant
    item: Item = None
    gang: int = 0  # The allocation of its rank 0, or else its own.
    outcome: str | None = None


@dataclass
class NodeEnvironment:
    now: Callable[[], float]
    after: Callable[[float, Callable[[], None]], None]
    behaviour: Callable[[str, Grant, int, int], Behaviour]  # By node, grant, task and attempt.
    on_start: Callable[[Run], None] = lambda run: None
    barriers: dict[int, dict[int, Callable[[], None]]] = field(default_factory=dict)  # By gang.


class Runner:
    def __init__(
        self,
        ident: int,
        node: str,
        grant: Grant,
        environment: NodeEnvironment,
        journal: Callable[["Runner", list[Entry]], None],
    ) -> None:
        self.id, self.grant = ident, grant
        self.run: Run | None = None
        self.entries: list[Entry] = []  # From number `trimmed` on.
        self.trimmed = 0
        self.flushed: int | None = None  # How many entries would survive a loss of power.
        self.end: str | None = None
        self.orphaned = False  # It has no agent.
        self._node, self._environment, self._journal = node, environment, partial(journal, self)
        self._queue = AttemptQueue(grant.spec.resources.time)
        self._running: Queued | None = None
        self._sources: dict[int, Sources] = {}  # By position.
        self._behaviour = Behaviour(0)  # It is that of `run`.
        self._plans = 0  # A timer cannot be taken back, so only the latest counts.

    @property
    def has_processes(self) -> bool:
        return self.run is not None

    def obey(self, order: Order) -> None:
        if self.end:
            return
        run = self.run
        self._sources.update(zip(order.positions, order.sources, strict=False))
        changes = self._queue.obey(order, self._running if run else None)
        if changes.returned:
            self._journal([each.entry("returned") for each in changes.returned])
        if run and changes.new_time_limit:
            self._plan_end(run)
        if run and changes.stop_running:
            dying = min(TIME_TO_DIE, order.eviction.grace) if order.eviction else TIME_TO_DIE
            self._environment.after(dying, lambda: self._finish(run, "cancelled", 0))
        self.advance()

    def abandon(self) -> None:
        self._queue.abandon()
        stop = (self.run.position,) if self.run else ()
        self.obey(Order(allocation=self.id, stop=stop))

    def kill(self) -> None:
        if self.end is None:
            if self.run:
                self.run.outcome = "lost"
            self.run, self.end = None, "lost"
            self._journal([])

    def advance(self) -> None:
        if self.run or self.end:
            return
        if self._queue.waiting:
            self._start()
        elif self._queue.closed or self.orphaned:
            self.end = "closed"
            self._journal([])

    def _start(self) -> None:
        position, number, attempt, item = self._running = self._queue.pop()
        grant, environment = self.grant, self._environment
        job, task = grant.task_of(number)
        if grant.line:
            grant, item = grant.for_job(job, item), None
        gang = self.id - (grant.rank or 0)
        self.run = run = Run(
            self._node, job, task, attempt, position, environment.now(), grant, item, gang
        )
        environment.on_start(run)
        self._behaviour = environment.behaviour(self._node, grant, task, attempt)
        if grant.item_inputs:  # It is a validator.
            self._behaviour = self._behaviour._replace(succeeds=item == ALIKE)
        self._plan_end(run)

    def _plan_end(self, run: Run) -> None:
        seconds, succeeds, output, _ = self._behaviour
        outcome = "ok" if succeeds else "exit"
        if (limit := self._queue.time_limit) and seconds > limit:
            seconds, outcome = limit, "timeout"
        plan = self._plans = self._plans + 1

        def end() -> None:
            if self._plans == plan:
                self._finish(run, outcome, output)

        self._environment.after(max(0.0, seconds - (self._environment.now() - run.began)), end)

    def _finish(self, run: Run, outcome: str, output: int) -> None:
        if self.run is not run:
            return
        self.run, run.outcome = None, outcome
        spooled = output > limits.INLINE_OUTPUT
        grant = run.grant
        sources = (*grant.spec.files.gathered, *self._sources.get(run.position, ()))
        entry = Entry(
            run.job if grant.line else run.task,
            run.attempt,
            ("stdout",) * spooled,
            run.position,
            outcome,
            exit_code=1 if outcome == "exit" else None,
            detail="" if outcome == "ok" else f"it ended as {outcome}",
            duration=self._environment.now() - run.began,
            stdout_size=output,
            stdout=b"" if spooled else bytes(output),
            outputs=outputs_of(grant.identity.user, grant.spec, run.task, sources),
        )
        self._journal([entry])
        self.advance()


class WorkerRunner(Runner):
    """An item that is stopped takes the worker with it, and so does every other failure."""

    ready = False
    _starting = False
    _starts = 0

    @property
    def has_processes(self) -> bool:
        return self.end is None and (self.ready or self._starting)

    def _start(self) -> None:
        if self.ready:
            super()._start()
        elif not self._starting:
            self._starting, self._starts = True, self._starts + 1
            if self._starts > 1:
                self._journal([Entry(0, 0, (), 0, "initialising")])
            number = self.id * 1000 + self._starts
            behaviour = self._environment.behaviour(self._node, self.grant, INITIALISING, number)
            self._environment.after(behaviour.seconds, partial(self._initialised, behaviour))

    def _initialised(self, behaviour: Behaviour) -> None:
        if self.end:
            return
        self._starting, self.ready = False, behaviour.succeeds
        if self.ready:
            self._journal([Entry(0, 0, (), 0, "ready", duration=behaviour.seconds)])
        else:
            entries = [each.entry("returned") for each in self._queue.abandon()]
            if entries:
                entries[0] = entries[0]._replace(outcome="start-failed", detail="it failed")
            self._journal(entries)
        self.advance()

    def _finish(self, run: Run, outcome: str, output: int) -> None:
        if self.run is run and outcome != "ok" and (outcome != "exit" or run.task % 2):
            self.ready = False
        super()._finish(run, outcome, output)


class DriverRunner(Runner):
    """Its pipe holds nothing, so it ends only when all that it prints has been read."""

    _read = _read_to = _written = 0
    _exit: tuple[Run, str] | None = None

    def obey(self, order: Order) -> None:
        self._read_to = max(self._read_to, order.read_to)
        super().obey(order)
        self._pass_on()

    def _start(self) -> None:
        super()._start()
        for part in range(1, PRINTS):
            delay = self._behaviour.seconds * part / PRINTS
            self._environment.after(delay, partial(self._print, part))

    def _print(self, part: int) -> None:
        self._written = max(self._written, len(self._behaviour.printed) * part // PRINTS)
        self._pass_on()

    def _pass_on(self) -> None:
        while self.run and self._read < (most := min(self._written, self._read_to)):
            data = self._behaviour.printed[self._read : most][: limits.INLINE_OUTPUT]
            self._read += len(data)
            self._journal([Entry(0, 0, (), self.run.position, "items", stdout=data)])
        if self._exit and self._read == self._written:
            super()._finish(*self._exit, 0)

    def _finish(self, run: Run, outcome: str, output: int) -> None:
        if outcome == "ok":
            self._exit = (run, outcome)
            self._print(PRINTS)
        else:
            super()._finish(run, outcome, 0)
