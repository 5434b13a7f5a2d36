"""Events that the orchestrator publishes, apart from its replies to queries in `views`."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from runrig_shared import routing_keys
from runrig_shared.answers import jobs
from runrig_shared.config.shares import Counters
from runrig_shared.events.apps import VersionChoice
from runrig_shared.events.base import Count, Digest, Event, Model, Reply, Seconds, StreamEvent, Word
from runrig_shared.events.hardware import Flops
from runrig_shared.events.jobs import EncodedGrant
from runrig_shared.events.ranks import Contract, Peer, Site
from runrig_shared.events.values import Indices, Item, LargeFiles, Needs, Sources
from runrig_shared.job.grant import OwnOptions
from runrig_shared.job.process.signals import Audience
from runrig_shared.scheduling.resources import Resources


class Held(NamedTuple):
    """What a job holds in one pool, less what is being evicted. "" is for nodes that are not up."""

    pool: str
    tasks: int
    room: Resources


class Demand(Model):
    job: Count
    needs: Needs
    held: Count = 0  # allocations that it has
    wanted: Count  # allocations that it could use, those included
    placed: Count = 0  # allocations that it has ever had
    finishing: bool = False  # no task is waiting, so it has no boundary at which to give room up
    staying: tuple[Held, ...] = ()
    job_class: str = ""
    project: str = ""
    priority: int = 0
    name: str = ""
    time_limit: Seconds | None = None
    task_seconds: Seconds | None = None  # how long its own tasks have taken
    since: float = 0.0  # when it last came to hold nothing, or was submitted
    files: LargeFiles = ()
    near: tuple[str, ...] = ()  # the nodes that made its waiting tasks' inputs
    waiting: Count = 0  # these two are as in the window's entries
    flops: Flops = 0.0
    model: str = ""  # its contract's


class RunTime(Model):
    """How long the tasks of a job that has ended took."""

    user: str
    name: str
    time_limit: Seconds | None
    seconds: Seconds


class DemandChanged(StreamEvent):
    """What jobs could use. A job that holds and wants nothing is gone.

    Of a long line of like jobs, only those that could start soon are listed.
    """

    KEY = routing_keys.DEMAND

    jobs: tuple[Demand, ...] = ()
    gone: tuple[Count, ...] = ()
    ran: tuple[RunTime, ...] = ()
    unlisted: tuple[tuple[str, str, Count], ...] = ()  # how many more wait, by user and project


class UsageTotalled(StreamEvent):
    """All that each user has ever used in each project. A loss of one is made good by the next."""

    KEY = routing_keys.USAGE

    totals: tuple[tuple[str, str, Counters], ...] = ()


class Holding(NamedTuple):
    """One allocation, as a scheduler needs to know it."""

    room: Resources
    allocation: int = 0
    job: int = 0
    began: float = 0.0  # its running task
    seconds: float | None = None  # how long that is expected to take
    limit: float | None = None
    brief: bool = False  # its tasks follow each other too fast for `began` to be kept up
    evictable: int | None = None  # its class's priority, if its class allows eviction
    leaving: bool = False
    uses: tuple[int, ...] = ()  # jobs whose earmarked room it was let into
    lent: bool = False  # and has only until they need it
    initialising: bool = False  # a worker that is not ready, since `began`
    queued: int | None = None  # its attempts in progress, where a scheduler may send it more
    version: str = ""  # its app version's id, on an untrusted node
    beside: str = ""  # its app, if that is not CPU-intensive and so takes no room
    measured: bool = False  # `seconds` comes from its job's own tasks, and not from other jobs


class Earmark(NamedTuple):
    job: int
    room: Resources  # for all its tasks
    tasks: int = 1
    clearing: bool = False  # work has been evicted for it, so nobody else may have the room

    def waits_for_a_slice(self, capacity: Resources, slices: int) -> bool:
        """Then it keeps out only other slices, since a driver may not end until its tasks run."""
        return slices > 0 and self.room.memory > (capacity.memory - slices) * self.tasks

    def less_one(self, taken: Resources | None = None) -> "Earmark":
        """The task may have been given other GPUs than these. The next review mends that."""
        room = self.room.minus(self.room.average(self.tasks)._replace(milligpus=0))
        if self.room.parts and taken:
            room = room.with_parts(self.room.beyond(taken).parts)
        return self._replace(room=room, tasks=self.tasks - 1)


class NodeLoad(Model):
    node: Word
    holdings: tuple[Holding, ...] = ()
    earmarks: tuple[Earmark, ...] = ()
    missing_folders: tuple[str, ...] = ()
    reserved_for: str | None = None
    free_for: float | None = None  # seconds that are sure to pass before a reservation begins
    lives_for: float | None = None  # likewise, before its lifetime ends
    sent: Count = 0  # attempts, in an untrusted node's present day
    owed: tuple[Count, ...] = ()  # jobs with a task that waits for this node alone


Refusal = Literal["not-wanted", "no-room", "node-not-up", "paused", "capped", "not-evictable"]


class Verdict(Model):
    scheduler: Word
    proposal: Count
    refusal: Refusal | None = None
    placed: Count = 0  # the job's count of allocations ever had, with this one


class GangAnswered(Event):
    """Gives the verdict on a `gang-proposed`."""

    KEY = routing_keys.inbox("{verdict.scheduler}")

    verdict: Verdict


class LoadChanged(StreamEvent):
    """The room in use on a shard's nodes, and the verdicts on proposals for them."""

    KEY = routing_keys.shard("{shard}")

    shard: Count
    nodes: tuple[NodeLoad, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    at: float = 0.0  # the time by the clock that `began` is on


class Signal(NamedTuple):
    """Numbered within its allocation, so that it is sent once however often it is ordered."""

    number: int
    position: int
    name: str
    to: Audience


class Eviction(Model):
    """The signal that warns a task, and how long it then has before it is killed."""

    warning: str = "SIGTERM"
    grace: Seconds = 0.0


class Order(Model):
    """What to do in one allocation. Carrying it out twice does no harm.

    A position numbers an attempt within its allocation, in the order of feeding.
    """

    allocation: Count
    grant: EncodedGrant | None = None
    positions: tuple[int, ...] = ()
    tasks: tuple[int, ...] = ()
    attempts: tuple[int, ...] = ()
    items: tuple[Item, ...] = ()
    jobs: tuple[OwnOptions, ...] = ()  # in place of items, where the grant is for a line
    sources: tuple[Sources, ...] = ()  # each task's own, from `--input-from`
    recall: tuple[int, ...] = ()  # positions to give back if not yet started
    stop: tuple[int, ...] = ()  # positions to give back or kill
    signals: tuple[Signal, ...] = ()
    eviction: Eviction | None = None  # set where `stop` is an eviction
    time_limit: float | None = None  # in place of the grant's, for the running task too
    peers: tuple[Peer, ...] = ()  # by rank, once all are prepared
    close: bool = False  # nothing more will be fed
    read_to: Count = 0  # how many bytes of a driver's stdout may be read, in all. It only grows
    confirmed: Count = 0  # how many of its results are durable
    gone: bool = False  # the orchestrator no longer has it: stop it and forget it


class OrdersGiven(StreamEvent):
    """Orders for one node. In a snapshot, an allocation that is not named is gone."""

    KEY = routing_keys.to_node("{node}")
    VERSION = 2

    node: Word
    orders: tuple[Order, ...] = ()


class NodeFaulted(Event):
    """Tasks fail on this node, and succeed on others. Sent again on each new sign of it."""

    KEY = routing_keys.inbox("census")

    node: Word
    reason: str


class Run(Model):
    """Tasks of an app that succeeded in one allocation."""

    node: Word
    choice: VersionChoice
    flops: float | None  # in each, if the job said
    seconds: tuple[Seconds, ...]
    gpu: bool = False


class RunsMeasured(Event):
    """It may be lost, which only delays what the census learns."""

    KEY = routing_keys.inbox("census")

    runs: tuple[Run, ...]


Finding = Literal["valid", "alone", "unchecked", "invalid", "error", "missed"]


class Effort(NamedTuple):
    """One attempt on an untrusted node."""

    node: str
    version: str = ""  # its id; "" for a command
    device: str = ""
    planned: float = 0.0  # these two are in FLOPS, and for a command those of its CPUs
    peak: float = 0.0
    gpu: bool = False
    seconds: float = 0.0
    turnaround: float = 0.0


class Judgement(NamedTuple):
    """What has been found about some attempts of one task."""

    app: str
    flops: float | None  # in the task, if its job said
    findings: tuple[tuple[Finding, Effort], ...]
    claims: tuple[Effort, ...] = ()  # its valid attempts, from which the credit for each follows


class AttemptsJudged(Event):
    """Numbered from `first`, and sent again until `judgements-taken` confirms them."""

    KEY = routing_keys.inbox("census")

    first: Count
    judgements: tuple[Judgement, ...]


class Answer(NamedTuple):
    """A success, as far as a comparison needs it."""

    number: int  # among its task's attempts; 0 for the result that a recheck doubts
    job: int  # these three name its logs
    attempt: int
    node: str
    stdout_size: int
    stdout: bytes  # empty where the gateway has it
    stderr_size: int
    outputs: str  # a manifest, or empty


class ComparisonWanted(Event):
    """Asks the gateway, which has the files. Sent again until `results-compared` answers it."""

    KEY = routing_keys.inbox("gateway")

    job: Count
    task: Count
    answers: tuple[Answer, ...]
    pairs: tuple[tuple[int, int], ...]  # of their numbers. One may be paired with itself
    tolerance: float = 0.0
    abs_tolerance: float = 0.0
    for_validator: bool = False  # then make a bundle of each pair, and compare nothing
    item: Item | None = None  # these two go in a bundle
    inputs: Digest | None = None
    max_output: Count = 0


class Watched(Model):
    """An attempt under a contract, whose ranks have all been told to start."""

    job: Count
    task: Count
    attempt: Count
    user: str
    earlier: tuple[int, ...] = ()  # the jobs that it retries
    contract: Contract
    sites: tuple[Site, ...]  # by rank
    placed: float  # these two are by the wall clock
    started: float


class ContractsChanged(StreamEvent):
    """In a snapshot, an attempt that is not named has ended."""

    KEY = routing_keys.CONTRACTS

    running: tuple[Watched, ...] = ()
    ended: tuple[tuple[int, int, int], ...] = ()  # job, task and attempt


class SitesFound(Event):
    """The nodes that a task has, then others with room for a rank now, fastest first."""

    KEY = routing_keys.inbox("monitor")

    job: Count
    task: Count
    sites: tuple[Site, ...]


@dataclass(frozen=True)
class JobSummary(jobs.JobSummary):
    pipeline: int | None = None
    cached: int = 0
    public_reason: str = ""  # The part of `reason` that other users may see.


class JobsEnded(Event):
    """Wakes whoever waits. It may be lost, so they also ask."""

    KEY = routing_keys.JOBS_ENDED

    jobs: tuple[JobSummary, ...]


class NotificationWanted(Event):
    """Asks the gateway to tell a destination. Sent again until `notification-sent` answers it."""

    KEY = routing_keys.inbox("gateway")

    job: JobSummary
    occasion: Literal["start", "end"]
    destination: str


class JobsAdvanced(Event):
    """These open jobs have new results. It may be lost, as `jobs-ended` may."""

    KEY = routing_keys.JOBS_ENDED

    jobs: tuple[Count, ...]


class ItemsTaken(Reply):
    """Says whether an open job took the items."""

    job: JobSummary
    first: Count | None  # the index of the first; None if its backlog is full, and none was taken


class ItemsWithdrawn(Reply):
    """Lists the tasks that were withdrawn."""

    tasks: Indices


class JobsAccepted(Reply):
    """Gives the job, and any that a retry submitted along with it."""

    jobs: tuple[JobSummary, ...]
    created: bool = True
    notices: tuple[str, ...] = ()


class SecretsChecked(Reply):
    """Says which stored secrets jobs can still use."""

    needed: tuple[str, ...]
    last_ended: dict[str, float]  # For each of the others that some job has had.


class BatchAccepted(Reply):
    """Gives the jobs of a batch, and says which are new."""

    jobs: tuple[JobSummary, ...]
    created: tuple[bool, ...]
    notices: tuple[str, ...] = ()  # each once


class TasksNudged(Reply):
    """Counts the running tasks that were signalled or requeued."""

    tasks: Count  # that were running


class ClusterPaused(Reply):
    """Says how much is still running in a paused cluster."""

    running: int
    settled: bool  # no allocation is left
