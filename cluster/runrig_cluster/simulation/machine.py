"""A machine under a real agent core: runners, journals and tasks that only take time."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runrig_agent import messages
from runrig_agent.core import AgentCore
from runrig_agent.entry import Entry
from runrig_agent.messages import Journalled, Recovered
from runrig_shared import limits, ways
from runrig_shared.core import Action, Local, Query
from runrig_shared.engine import Service
from runrig_shared.events.agent import Machine
from runrig_shared.events.hardware import Gpu
from runrig_shared.events.orchestrator import Grant, Order
from runrig_shared.room import Room, total
from runrig_shared.store import Store

TIME_TO_DIE = 0.3


class Conduct(NamedTuple):
    """What an attempt will do if it is left alone."""

    seconds: float
    succeeds: bool = True
    output: int = 0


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
    outcome: str | None = None


@dataclass(eq=False)
class _Runner:
    id: int
    grant: Grant
    time_limit: float | None
    queue: deque[tuple[int, int, int]] = field(default_factory=deque)
    next_position: int = 0
    closed: bool = False
    run: Run | None = None
    conduct: Conduct = field(default=Conduct(0))  # of `run`
    plans: int = 0  # a timer cannot be taken back, so only the latest counts
    entries: list[Entry] = field(default_factory=list)  # from number `trimmed` on
    trimmed: int = 0
    flushed: int | None = None  # how many entries would survive a loss of power
    end: str | None = None


@dataclass
class Surroundings:
    now: Callable[[], float]
    after: Callable[[float, Callable[[], None]], None]
    conduct: Callable[[str, Grant, int, int], Conduct]  # given the node, the task and the attempt
    on_start: Callable[["SimulatedMachine", Run], None] = lambda machine, run: None


class SimulatedMachine(Store):
    def __init__(
        self, node: str, capacity: Room, around: Surroundings, gpus: tuple[Gpu, ...] = ()
    ) -> None:
        self.node, self.gpus, self._around = node, gpus, around
        self.capacity = ways.capacity(capacity.millicpus, capacity.memory, gpus)
        self.post: Callable[[Local], None] | None = None  # None while there is no agent
        self.runners: dict[int, _Runner] = {}
        self._highest = self._highest_on_disk = 0

    def agent(self) -> Service:
        machine = Machine(
            millicpus=self.capacity.millicpus,
            memory=self.capacity.memory,
            memory_given=True,
            gpus=self.gpus,
        )
        return Service(
            name="agent",
            sender=f"agent-{self.node}",
            build=lambda now: AgentCore(self.node, machine, self._recover(), now),
            store=self,
            follows=("orchestrator",),
            node=self.node,
            announced=False,
        )

    @property
    def in_use(self) -> Room:
        return total(runner.grant.room for runner in self.runners.values() if runner.run)

    def read(self, query: Query[Any]) -> Any:
        return bytes(query.size) if isinstance(query, messages.ReadSpool) else False

    def perform(self, action: Action) -> None:
        match action:
            case messages.Start(ident, grant):
                self.runners[ident], self._highest = _Runner(ident, grant, grant.time_limit), ident
                if grant.at_most_once:
                    self._highest_on_disk = ident
            case messages.Tell(order):
                self._obey(self.runners[order.allocation], order)
            case messages.Abandon(ident):
                runner = self.runners[ident]
                runner.queue.clear()
                self._obey(
                    runner,
                    Order(
                        allocation=ident,
                        close=True,
                        stop=(runner.run.position,) if runner.run else (),
                    ),
                )
            case messages.Trim(ident, confirmed) if ident in self.runners:
                runner = self.runners[ident]
                del runner.entries[: confirmed - runner.trimmed]
                runner.trimmed = confirmed
            case messages.Flush(ident) if ident in self.runners:
                runner = self.runners[ident]
                runner.flushed = runner.trimmed + len(runner.entries)
            case messages.Discard(ident):
                self.runners.pop(ident, None)

    def lose_agent(self) -> None:
        self.post = None
        for runner in self.runners.values():
            self._advance(runner)

    def kill_runner(self, runner: _Runner) -> None:
        if runner.end is None:
            if runner.run:
                runner.run.outcome = "lost"
            runner.run, runner.end = None, "lost"
            self._journal(runner, [])

    def lose_power(self) -> None:
        """Call it with no agent. Whatever was not flushed is gone."""
        self._highest = self._highest_on_disk
        for runner in list(self.runners.values()):
            runner.end = None
            self.kill_runner(runner)
            if runner.flushed is None:
                del self.runners[runner.id]
            else:
                del runner.entries[max(0, runner.flushed - runner.trimmed) :]

    def _recover(self) -> Recovered:
        found = [
            (r.grant, Journalled(r.id, r.trimmed, list(r.entries), r.end))
            for r in self.runners.values()
        ]
        return Recovered(max([self._highest, *self.runners]), found)

    def _obey(self, runner: _Runner, order: Order) -> None:
        if runner.end:
            return
        for queued in zip(order.positions, order.tasks, order.attempts, strict=True):
            if queued[0] >= runner.next_position:
                runner.next_position = queued[0] + 1
                runner.queue.append(queued)
        if back := [each for each in runner.queue if each[0] in (*order.recall, *order.stop)]:
            runner.queue = deque(each for each in runner.queue if each not in back)
            self._journal(
                runner, [Entry(task, n, (), position, "returned") for position, task, n in back]
            )
        if order.time_limit not in (None, runner.time_limit):
            runner.time_limit = order.time_limit
            if runner.run:
                self._plan_end(runner, runner.run)
        if (run := runner.run) and run.position in order.stop:
            dying = min(TIME_TO_DIE, order.eviction.grace) if order.eviction else TIME_TO_DIE
            self._around.after(dying, lambda: self._finish(runner, run, "cancelled", 0))
        runner.closed |= order.close
        self._advance(runner)

    def _advance(self, runner: _Runner) -> None:
        if runner.run or runner.end:
            return
        if runner.queue:
            position, task, attempt = runner.queue.popleft()
            grant, around = runner.grant, self._around
            runner.run = run = Run(
                self.node, grant.job, task, attempt, position, around.now(), grant
            )
            around.on_start(self, run)
            runner.conduct = around.conduct(self.node, grant, task, attempt)
            self._plan_end(runner, run)
        elif runner.closed or self.post is None:
            runner.end = "closed"
            self._journal(runner, [])

    def _plan_end(self, runner: _Runner, run: Run) -> None:
        seconds, succeeds, output = runner.conduct
        outcome = "ok" if succeeds else "exit"
        if runner.time_limit and seconds > runner.time_limit:
            seconds, outcome = runner.time_limit, "timeout"
        plan = runner.plans = runner.plans + 1

        def end() -> None:
            if runner.plans == plan:
                self._finish(runner, run, outcome, output)

        self._around.after(max(0.0, seconds - (self._around.now() - run.began)), end)

    def _finish(self, runner: _Runner, run: Run, outcome: str, output: int) -> None:
        if runner.run is not run:
            return
        runner.run, run.outcome = None, outcome
        spooled = output > limits.INLINE_OUTPUT
        entry = Entry(
            run.task,
            run.attempt,
            ("stdout",) * spooled,
            run.position,
            outcome,
            detail="" if outcome == "ok" else f"it ended as {outcome}",
            duration=self._around.now() - run.began,
            stdout_size=output,
            stdout=b"" if spooled else bytes(output),
        )
        self._journal(runner, [entry])
        self._advance(runner)

    def _journal(self, runner: _Runner, entries: list[Entry]) -> None:
        first = runner.trimmed + len(runner.entries)
        runner.entries += entries
        if self.post:
            self.post(Journalled(runner.id, first, entries, runner.end))
