"""The orchestrator's replies about the load, and about a job's statistics and timeline."""

from dataclasses import dataclass
from typing import Literal

from runrig_shared.answers.cluster import Load
from runrig_shared.answers.job_details import TimelineEvent
from runrig_shared.answers.nodes import Amounts, JobOnNode
from runrig_shared.events.base import Model, Reply
from runrig_shared.job.causes import Cause
from runrig_shared.job.states import Outcome
from runrig_shared.scheduling.resources import Resources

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


class Work(Model):
    """Jobs that have not ended, and their tasks."""

    waiting_jobs: int
    held_jobs: int
    running_jobs: int
    waiting_tasks: int  # those of held jobs are not among them
    running_tasks: int


class UserLoad(Model):
    user: str
    used: Resources
    work: Work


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
