"""What the core writes to its store, and what it asks of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.job import Job
from runrig_orchestrator.state.progress import Definition, Progress
from runrig_orchestrator.state.tasks.attempts import Tries
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_orchestrator.state.tasks.replica_set import ReplicaSet
from runrig_orchestrator.state.tasks.result import Result
from runrig_orchestrator.state.use_history import History
from runrig_shared.config.shares import Counters
from runrig_shared.events.base import Reply, Request
from runrig_shared.events.gateway import ItemPage
from runrig_shared.events.orchestrator import Earmark, JobSummary, Judgement, NotificationWanted
from runrig_shared.events.use import ShowUse, UseShown
from runrig_shared.events.values import Item
from runrig_shared.events.views import FailureGroup
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import Outcome
from runrig_shared.service.core import Change, Query


@dataclass
class JobAdded(Change):
    job: Job
    key: str


@dataclass
class UsageSaved(Change):
    totals: dict[tuple[str, str], Counters]  # By user and project.


@dataclass
class HistoriesGrown(Change):
    additions: dict[int, History]  # By job.


@dataclass
class ItemsAdded(Change):
    upload: str
    pages: tuple[ItemPage, ...]
    at: float


@dataclass
class ItemsCopied(Change):
    source: str
    upload: str


@dataclass
class CacheKeysAdded(Change):
    job: int
    tasks: dict[bytes, int]  # By key.


@dataclass
class Expired(Change):
    """Delete some of the jobs that ended, and the unused uploads, from before these times."""

    jobs_before: float
    uploads_before: float


@dataclass
class JobsDeleted(Change):
    jobs: tuple[int, ...]


@dataclass
class JobsKept(Change):
    jobs: tuple[int, ...]
    keep: bool


@dataclass
class JobsRenamed(Change):
    """Give some of a user's jobs, which have all ended, to another name."""

    user: str
    new_name: str


@dataclass
class UsersPaused(Change):
    users: tuple[str, ...]


class Past(NamedTuple):
    """Any job, live or ended, as the store has it."""

    summary: JobSummary
    definition: Definition
    progress: Progress
    dropped: IndexSet


@dataclass
class Stored:
    """What the core is built from."""

    jobs: list[Past]
    allocations: list[Allocation]
    earmarks: list[tuple[str, Earmark]]
    next_job: int
    next_allocation: int
    config: str = ""
    usage: dict[tuple[str, str], Counters] = field(default_factory=dict)
    void_below: int = 0  # These allocations came from a backup, and their nodes have moved on.
    sent: dict[str, tuple[int, float]] = field(default_factory=dict)
    judgements: dict[int, Judgement] = field(default_factory=dict)
    next_judgement: int = 1
    notifications: list[NotificationWanted] = field(default_factory=list)
    paused_users: tuple[str, ...] = ()
    # The rest are by job.
    requeued: dict[int, dict[int, Tries]] = field(default_factory=lambda: defaultdict(dict))
    # The tasks that have parents or keys, and whether each is final.
    children: dict[int, dict[int, bool]] = field(default_factory=lambda: defaultdict(dict))
    gangs: dict[int, list[Gang]] = field(default_factory=lambda: defaultdict(list))
    replica_sets: dict[int, list[ReplicaSet]] = field(default_factory=lambda: defaultdict(list))
    assigned: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class JobByKey(Query[Past | None]):
    user: str
    key: str


@dataclass
class Summaries(Query[dict[int, JobSummary]]):
    ids: tuple[int, ...]


@dataclass
class JobById(Query[Past | None]):
    job: int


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
class Successes(Query[IndexSet]):
    """The tasks that succeeded in this very job."""

    job: int


class Made(NamedTuple):
    """What a success left, on which node, and as which task of which job it really ran."""

    manifests: dict[int, str]  # By rank. A task on one node has only rank 0.
    node: str
    ran_as: tuple[int, int]


@dataclass
class Outputs(Query[dict[int, Made]]):
    """The successes of a job, and of those that it retries."""

    job: int
    tasks: Sequence[int] | None  # None is all.


@dataclass
class ParentOutcomes(Query[Sequence[tuple[int, int, int, Outcome | None, str | None]]]):
    """For each parent of these tasks: the task, the parent's job and task, and how that ended."""

    job: int
    first: int
    last: int


@dataclass
class ParentValues(Query[Iterable[tuple[int, int, int, int | None, bytes]]]):
    """For each parent, in order: the task, the parent's job and task, and its size and stdout."""

    job: int
    tasks: Sequence[int]


class KeyedCall(NamedTuple):
    key: str  # As the client gave it.
    parents: list[tuple[int, int]]  # The job and task that really made each one's value.


@dataclass
class KeyedCalls(Query[dict[int, KeyedCall]]):
    job: int
    tasks: Sequence[int]


class Holder(NamedTuple):
    job: int
    task: int
    result: Result | None  # Its final one.


@dataclass
class Holders(Query[dict[bytes, list[Holder]]]):
    """The tasks that were let run under each of these keys."""

    keys: Sequence[bytes]


@dataclass
class KeyHolders(Query[dict[bytes, int]]):
    """The task of these jobs that has each of these keys, where one has."""

    jobs: Sequence[int]
    keys: Sequence[bytes]


@dataclass
class CachedResults(Query[dict[bytes, Result]]):
    """The latest success under each of these keys that has one."""

    keys: Sequence[bytes]


@dataclass
class FailureCauses(Query[list[FailureGroup]]):
    """A job's commonest ways of failing."""

    job: Past
    most: int


@dataclass
class Unreplicated(Query[list[Result]]):
    """A node's latest results that were accepted on its record alone, and are not yet doubted."""

    node: str
    most: int


@dataclass
class Refuted(Query[IndexSet]):
    """The successes that a recheck found wrong, in a job and in those that it retries."""

    job: int


@dataclass
class Dependents(Query[list[int]]):
    """Jobs that never ran because this one did not succeed, and were not retried."""

    job: int


@dataclass
class LatestRetry(Query[int]):
    job: int


@dataclass
class Deletable(Query[dict[int, JobSummary]]):
    """These jobs and those that go with them. It refuses if anything else needs one."""

    named: tuple[int, ...]


@dataclass
class HasJobs(Query[bool]):
    user: str


@dataclass
class AnyExpired(Query[bool]):
    before: float


@dataclass
class StoredUse(Query[UseShown]):
    request: ShowUse
    unsaved: History | None


@dataclass
class Listing(Query[Reply | None]):
    """A request that is answered from the tables alone. Any other gets None."""

    request: Request
