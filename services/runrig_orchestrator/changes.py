"""What the core writes to its store, and what it asks of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_orchestrator.allocation import Allocation
from runrig_orchestrator.job import Definition, Job, Progress
from runrig_orchestrator.requeued import Tries
from runrig_shared.config.shares import Counters
from runrig_shared.core import Change, Query
from runrig_shared.events.base import Reply
from runrig_shared.events.gateway import (
    ItemPage,
    ListJobs,
    ListManifests,
    ListResults,
    ListTasks,
    ShowJob,
)
from runrig_shared.events.orchestrator import Earmark, JobSummary
from runrig_shared.events.values import Item, Outcome
from runrig_shared.ranges import IndexSet


class Result(NamedTuple):
    """How one attempt ended: a row of the attempts table."""

    job: int
    task: int
    attempt: int
    node: str
    node_id: str
    final: bool
    outcome: Outcome
    exit_code: int | None = None
    signal: str | None = None
    detail: str = ""
    started: float | None = None
    duration: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    stdout_size: int | None = None  # None if it was lost: the gateway has whatever there is
    stderr_size: int | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    io_bytes: int = 0
    outputs: str = ""
    slot: str = ""
    gpus: str = ""  # UUIDs, with spaces between
    version: str = ""
    number: int | None = None  # among the final results of an open job, from 1


class Appended(NamedTuple):
    """Items that an open job has taken."""

    job: int
    upload: str
    pages: list[ItemPage]
    key: str | None
    parcels: tuple[str, ...]


@dataclass
class JobAdded(Change):
    job: Job
    key: str


@dataclass
class JobRedefined(Change):
    job: Job


@dataclass
class ConfigSaved(Change):
    text: str


@dataclass
class UsageSaved(Change):
    totals: dict[tuple[str, str], Counters]  # by user and project


@dataclass
class ItemsAdded(Change):
    upload: str
    pages: tuple[ItemPage, ...]
    at: float


@dataclass
class Booked(Change):
    """Everything that a batch touched, as it now stands. None means gone."""

    jobs: list[Job]
    dropped: list[Job]
    results: list[Result]
    requeued: dict[tuple[int, int], Tries | None]
    allocations: dict[int, Allocation | None]
    earmarks: dict[tuple[str, int], Earmark | None]  # by node and job
    next_allocation: int | None
    items: list[Appended]


@dataclass
class ItemsCopied(Change):
    source: str
    upload: str


@dataclass
class Expired(Change):
    """Delete some of the jobs that ended, and unused items that came, before these times."""

    jobs_before: float
    uploads_before: float


@dataclass
class Stored:
    """What the core is built from."""

    jobs: list[Job]
    allocations: list[Allocation]
    earmarks: list[tuple[str, Earmark]]
    next_job: int
    next_allocation: int
    config: str = ""
    usage: dict[tuple[str, str], Counters] = field(default_factory=dict)
    void_below: int = 0  # these allocations came from a backup, and their nodes have moved on


class Past(NamedTuple):
    """Any job, live or ended, as the store has it."""

    summary: JobSummary
    definition: Definition
    progress: Progress
    dropped: IndexSet


@dataclass
class JobByKey(Query[JobSummary | None]):
    user: str
    key: str


@dataclass
class Summaries(Query[dict[int, JobSummary]]):
    ids: tuple[int, ...]


@dataclass
class JobById(Query[Past | None]):
    id: int


@dataclass
class CountItems(Query[tuple[int, int, set[int]]]):
    """How many items an upload has with no gap from 1, how many in all, and their widths."""

    upload: str


@dataclass
class ItemsAt(Query[tuple[int, tuple[Item, ...]]]):
    """The page that holds an index, and its first index."""

    upload: str
    index: int


@dataclass
class ItemsByKey(Query[int | None]):
    """The index of the first item that was added under a key."""

    upload: str
    key: str


@dataclass
class Failures(Query[dict[Outcome, IndexSet]]):
    """The tasks whose final attempt in this job did not succeed."""

    job: int


@dataclass
class FailureCauses(Query[list[tuple[int, Result]]]):
    """A job's commonest ways of failing: how many tasks, and the first of them."""

    job: int


@dataclass
class Dependents(Query[list[int]]):
    """Jobs that never ran because this one did not succeed, and were not retried."""

    job: int


@dataclass
class LatestRetry(Query[int]):
    job: int


@dataclass
class AnyExpired(Query[bool]):
    before: float


@dataclass
class Listing(Query[Reply]):
    request: ListJobs | ShowJob | ListTasks | ListManifests | ListResults
