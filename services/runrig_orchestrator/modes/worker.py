"""The worker mode, in which a command starts once in each allocation and answers its items.

An idle worker is kept, because another would be slow to start. It soon counts as resting: it is no
longer part of its job's demand, and its room is coming free to any job that earmarks it.
"""

import math

from runrig_orchestrator.allocations import dispatch
from runrig_orchestrator.jobs import lifecycle
from runrig_orchestrator.modes import worker_growth
from runrig_orchestrator.modes.base import Mode
from runrig_orchestrator.results import retry_backoff
from runrig_orchestrator.state import Allocation, ClusterState, EndedAttempt, Job, Result, Wording
from runrig_shared.events.agent import Results
from runrig_shared.events.orchestrator import Holding

REST_AFTER = 0.25
INIT_FAILURES = 3  # In a row, with no worker left, in a job whose workers could once start.
MAX_TENURE = 60.0  # Beyond its start, a worker is kept three times as long, and at most this long.


class WorkerMode(Mode):
    takes_signals = False
    ahead_seconds = 0.1  # A call cannot be cancelled once it has gone.
    max_depth = 2048
    choose_again_after = math.inf

    def __init__(self, state: ClusterState, job: Job) -> None:
        super().__init__(state, job)
        self.startup_limit = job.spec.tasks.init_time
        self.initialising: set[int] = set()  # These three hold the ids of allocations.
        self.idle: dict[int, float] = {}  # With when each became idle.
        self.at_rest: set[int] = set()
        self._predicts = True  # Whether growth goes by a prediction of the work left.
        self._held_back_since: float | None = None  # By that prediction.

    @property
    def crew(self) -> worker_growth.Crew:
        job, held = self.job, len(self.job.allocations)
        pace = job.task_seconds if self._predicts else None
        starting = len(self.initialising)
        return worker_growth.Crew(held, starting, held + job.ready, job.progress.init_seconds, pace)

    def wanted(self) -> int:
        return worker_growth.wanted(self.job.job_class, self.crew)

    def resting(self) -> int:
        return len(self.at_rest)

    def attach(self, allocation: Allocation) -> None:
        self.state.jobs.ticking[self.job.id] = self.job
        self._set_initialising(allocation, allocation.tenancy.mode_data.get("initialising", True))

    def detach(self, allocation: Allocation, lost: str | None) -> None:
        self.initialising.discard(allocation.id)
        self.end_idleness(allocation)

    def feed(self, allocation: Allocation) -> None:
        if dispatch.top_up(self.state, self.job, allocation) and not allocation.attempts:
            if self._has_work_to_come() and self.job.job_class.linger:
                self.idle.setdefault(allocation.id, self.state.now.mono)
            else:
                self.wind_down(allocation)

    def is_starting(self, allocation: Allocation) -> bool:
        return allocation.id in self.initialising

    def startup_tenure(self, allocation: Allocation) -> float:
        start = self.job.progress.init_seconds or 0.0
        return 0.0 if allocation.id in self.at_rest else start + min(3 * start, MAX_TENURE)

    def end_idleness(self, allocation: Allocation) -> None:
        self.idle.pop(allocation.id, None)
        if allocation.id in self.at_rest:
            self._set_resting(allocation, False)

    def give_way(self, to: Job) -> None:
        """Resting workers count against caps, and the feeder does not see them."""
        if to.job_class.name == self.job.job_class.name or to.user == self.job.user:
            for ident in sorted(self.at_rest):
                self.wind_down(self.job.allocations[ident])

    def adjust_holding(self, allocation: Allocation, holding: Holding) -> Holding:
        if self.is_starting(allocation):
            seconds = holding.seconds and holding.seconds + (self.job.progress.init_seconds or 0)
            limit = holding.limit and holding.limit + self.startup_limit
            holding = holding._replace(seconds=seconds, limit=limit, brief=False, initialising=True)
        return holding._replace(leaving=True) if allocation.id in self.at_rest else holding

    def take_notice(self, allocation: Allocation, report: Results, row: int) -> None:
        if ready := report.outcomes[row] == "ready":
            progress, seconds = self.job.edit(), report.durations[row]
            usual = seconds if progress.init_seconds is None else progress.init_seconds
            progress.init_seconds, progress.init_failures = 0.8 * usual + 0.2 * seconds, 0
        self._set_initialising(allocation, not ready)
        self.state.allocations.restart_clock(allocation)

    def decide(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        if result.outcome != "start-failed":
            super().decide(allocation, attempt, result)
        elif attempt.cancelled:
            super().decide(allocation, attempt, result._replace(outcome="cancelled"))
        else:
            self._fail_to_initialise(allocation, attempt, result)

    def _fail_to_initialise(
        self, allocation: Allocation, attempt: EndedAttempt, result: Result
    ) -> None:
        """If other workers could start, it may be the node's fault, and the item goes elsewhere."""
        job, progress = self.job, self.job.edit()
        job.last_failure = result.detail or result.outcome
        progress.init_failures += 1
        job.exclude([allocation.node], retry_backoff.delay(progress.init_failures))
        self.wind_down(allocation)
        working = job.allocations.keys() - self.initialising - {allocation.id}
        if progress.init_seconds is not None and (
            working or progress.init_failures < INIT_FAILURES
        ):
            job.requeue(attempt.task, attempt.tries)
            result = result._replace(final=False)
        else:
            cause = f"its worker could not initialise on {allocation.node_name}"
            lifecycle.stop(self.state, job, Wording.of(cause, f": {result.detail}"), "failed")
        job.record(result)

    def before_feeding(self) -> None:
        """Feed idle workers first, so that an item never waits while one is idle."""
        for ident in sorted(self.idle, key=lambda ident: (ident in self.initialising, ident)):
            if not self.job.ready and self._has_work_to_come():
                break
            self.feed(self.job.allocations[ident])

    def after_feeding(self) -> None:
        """Ask back the items that wait on workers still initialising, for workers that are idle."""
        if spare := len(self.idle.keys() - self.initialising):
            newest = (self.job.allocations[n] for n in sorted(self.initialising, reverse=True))
            for allocation in [each for each in newest if each.attempts][:spare]:
                self.state.allocations.recall(allocation, first_too=True)

    def tick(self) -> None:
        job, mono = self.job, self.state.now.mono
        job.end_exclusions(mono)
        for ident, since in list(self.idle.items()):
            allocation = job.allocations[ident]
            if mono - since >= job.job_class.linger:
                self.wind_down(allocation)
            elif mono - since >= REST_AFTER and ident not in self.at_rest:
                self._set_resting(allocation, True)
            elif self.state.nodes[allocation.node].earmarks:
                self.state.allocations.to_feed[ident] = None
        self._check_prediction()
        if not self.needs_ticks():
            del self.state.jobs.ticking[job.id]

    def needs_ticks(self) -> bool:
        return bool(self.job.allocations or self.job.excluded)

    def _set_initialising(self, allocation: Allocation, initialising: bool) -> None:
        (self.initialising.add if initialising else self.initialising.discard)(allocation.id)
        allocation.tenancy.mode_data["initialising"] = initialising

    def _set_resting(self, allocation: Allocation, resting: bool) -> None:
        (self.at_rest.add if resting else self.at_rest.remove)(allocation.id)
        self.job.demand_changed()
        self.state.nodes[allocation.node].load_changed()

    def _has_work_to_come(self) -> bool:
        """Whether an idle worker may yet get an item: a new one, or one that has not started."""
        job = self.job
        unstarted = job.unfinished - len(job.busy) + len(self.initialising - self.idle.keys())
        return job.progress.open or min(job.unfinished, unstarted) > 0

    def _check_prediction(self) -> None:
        """Items may turn slow, or keep coming. A prediction that has not come true is set aside."""
        crew, job_class, mono = self.crew, self.job.job_class, self.state.now.mono
        if not self.job.ready:
            self._held_back_since, self._predicts = None, True
        elif self._predicts and worker_growth.outlasting(job_class, crew) > crew.held:
            self._held_back_since = None
        elif self._predicts:
            self._held_back_since = since = self._held_back_since or mono
            predicted = (crew.init_seconds or 0) + job_class.prediction_margin
            if mono - since > predicted + (crew.item_seconds or 0):
                self._predicts = False
                self.job.demand_changed()


class FunctionMode(WorkerMode):
    """The workers of an `Executor`, whose items are calls."""

    holds_on_failures = False  # The caller hears of each failure, and would only be kept waiting.

    def decide(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        if result.outcome != "exit" or result.exit_code is not None or attempt.cancelled:
            super().decide(allocation, attempt, result)
            return
        # The function raised, as it would on any attempt and any node.
        self.job.learn_pace([result.duration or 0.0])
        self.job.last_failure, self.job.edit().early_failures = result.detail or "exit", None
        self.job.record(result)
