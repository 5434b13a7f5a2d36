"""Events that the gateway publishes: users' requests, and receipts for output."""

from typing import Literal

from pydantic import Field

from runrig_shared import limits, routing_keys
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.base import Count, Digest, Event, Model, Request, Word
from runrig_shared.events.jobs import EncodedSpec
from runrig_shared.events.values import (
    Caller,
    Edge,
    Indices,
    Item,
    Memory,
    Millicpus,
    Priority,
    TimeLimit,
)
from runrig_shared.job.grant import Identity
from runrig_shared.job.process.signals import Audience
from runrig_shared.job.states import NodeState, Outcome, State, Stream


class _ToOrchestrator(Request, abstract=True):
    OWNER = "orchestrator"


class _ToFeeder(Request, abstract=True):
    OWNER = "feeder"


class _ToCensus(Request, abstract=True):
    OWNER = "census"


class ItemPage(Model):
    first: Count
    items: tuple[Item, ...] = Field(min_length=1)


class StoreItems(_ToOrchestrator):
    """Stores part of a sweep's items ahead of its job. Answered by `done`."""

    upload: str
    pages: tuple[ItemPage, ...]


class SubmitJob(_ToOrchestrator):
    """Submits a job, unless its user has one with this key. Answered by `jobs-accepted`."""

    VERSION = 2

    identity: Identity
    job_key: str
    spec: EncodedSpec
    hold: bool = False


class NewJob(Model):
    job_key: str
    spec: EncodedSpec
    hold: bool = False
    stage: str = ""  # its name in a pipeline


class SubmitBatch(_ToOrchestrator):
    """Submits many jobs, all or none, that share `env`. Answered by `batch-accepted`."""

    VERSION = 2

    identity: Identity
    env: dict[str, str] = Field(default_factory=dict)
    jobs: tuple[NewJob, ...] = Field(max_length=limits.MAX_BATCH)
    pipeline: str = ""  # its name, if the jobs are a pipeline's stages


class AddItems(_ToOrchestrator):
    """Adds items to an open job, all or none, once for each key. Answered by `items-taken`."""

    caller: Caller
    job: Count
    items_key: str
    pages: tuple[ItemPage, ...] = ()  # numbered from 1
    parcels: tuple[Digest, ...] = ()  # manifests that the items refer to
    parents: tuple[Edge, ...] = ()
    call_keys: tuple[Digest, ...] = ()  # one for each item, if the job has an `executor_key`
    close: bool = False


class WithdrawItems(_ToOrchestrator):
    """Cancels those of these tasks that are still waiting. Answered by `items-withdrawn`."""

    caller: Caller
    job: Count
    tasks: Indices


class ListResults(_ToOrchestrator):
    """Asks for the results of a job that is or was open. Answered by `results-listed`."""

    caller: Caller
    job: Count
    after: Count = 0  # how many the asker has
    dropped: Count = 0  # and how many it knows to be cancelled with none


class RetryJob(_ToOrchestrator):
    """Submits a job that reruns what did not succeed in another. Answered by `jobs-accepted`."""

    caller: Caller
    job: Count
    job_key: str
    only: tuple[Outcome, ...] = ()
    dependents: bool = False
    millicpus: Millicpus | None = None
    memory: Memory | None = None
    time: TimeLimit | None = None
    gpus: Count | None = None
    gpu_memory: Memory | None = None


class RetryPipeline(_ToOrchestrator):
    """Retries each stage of a pipeline that did not succeed. Answered by `jobs-accepted`."""

    caller: Caller
    pipeline: Count
    job_key: str


class CheckRetry(_ToOrchestrator):
    """Asks whether a retry would be accepted, and makes none. Answered by `done`."""

    caller: Caller
    job: Count
    is_pipeline: bool = False


class ControlJobs(_ToOrchestrator):
    """Cancels, holds or releases jobs. Answered by `jobs-listed`."""

    caller: Caller
    action: Literal["cancel", "hold", "release"]
    jobs: tuple[Count, ...]
    tasks: Indices | None = None


class NudgeTasks(_ToOrchestrator):
    """Signals a job's running tasks, or else requeues them. Answered by `tasks-nudged`."""

    caller: Caller
    job: Count
    tasks: Indices | None = None
    signal: str | None = None
    to: Audience = "main"


class UpdateJobs(_ToOrchestrator):
    """Changes the values that are given, where 0 lifts a limit. Answered by `jobs-listed`."""

    caller: Caller
    jobs: tuple[Count, ...]
    time: TimeLimit | Literal[0] | None = None
    max_running: Count | None = None
    priority: Priority | None = None
    job_class: str | None = None


