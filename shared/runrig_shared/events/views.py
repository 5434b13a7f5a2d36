"""The orchestrator's replies to queries, which change nothing."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from runrig_shared.answers.cluster import Load
from runrig_shared.answers.job_details import TimelineEvent
from runrig_shared.answers.nodes import Amounts, JobOnNode
from runrig_shared.events.base import Count, Digest, Model, Reply
from runrig_shared.events.jobs import EncodedSpec
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.untrusted import Validity
from runrig_shared.events.values import Indices, Item, Needs, Reason
from runrig_shared.job.causes import Cause
from runrig_shared.job.states import Outcome, State

TimelineType = Literal[
    "submitted",
    "held",
    "released",
    "updated",
    "closed",
    "tasks-cancelled",
    "signalled",
    "stopped",
    "attempt-started",
    "attempt-ended",
    "contract-broken",
    "omitted",
    "ended",
]


class JobsListed(Reply):
    """Gives a page of jobs."""

    jobs: tuple[JobSummary, ...]
    next: int | None = None  # for `before`, if there may be more


class StageView(Model):
    name: str
    job: JobSummary
    after: tuple[str, ...] = ()  # these four name stages
    after_any: tuple[str, ...] = ()
    after_each: tuple[str, ...] = ()
    input_from: tuple[str, ...] = ()


class PipelineShown(Reply):
    """Gives a pipeline's stages, each with its job or that job's latest retry."""

    name: str
    submitted: float
    stages: tuple[StageView, ...]


class JobView(Model):
    job: JobSummary
    spec: EncodedSpec  # with no environment, unless the caller may read it
    retry_of: int | None = None
    retried_by: tuple[int, ...] = ()
    driver_job: int | None = None
    validator_job: int | None = None
    rechecked_by: tuple[int, ...] = ()  # jobs
    suspect: int = 0  # tasks whose results those have yet to confirm
    refuted: int = 0  # and those that they found wrong


class JobShown(Reply, JobView):
    """Gives a job and its options."""

    VERSION = 2


class RankView(NamedTuple):
    """One rank of an attempt. The fields are as in `TaskView`."""

    node: str
    node_id: str
    outcome: Outcome | None = None
    exit_code: int | None = None
    signal: str | None = None
    stdout_size: int | None = None
    stderr_size: int | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    outputs: str = ""
    cpu_time: float | None = None
    peak_memory: int | None = None
    gpu_time: float | None = None
    peak_gpu_memory: int | None = None


class TaskView(NamedTuple):
    """A task, with its latest attempt."""

    task: int
    state: State
    item: Item | None = None
    attempts: int = 0
    outcome: Outcome | None = None
    exit_code: int | None = None
    signal: str | None = None
    detail: str = ""
    node: str | None = None
    node_id: str | None = None
    job: int | None = None  # the job that ran it: an earlier one, for a retry's earlier successes
    started: float | None = None
    duration: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    stdout_size: int | None = None  # None until the attempt has a result
    stderr_size: int | None = None
    stdout: bytes = b""  # only when asked for, and small enough to have come with the result
    stderr: bytes = b""
    gpus: tuple[str, ...] = ()
    version: str = ""  # the app version's id
    outputs: str = ""  # a manifest; only for a caller who may read the job's output
    slot: str = ""  # where it was kept
    validity: Validity = ""
    shown: int | None = None  # the attempt described, if not the latest; 0 if none is believed
    ranks: tuple[RankView, ...] = ()
    cause: Cause | None = None
    cached_task: int | None = None  # it did not run, and shows the result of this task of `job`
    gpu_time: float | None = None
    peak_gpu_memory: int | None = None

    @property
    def cached(self) -> bool:
        return self.cached_task is not None

    @property
    def ran_as(self) -> int:
        """The index under which its output is stored."""
        return self.task if self.cached_task is None else self.cached_task


class TasksListed(Reply):
    """Gives a page of a job's tasks."""

    job: JobSummary
    columns: tuple[str, ...]
    tasks: tuple[TaskView, ...]
    next: int | None
    untouched_from: int  # no task from this index on has been started
    function: bool = False  # the job is an `Executor`'s


class JobExplained(Reply):
    """Gives the orchestrator's reasons for a job's state."""

    job: JobSummary
    reasons: tuple[Reason, ...]
    wants_room: bool  # if so, the feeder has the deciding reason
    driver_job: int | None = None  # set where that is what wants the room
    like: int | None = None  # a job of its line, for the feeder may not have heard of this one
    installing: int | None = None  # a task whose stderr has the output of a build under way


class Described(NamedTuple):
    shown: JobView  # with no environment
    task: TaskView | None  # its only one, unless it is a sweep
    code: str | None = None  # of the orchestrator's first reason, while it has tasks that wait
    wants_room: tuple[int, int | None] | None = None  # the `job` and `like` to ask the feeder about


