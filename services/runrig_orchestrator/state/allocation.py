"""An allocation: room on a node, the job that it serves, and the attempts flowing through it."""

from dataclasses import dataclass, field
from typing import Any

from runrig_orchestrator.state.lines import Line
from runrig_orchestrator.state.tasks.attempts import SentAttempts
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.state.transitions import AllocationState, AttemptState
from runrig_shared import routing_keys
from runrig_shared.events.apps import VersionChoice
from runrig_shared.job.causes import CAUSE_OF_STEP, Cause
from runrig_shared.scheduling.resources import Resources

_EVICTED = (AllocationState.EVICTING, AllocationState.EVICTED)
_NOT_CLOSED = (AllocationState.OPEN, AllocationState.EVICTING)


@dataclass
class Loan:
    """The terms on which an allocation was let into room that is earmarked for other jobs."""

    jobs: tuple[int, ...] = ()
    revocable: bool = False  # Those jobs may evict it.
    until: float = 0.0  # It may start tasks that will end by then.


@dataclass
class Tenancy:
    """All that an allocation has because of the job that it now serves."""

    job: int
    counts_as: Resources | None  # Towards shares and caps. A gang counts once, in its first rank.
    rank: int | None = None  # In a gang.
    memory_limit: int | None = None
    seconds: float | None = None  # How long a task was predicted to take.
    choice: VersionChoice | None = None
    outdated: bool = False  # Another version of the app may now be better.
    waits: bool = False  # It stays while it has no attempt, until it is closed.
    counted_in: str | None = None  # The pool in which the job counts it as staying.
    mode_data: dict[str, Any] = field(default_factory=dict)  # What its mode stores with it.


@dataclass
class Reuse:
    """What lets an allocation take more jobs of a line. It is not stored, so a restart ends it."""

    line: Line
    env: dict[str, str]  # The one in its grant.
    succeeded: int = 0
    pace: float = 0.0  # A moving mean of their seconds.


@dataclass(eq=False)
class Allocation:
    """Only `Allocations` changes one, so that each change is stored and sent to its node."""

    id: int
    node: str
    node_name: str
    room: Resources
    tenancy: Tenancy
    queue: SentAttempts = field(default_factory=SentAttempts)
    loan: Loan = field(default_factory=Loan)
    state: AllocationState = AllocationState.OPEN
    evicted_for: int | None = None  # The job that needs its room, 0 for a cap, or None for neither.
    opened_at: float = 0.0
    size: float = 0.0  # Its dominant share of the node, in CPUs.
    reserves: bool = False  # Its room is for its user's other jobs.
    serves_line: bool = False  # Other jobs' attempts may be queued in it.
    reuse: Reuse | None = None

    def __post_init__(self) -> None:
        self.attempts = self.queue.attempts
        self.untrusted = routing_keys.is_untrusted(self.node)

    def learn(self, result: Result) -> None:
        """A failure ends its reuse, as a broken node fails fast and would take the whole line."""
        if (reuse := self.reuse) and result.outcome == "ok" and result.duration is not None:
            usual = reuse.pace if reuse.succeeded else result.duration
            reuse.pace, reuse.succeeded = 0.8 * usual + 0.2 * result.duration, reuse.succeeded + 1
        else:
            self.end_reuse()

    def end_reuse(self) -> None:
        if self.reuse:
            self.reuse.line.allocations -= 1
            self.reuse = None

    def job_at(self, position: int) -> int:
        return self.queue.jobs.get(position, self.tenancy.job)

    def number_on_node(self, position: int) -> int:
        """Give the number by which the node knows an attempt's task."""
        return self.job_at(position) if self.serves_line else self.attempts[position].task

    @property
    def job(self) -> int:
        return self.tenancy.job

    @property
    def closed(self) -> bool:
        return self.state not in _NOT_CLOSED

    @property
    def evicted(self) -> bool:
        return self.state in _EVICTED

    @property
    def is_being_evicted(self) -> bool:
        """A task that a user has also cancelled gets no warning, and no grace."""
        return self.evicted and not self.queue.positions_in(AttemptState.CANCELLED)

    @property
    def is_staying(self) -> bool:
        waits = self.tenancy.waits and not self.closed
        return bool(self.attempts or waits) and not self.evicted

    @property
    def is_leaving(self) -> bool:
        return self.evicted or (self.closed and not self.attempts)

    @property
    def preparing(self) -> Cause | None:
        """What its task is doing, if the command has yet to start."""
        if self.queue.setting_up not in self.attempts:
            return None
        return CAUSE_OF_STEP.get(self.queue.step, Cause.SETTING_UP)

    @property
    def occupies(self) -> Resources:
        return Resources() if self.reserves else self.room

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(uuid for uuid, *_ in self.room.gpu_parts)

    @property
    def version(self) -> str:
        """The id of the app's version that it runs, or "" for a command."""
        return self.tenancy.choice.version.id if self.tenancy.choice else ""
