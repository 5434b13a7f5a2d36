"""Answers about one job: its options, its tasks, its reasons and its timeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from runrig_shared.answers.jobs import JobSummary
from runrig_shared.job.causes import Cause
from runrig_shared.job.states import Outcome, State

if TYPE_CHECKING:

    class Replication(TypedDict):
        quorum: int
        target: int
        max_errors: int
        max_total: int
        max_successes: int
        adaptive: bool | None
        tolerance: float
        abs_tolerance: float
        validator: str | None
        homogeneous: str | None
        deadline: float

    class Rank(TypedDict):
        node: str
        outcome: Outcome | None
        exit_code: int | None
        signal: str | None
        cpu_time: float | None
        peak_memory: int | None
        gpu_time: float | None
        peak_gpu_memory: int | None

else:  # On Python 3.11, pydantic cannot describe the standard library's TypedDict for OpenAPI.
    Rank = Replication = dict[str, Any]


@dataclass(frozen=True)
class JobDetails(JobSummary):
    """A job with its options. In another user's job, the private ones are empty."""

    indices: str | None
    replication: Replication | None
    secrets: list[str]  # only their names
    reservation: bool
    maintenance: bool
    recurs: int | None  # the first job of its --every
    retry_of: int | None
    retried_by: list[int]
    driver_job: int | None
    validator_job: int | None
    validates: int | None
    rechecks: int | None
    rechecked_by: list[int]
    suspect: int  # results that a recheck has yet to confirm
    refuted: int  # results that a recheck found wrong

    # The options come from the table of options, and a new one appears in the answer by itself.
    # These lines only tell type checkers of them.
    command: list[str]
    folder: str | None
    env: dict[str, str]
    image: str | None
    columns: list[str]
    cpus: float
    memory: int | None
    time: float | None
    gpus: int
    gpu_memory: int | None
    require: dict[str, str]
    uses: dict[str, int]
    on: list[str]
    not_on: list[str]
    exclusive: bool
    memory_growth: float | None
    app: str | None
    flops: float | None
    max_running: int | None
    retries: int
    requeue: bool
    max_failures: int | None
    after: list[int]
    after_any: list[int]
    after_each: list[int]
    after_failure: list[int]
    after_start: list[int]
    after_task: list[str]
    singleton: bool
    begin: float | None
    every: str | None
    timezone: str | None
    notify: list[str]
    notify_on: list[str]
    input_from: list[str]
    cache: bool
    project: str | None
    priority: int
    reserved: bool
    inputs: str | None
    ship: bool
    outputs: list[str]
    keep_slot: bool
    setup: str | None
    checkpoint: str | None
    checkpoint_every: float | None
    worker: bool
    function: bool
    init_time: float | None
    backlog: int | None
    close_after: float | None
    driver: str | None
    untrusted: bool
    assign: str | None
    nodes: int | None
    first_rank_only: bool
    contract: str | None
    on_violation: str | None
    migrate_gain: float | None
    stdin: str | None
    stdout: str | None
    stderr: str | None
    append: bool
    warn: str | None

    @property
    def class_(self) -> str:
        """The field `class`, which is a keyword in Python."""
        return str(vars(self)["class"])


@dataclass(frozen=True)
class Task:
    """A task, as its latest attempt left it.

    Each of `ranks` has that rank's `node`, `outcome`, `exit_code` and `signal`, and what it used.
    Whatever was not measured is None.
    """

    index: int
    item: str | dict[str, str] | None
    state: State
    outcome: Outcome | None
    exit_code: int | None
    signal: str | None
    node: str | None
    attempts: int
    duration: float | None
    started: float | None
    cpu_time: float | None
    peak_memory: int | None
    gpu_time: float | None
    peak_gpu_memory: int | None
    detail: str
    cause: Cause | None
    gpus: list[str]
    version: str | None
    slot: str | None
    validity: str | None
    ranks: list[Rank]
    cached: bool


@dataclass(frozen=True)
class JobDescription:
    """A job as a listing needs it. Its `env` is left empty."""

    job: JobDetails
    task: Task | None  # if it is not a sweep, and has started
    waits_for: str | None  # the code of the deciding reason, while it has tasks that wait


@dataclass(frozen=True)
class JobDescriptions:
    """If `next` is not null, the jobs from that id on did not fit, and must be asked for again."""

    jobs: list[JobDescription]
    next: int | None


@dataclass(frozen=True)
class TasksPage:
    """To get the next page, give `next` as `first`. It is null on the last page."""

    tasks: list[Task]
    next: int | None


@dataclass(frozen=True)
class TaskColumns:
    """A page of tasks, with a list for each field of a task. It is much quicker to read."""

    columns: dict[str, Sequence[Any]]
    next: int | None


@dataclass(frozen=True)
class TasksReached:
    """How many running tasks were signalled or requeued."""

    tasks: int


@dataclass(frozen=True)
class Reason:
    code: str
    text: str


@dataclass(frozen=True)
class Why:
    """Why a job waits, or how it ended. The deciding reason is first."""

    summary: str
    reasons: list[Reason]


@dataclass(frozen=True)
class TimelineEvent:
    at: float
    type: str
    job: int
    task: int | None
    attempt: int | None
    node: str | None
    text: str


@dataclass(frozen=True)
class Timeline:
    events: list[TimelineEvent]
