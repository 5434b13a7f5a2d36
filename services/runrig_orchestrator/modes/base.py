"""The plain mode, in which each task is one run of a command. The other modes override parts of it.

The generic code calls these methods through `Job.mode`, and imports no mode.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from runrig_orchestrator.allocations import dispatch, reuse
from runrig_orchestrator.results import outcomes
from runrig_orchestrator.state import Allocation, ClusterState, EndedAttempt, Job, Node, Result
from runrig_orchestrator.state.changes import Stored
from runrig_shared.events.agent import Results
from runrig_shared.events.orchestrator import Holding, Refusal
from runrig_shared.events.scheduler import Proposal
from runrig_shared.events.values import Needs
from runrig_shared.job.index_ranges import IndexSet


class Mode:
    """One job's strategy, which also holds whatever state only that mode needs."""

    listed = True  # False for a job that the orchestrator makes to serve another.
    takes_signals = True  # Users may signal and requeue its running tasks.
    takes_columns = True  # Successes may take the fast path, which does not call `conclude`.
    holds_on_failures = True  # The job is held if all its first tasks fail.
    blames_nodes = True  # Its failures count towards the quarantine of a node.
    predicts_run_time = True  # Its run time says how long its user's next jobs will take.
    ahead_seconds = 0.3  # Work to keep queued on a node, to hide the way there and back.
    max_depth = 512  # The most attempts in one allocation.
    choose_again_after = 60.0  # By then, a faster device may have come free for an app.
    startup_limit = 0.0  # How long an allocation may take before its first task starts.

    def __init__(self, state: ClusterState, job: Job) -> None:
        self.state, self.job = state, job

    # The job's life.

    def admitted(self) -> None:
        """The job is new."""

    def restore(self, stored: Stored) -> None:
        """The job has been loaded, and its allocations come next."""

    def resume(self) -> None:
        """Everything has been loaded. Mend what a repair of the database may have lost."""

    def cancel(self, spans: IndexSet) -> None:
        """Cancel the tasks that neither wait in the job nor end with their attempts."""

    def ended(self) -> Iterable[Job]:
        """The job has ended. Return the other jobs that may end because of that."""
        return ()

    def retire(self) -> bool:
        """The job has ended and holds no room. Let go of it, or return False to keep it for now."""
        return True

    # Its demand.

    def classify(self, needs: Needs) -> Needs:
        """Adjust the job's needs. The answer is kept until the job is classified again."""
        return needs

    def narrow(self, needs: Needs) -> Needs:
        """Adjust the job's needs to the tasks that wait at this moment."""
        return needs

    def may_start(self) -> bool:
        return True

    def ready(self, tasks: int) -> int:
        """Count the attempts that could be sent, given so many waiting tasks."""
        return tasks

    def held(self) -> int:
        return len(self.job.allocations)

    def wanted(self) -> int:
        return self.held() + self.job.ready

    def resting(self) -> int:
        """Count the allocations that it holds and would give up, which are not in its demand."""
        return 0

    def under_way(self) -> int:
        """Count the running tasks, as users do."""
        return len(self.job.busy)

    # Its allocations.

    def refusal(self, node: Node, proposal: Proposal) -> Refusal | None:
        return None

    def refill(self, node: Node, proposal: Proposal) -> Refusal | None:
        return "no-room"

    def attach(self, allocation: Allocation) -> None:
        """An allocation begins to serve the job, or is loaded. Its `mode_data` is stored."""

    def detach(self, allocation: Allocation, lost: str | None) -> None:
        """An allocation has been released. `lost` says why, if its node did not close it."""

    def start(self, allocation: Allocation, proposal: Proposal) -> None:
        self.fill(allocation, 1)

    def fill(self, allocation: Allocation, depth: int) -> None:
        """Send attempts until the allocation holds `depth`, or none is left."""
        self.state.allocations.send(allocation, dispatch.next_attempts(self.job, allocation, depth))

    def feed(self, allocation: Allocation) -> None:
        """After results or news of its node, send the allocation more or close it."""
        if allocation.serves_line:
            reuse.feed(self.state, allocation)
        elif dispatch.top_up(self.state, self.job, allocation):
            held = len(allocation.attempts)
            if not held or (held == 1 and not self.job.ready):
                self.state.allocations.close(allocation)  # Its end then comes with its last result.

    def wind_down(self, allocation: Allocation) -> None:
        """Let the running task finish, and start no other."""
        self.state.allocations.recall(allocation, first_too=self.is_starting(allocation))
        if not allocation.closed:
            self.state.allocations.close(allocation)

    def evict(self, allocation: Allocation, for_job: int | None) -> None:
        self.wind_down(allocation)
        self.state.allocations.evict(allocation, for_job)

    def is_starting(self, allocation: Allocation) -> bool:
        """Whether its first attempt has yet to start."""
        return False

    def startup_tenure(self, allocation: Allocation) -> float:
        """How much longer than others it is kept above its target, because it was slow to start."""
        return 0.0

    def end_idleness(self, allocation: Allocation) -> None:
        """An allocation has been sent work or closed."""

    def give_way(self, to: Job) -> None:
        """Another job is at a cap. Only a job in `Jobs.ticking` is asked."""

    def adjust_holding(self, allocation: Allocation, holding: Holding) -> Holding:
        """Adjust what schedulers are told of an allocation."""
        return holding

    def order_fields(self, allocation: Allocation) -> dict[str, Any]:
        """Give the mode's own fields for the allocation's `Order`."""
        return {}

    # Its results.

    def take_notice(self, allocation: Allocation, report: Results, row: int) -> None:
        """Act on a row of a report that is not a result."""

    def conclude(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        self.decide(allocation, attempt, outcomes.account(self.state, self.job, allocation, result))

    def decide(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        """Decide what a result means for its task, and record it."""
        outcomes.decide(self.state, self.job, allocation, attempt, result)

    def take_back(self, allocation: Allocation, attempts: Sequence[EndedAttempt]) -> None:
        """These attempts never started."""
        outcomes.take_back(self.job, attempts)

    # After each batch that has changed the job, and four times a second while it is ticking.

    def before_feeding(self) -> None: ...

    def after_feeding(self) -> None: ...

    def tick(self) -> None: ...