class NotificationSent(Event):
    """Says that a `notification-wanted` has been dealt with."""

    KEY = routing_keys.inbox("orchestrator")

    job: Count
    occasion: Literal["start", "end"]
    destination: str


class PauseCluster(_ToOrchestrator):
    """Asks that nothing start for a few seconds. Answered by `cluster-paused`."""

    running: Literal["refuse", "drain", "requeue"]


class ListJobs(_ToOrchestrator):
    """Asks for a page of jobs, newest first. Answered by `jobs-listed`."""

    ids: tuple[Count, ...] | None = None
    user: str | None = None
    states: tuple[State, ...] = ()
    search: str = ""  # a part of the name
    since: float | None = None  # leaves out those that had ended by then
    before: Count | None = None
    limit: int = Field(default=1000, ge=1, le=1000)


class ShowJob(_ToOrchestrator):
    """Asks for a job and its options. Answered by `job-shown`."""

    caller: Caller
    job: Count


class DescribeJobs(_ToOrchestrator):
    """Asks for many jobs, each with its options and its state. Answered by `jobs-described`."""

    caller: Caller
    jobs: tuple[Count, ...] = Field(max_length=limits.MAX_DESCRIBED)


class ShowPipeline(_ToOrchestrator):
    """Asks for a pipeline's stages. Answered by `pipeline-shown`."""

    pipeline: Count


class ListTasks(_ToOrchestrator):
    """Asks for a page of a job's tasks, from index `first` on. Answered by `tasks-listed`."""

    caller: Caller
    job: Count
    first: Count = 0
    limit: int = Field(default=1000, ge=1, le=1000)
    attempt: Count | None = None  # show this attempt, not the latest
    output: bool = False
    items: bool = False  # with `output`, keep the items and the tasks that have never started
    functions: bool = False  # give the name of each call's function as its item
    state: State | None = None  # only those in this state; a page may then be short or empty
    like: Count | None = None  # or only those that failed as this one did


class FindValues(_ToOrchestrator):
    """Asks where the stdout of some finished tasks is stored. Answered by `values-found`."""

    caller: Caller
    tasks: tuple[tuple[Count, Count], ...] = Field(max_length=limits.MAX_VALUES)  # job, and task


class ShowStatistics(_ToOrchestrator):
    """Asks for a job's run times, memory and failures. Answered by `statistics-shown`."""

    job: Count


class TellStory(_ToOrchestrator):
    """Asks for the timeline of a job, or of one task. Answered by `story-told`."""

    job: Count
    task: Count | None = None


class ShowLoad(_ToOrchestrator):
    """Asks what is in use, and what waits. Answered by `load-shown`."""

    users: int = Field(default=100, ge=0, le=1000)


class ShowUnmet(_ToOrchestrator):
    """Asks what waits for room, and which of these nodes have work. Answered by `unmet-shown`."""

    nodes: tuple[Word, ...]


class ListTenants(_ToOrchestrator):
    """Asks which jobs hold room on these nodes. Answered by `tenants-listed`."""

    nodes: tuple[Word, ...]


class ShowContract(Request):
    """Asks how a task is doing against its contract. Answered by `contract-shown`."""

    OWNER = "monitor"

    job: Count
    task: Count | None = None  # by default its first with a violation, or else its first


class ExplainJob(_ToOrchestrator):
    """Asks what holds a job back, or how it ended. Answered by `job-explained`."""

    job: Count


class ListManifests(_ToOrchestrator):
    """Asks for a page of the manifests that jobs refer to. Answered by `manifests-listed`."""

    after: str = ""


class CheckSecrets(_ToOrchestrator):
    """Asks which stored secrets jobs can still use. Answered by `secrets-checked`."""

    ids: tuple[str, ...]
    failed_since: float  # A job that failed or was cancelled after this may yet be retried.


class FindTask(_ToOrchestrator):
    """Asks where a task runs. The gateway checks who may know. Answered by `task-found`."""

    job: Count
    task: Count | None = None  # None: its only running one


class ShowHoldings(_ToOrchestrator):
    """Asks which attempts an untrusted node holds. Answered by `holdings-shown`."""

    node: Word


class ExplainWait(_ToFeeder):
    """Asks why a job that could start has no more room. Answered by `wait-explained`."""

    job: Count
    like: Count | None = None  # stands for it, if it is too far back in its line to be listed


class NameWaits(_ToFeeder):
    """Asks what each of many jobs waits for, in one word. Answered by `waits-named`."""

    jobs: tuple[tuple[Count, Count | None], ...]  # each `job` and `like`