class JobsDescribed(Reply):
    """Gives those of the jobs that exist."""

    jobs: tuple[Described, ...]
    next: int | None = None  # the first id that there was no room for


class ManifestsListed(Reply):
    """Gives a page of the manifests that jobs refer to."""

    manifests: tuple[Digest, ...]  # none, once there are no more


class StoredValue(NamedTuple):
    job: int  # with `task`, the one that ran: a cached result is another's
    task: int
    attempt: int
    node_id: str
    started: float
    size: int
    inline: bytes  # all of it, if it is small


class ValuesFound(Reply):
    """Gives a value for each task that was asked about, or null if it has none."""

    values: tuple[StoredValue | None, ...]


class ResultsListed(Reply):
    """Final results in the order that they came, as columns."""

    job: JobSummary
    next: Count
    untouched_from: Count
    dropped: Indices | None  # all that were cancelled with no result, if the asker lacks some
    tasks: tuple[int, ...] = ()
    attempts: tuple[int, ...] = ()
    node_ids: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()
    exit_codes: tuple[int | None, ...] = ()
    details: tuple[str, ...] = ()
    stdout_sizes: tuple[int | None, ...] = ()
    stderr_sizes: tuple[int | None, ...] = ()
    stdouts: tuple[bytes, ...] = ()
    stderrs: tuple[bytes, ...] = ()
    ran_as: tuple[tuple[int, int, int], ...] = ()  # a cached task, and the job and task that ran
    passed_on: tuple[int, ...] = ()  # tasks of these with large values, which other tasks take
    running: tuple[int, ...] = ()  # given only if the job has tasks with parents


class RankLocation(NamedTuple):
    rank: int
    node: str
    name: str
    allocation: int
    task: int  # its number in that allocation's orders


class TaskFound(Reply):
    """Says where a running task is."""

    user: str
    task: Count
    attempt: Count
    ranks: tuple[RankLocation, ...]  # one, with rank 0, for a task that has none


class HeldAllocation(Model):
    """One allocation of an untrusted node: all that it may read, and write output for."""

    allocation: Count
    job: Count
    attempts: tuple[tuple[int, int], ...]  # task and attempt
    manifests: tuple[Digest, ...]  # the app's files, and the job's inputs
    has_outputs: bool


class HoldingsShown(Reply):
    """Lists the attempts that an untrusted node holds."""

    holdings: tuple[HeldAllocation, ...]
    max_output: Count  # of one attempt


class LoadShown(Reply):
    """Says what is in use in each pool and by each user, and how much work waits."""

    VERSION = 2
    load: Load  # without its throughput, which the gateway measures


class TenantsListed(Reply):
    """Lists the jobs that hold room on some nodes."""

    VERSION = 2
    used: dict[str, Amounts]  # these two are by the node's id
    jobs: dict[str, list[JobOnNode]]


class Bin(Model):
    least: float
    below: float
    count: int


class Spread(Model):
    """A histogram over the attempts that ended by themselves."""

    count: int
    mean: float | None
    most: float | None
    bins: tuple[Bin, ...]


class FailureGroup(Model):
    """One way in which tasks failed. The node and the detail are the first one's."""

    outcome: Outcome
    exit_code: int | None
    signal: str | None
    count: int
    tasks: tuple[int, ...]  # the first few
    node: str
    detail: str
    cause: Cause | None


class RunningTask(Model):
    task: int
    attempt: int
    node: str
    started: float


class Statistics(Model):
    duration: Spread
    peak_memory: Spread
    failures: tuple[FailureGroup, ...]  # the commonest first
    running: tuple[RunningTask, ...]  # the first few


class StatisticsShown(Reply, Statistics):
    """Gives a job's run times, peak memory, failures and running tasks."""

    user: str  # whose job it is


@dataclass(frozen=True)
class TimelineEntry(TimelineEvent):
    public_text: str = ""  # What other users see, as in a `Reason`.


class StoryTold(Reply):
    """Gives a job's timeline."""

    user: str  # whose job it is
    happenings: tuple[TimelineEntry, ...]
    contract: bool  # if so, the monitor has more


class Unmet(Model):
    """Like tasks that could start now if there were room."""

    needs: Needs
    tasks: Count
    limit: float  # 0 if they have none
    jobs: tuple[Count, ...]  # the first of each line


class UnmetShown(Reply):
    """Gives the work that more nodes could take."""

    groups: tuple[Unmet, ...]
    busy: tuple[str, ...]  # the nodes that hold work
    used: tuple[str, ...]  # those that ever have
    paused: bool = False  # The cluster is shutting down.
