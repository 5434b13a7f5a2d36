"""Events that the feeder publishes."""

from typing import Literal, NamedTuple

from runrig_shared import routing_keys
from runrig_shared.answers.cluster import Branch
from runrig_shared.config.shares import Counters
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.base import Count, Model, Reply, Seconds, StreamEvent, Word
from runrig_shared.events.hardware import Flops
from runrig_shared.events.values import LargeFiles, Needs, Reason


class Permit(Model):
    """Permission for a job that lacks room to have some earmarked."""

    job: Count
    tasks: Count
    placed: Count = 0  # the job's count of allocations; each later one uses up one of `tasks`
    waits: bool = False  # it may keep room for which tasks have yet to end
    overdue: bool = False  # it has waited too long to risk a wrong prediction
    evicts: Count = 0  # for how many of the tasks work may be evicted


class Target(NamedTuple):
    job: int
    pool: str
    tasks: int


class WindowEntry(Model):
    job: Count
    needs: Needs
    count: Count  # allocations that the job is due from this scheduler
    extra: Count = 0  # more that it may have, of the room left when every count has been tried
    placed: Count = 0  # the job's count of allocations ever had, when `count` was worked out
    seconds: Seconds | None = None  # how long a task is predicted to take
    sure_seconds: Seconds | None = None  # the same, going only by the job's own tasks or limit
    limit: Seconds | None = None
    priority: Count = 0  # its class's
    evictable: bool = False
    permit: Permit | None = None
    earmarks: Count = 0  # the part of the permit's tasks that this scheduler may use
    files: LargeFiles = ()
    near: tuple[str, ...] = ()  # the nodes that made its waiting tasks' inputs
    # These four are for jobs that reach untrusted nodes, whose buffers schedulers fill.
    waiting: Count = 0  # attempts that could be sent
    held: Count = 0
    due: Count = 0  # allocations, from all schedulers
    flops: Flops = 0.0  # in a usual task
    # These three are for jobs whose tasks have ranks. Their permits and `placed` count ranks.
    fits: bool = False  # in room that is earmarked for nobody
    starts_at: float = 0.0  # when the last of its earmarks should be free, if that is known
    model: str = ""


class WindowChanged(StreamEvent):
    """Tells one scheduler what to place, in order. Entries that are not in `order` are gone."""

    KEY = routing_keys.window("{scheduler}")

    scheduler: Word
    schedulers: tuple[Word, ...]  # all live replicas, from which each works out its shards
    order: tuple[Count, ...] = ()
    entries: tuple[WindowEntry, ...] = ()
    watch: tuple[Needs, ...] = ()  # needs to report room for
    unwatch: tuple[Needs, ...] = ()
    surplus: tuple[Target, ...] = ()  # allocations that may be evicted for jobs that are owed room
    backfill: bool = True
    sizes: tuple[Flops, Flops] = (0.0, 0.0)  # the mean and deviation of `flops`, over all entries


class TargetsChanged(StreamEvent):
    """Says which jobs must shrink, and which may hold earmarks."""

    KEY = routing_keys.TARGETS

    targets: tuple[Target, ...] = ()  # shrink to this at task boundaries
    floors: tuple[Target, ...] = ()  # eviction may go down to this
    shed: tuple[Target, ...] = ()  # evict down to this now, as a cap holds another job back
    permits: tuple[Permit, ...] = ()


class ConfigChanged(StreamEvent):
    """Gives the configuration, as TOML."""

    KEY = routing_keys.CONFIG

    text: str = ""


class AppsChanged(StreamEvent):
    """Gives all the current app versions."""

    KEY = routing_keys.APPS

    versions: tuple[AppVersion, ...] = ()


class AppRecord(Model):
    version: AppVersion
    state: Literal["current", "superseded", "deprecated"]
    added: float
    added_by: str


class AppsListed(Reply):
    """Gives app versions, each with its state."""

    records: tuple[AppRecord, ...]


class ConfigShown(Reply):
    """Gives one version of the configuration, with its defaults filled in."""

    text: str
    version: Count = 0


class SharesShown(Reply):
    """Gives the share tree, with each branch's targets and usage."""

    version: Count
    half_life: Seconds
    branches: tuple[Branch, ...]


class UsageShown(Reply):
    """Gives undecayed usage, by period, user and project."""

    # The first day of the period, counted from 1970; user; project. None where it is not asked.
    rows: tuple[tuple[int | None, str | None, str | None, Counters], ...]


class WaitExplained(Reply):
    """Says why a job that could start has no more room."""

    reasons: tuple[Reason, ...]


class WaitsNamed(Reply):
    """Gives the code of each job's deciding reason, where `busy` is any wait for room in use."""

    codes: tuple[str, ...]