class ApplyConfig(_ToFeeder):
    """Replaces the configuration. Answered by `config-shown`."""

    text: str


class ShowConfig(_ToFeeder):
    """Asks for the configuration, or an earlier version of it. Answered by `config-shown`."""

    version: Count | None = None


class ShowShares(_ToFeeder):
    """Asks for the share tree. Answered by `shares-shown`."""


class ShowUsage(_ToFeeder):
    """Asks what was used between two days, both included. Answered by `usage-shown`."""

    since: int  # in days from 1970, in UTC
    until: int
    period: Literal["day", "week", "month", "all"] = "all"
    by: tuple[Literal["user", "project"], ...] = ("user", "project")
    user: str | None = None
    project: str | None = None


class AddApp(_ToFeeder):
    """Adds versions of an app. Answered by `apps-listed`, with those versions."""

    versions: tuple[AppVersion, ...]
    user: str


class DeprecateApp(_ToFeeder):
    """Deprecates the versions that match what is given. Answered by `apps-listed`."""

    app: str
    number: Count | None = None
    platform: str | None = None
    plan_class: str | None = None


class ListApps(_ToFeeder):
    """Asks for the versions of one app, or of all. Answered by `apps-listed`."""

    app: str | None = None


class EnrolNode(_ToCensus):
    """Adds a node that has joined. Answered by `nodes-listed`, with that node."""

    node: Word
    name: str
    owner: str
    exact: bool = True  # if not, a name that is taken gets a number
    team: str = ""
    approved: bool = True


class ControlNode(_ToCensus):
    """Drains, resumes, removes, approves or labels a node. Answered by `nodes-listed`."""

    action: Literal["drain", "resume", "remove", "approve", "label"]
    node: Word
    reason: str = ""
    labels: dict[str, str | None] = Field(default_factory=dict)  # None takes one away.


class ListNodes(_ToCensus):
    """Asks for nodes, in the order of their names. Answered by `nodes-listed`."""

    name: str | None = None
    left: bool = False  # whether to list those that have left in good order
    search: str = ""  # a part of the name
    pool: str | None = None
    states: tuple[NodeState, ...] = ()
    trusted: bool | None = None
    after: str = ""
    limit: int | None = Field(default=None, ge=1)


class ShowCredit(_ToCensus):
    """Asks for the credit that untrusted nodes have earned. Answered by `credit-shown`."""

    by: Literal["node", "user", "team"] = "user"
    name: str | None = None
    offset: int = Field(default=0, ge=0, le=1_000_000)
    limit: int = Field(default=100, ge=1, le=100_000)


class ResultsCompared(Event):
    """Answers `comparison-wanted` with the results that agree, by their numbers there."""

    KEY = routing_keys.inbox("orchestrator")

    job: Count
    task: Count
    read: tuple[int, ...] = ()  # all their output is durable here, and within its limit
    unreadable: tuple[tuple[int, str], ...] = ()  # the others, each with the cause
    over_cap: tuple[tuple[int, str], ...] = ()  # those read whose files their user has no room for
    same: tuple[tuple[int, int], ...] = ()  # these three share the pairs that were both read
    different: tuple[tuple[int, int], ...] = ()
    bundles: tuple[tuple[int, int, Digest], ...] = ()


class Receipt(Model):
    """If `refused` says why, the last chunk could not be stored. It may be sent again later."""

    allocation: Count
    job: Count
    task: Count
    attempt: Count
    stream: Stream
    size: Count
    refused: str = ""


class OutputStored(Event, Receipt):
    """Tells an agent how much of an attempt's output is durable at the gateway, and of `more`."""

    KEY = routing_keys.to_node("{node}")

    node: Word
    more: tuple[Receipt, ...] = ()
    share: float = 1.0  # of its usual window and rate, that the agent may use

    @classmethod
    def of(cls, node: str, receipts: list[Receipt], share: float = 1.0) -> "OutputStored":
        return cls(node=node, **dict(receipts[0]), more=tuple(receipts[1:]), share=share)

    @property
    def receipts(self) -> tuple[Receipt, ...]:
        return (self, *self.more)


class ExecOrdered(Event):
    """Tells a node to call the gateway for a command to run beside a task, until it does."""

    KEY = routing_keys.to_node("{node}")

    node: Word
    ticket: Word
    allocation: Count
    task: Count


class HashOrdered(Event):
    """Tells a node to hash an upload in the object store, until it has."""

    KEY = routing_keys.to_node("{node}")

    node: Word
    ticket: Word
    url: str
