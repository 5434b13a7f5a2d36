"""Events that the feeder publishes."""

from runrig_shared import keys
from runrig_shared.events.base import Count, Model, Reply, StreamEvent, Word
from runrig_shared.events.values import Needs, Reason


class WindowEntry(Model):
    job: Count
    needs: Needs
    count: Count  # allocations that the job is due from this scheduler
    extra: Count = 0  # more that it may have, of the room left when every count has been tried
    placed: Count = 0  # the job's count of allocations ever had, when `count` was worked out
    earmark: bool = False  # if it fits nowhere, keep room for it


class WindowChanged(StreamEvent):
    """What one scheduler should place. Entries not in `order` are gone."""

    scheduler: Word
    schedulers: tuple[Word, ...]  # all live replicas, from which each works out its shards
    order: tuple[Count, ...] = ()
    entries: tuple[WindowEntry, ...] = ()
    watch: tuple[Needs, ...] = ()  # needs to report room for
    unwatch: tuple[Needs, ...] = ()

    @property
    def key(self) -> str:
        return keys.window(self.scheduler)


class TargetsChanged(StreamEvent):
    """Jobs that must shrink at task boundaries, and the job that may hold an earmark."""

    targets: tuple[tuple[Count, Count], ...] = ()  # job, allocations to keep
    earmark_for: Count | None = None

    @property
    def key(self) -> str:
        return keys.TARGETS


class ConfigChanged(StreamEvent):
    """The settings that other services act on."""

    node_timeout: float
    reserved_memory: int
    keep_finished: float

    @property
    def key(self) -> str:
        return keys.CONFIG


class ConfigShown(Reply):
    text: str


class WaitExplained(Reply):
    reasons: tuple[Reason, ...]
