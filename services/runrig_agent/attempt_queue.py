"""The queue of one allocation's attempts, and what an order does to it.

It has no I/O and no clock. The runner, a volunteer's backlog and the simulators all use it, so the
fault simulation checks the same rules that real nodes follow.
"""

from collections import deque
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from runrig_agent.ipc.entry import Entry
from runrig_shared.job.grant import OwnOptions
from runrig_shared.job.template import Item

if TYPE_CHECKING:
    from runrig_shared.events import orchestrator


class Eviction(NamedTuple):
    warning: str  # A signal's name.
    grace: float


class Order(NamedTuple):
    """The fields of an `orders-given` order that a runner reads, since it loads no pydantic."""

    positions: Sequence[int] = ()
    tasks: Sequence[int] = ()
    attempts: Sequence[int] = ()
    items: Sequence[Item] = ()
    jobs: Sequence[OwnOptions] = ()
    recall: Sequence[int] = ()
    stop: Sequence[int] = ()
    signals: Sequence[tuple[int, int, str, str]] = ()  # Number, position, name and audience.
    eviction: Eviction | None = None
    time_limit: float | None = None
    peers: Sequence[tuple[str, str, int]] = ()  # Each rank's node, address and port.
    close: bool = False
    read_to: int = 0


class Queued(NamedTuple):
    position: int
    task: int
    attempt: int
    item: Any  # An `Item` or, where the grant is for a line, its job's `OwnOptions`.

    def entry(self, outcome: str, detail: str = "") -> Entry:
        return Entry(self.task, self.attempt, (), self.position, outcome, detail=detail)


class SavedQueue(NamedTuple):
    """The attempts that a volunteer's last runner left without a result. The names are stored."""

    queue: Sequence[tuple[int, int, int, Item]]
    next: int
    unwanted: Sequence[int]  # The positions that were recalled or cancelled.
    closed: bool
    time_limit: float | None


class Changes(NamedTuple):
    """What the queue's owner must do about an order."""

    returned: list[Queued]  # These have left the queue, and must be reported as not started.
    stop_running: bool
    new_time_limit: bool


class AttemptQueue:
    def __init__(self, time_limit: float | None = None) -> None:
        self.waiting: deque[Queued] = deque()
        self.next_position = 0
        self.closed = False  # No more attempts will be added.
        self.time_limit = time_limit

    @property
    def exhausted(self) -> bool:
        return self.closed and not self.waiting

    def obey(self, order: "Order | orchestrator.Order", running: Queued | None = None) -> Changes:
        """Apply an order, given the attempt that is running. Repeating one adds nothing."""
        items: Sequence[object] = order.items or order.jobs or [None] * len(order.positions)
        for fields in zip(order.positions, order.tasks, order.attempts, items, strict=True):
            if fields[0] >= self.next_position:  # A snapshot repeats what was sent before.
                self.next_position = fields[0] + 1
                self.waiting.append(Queued(*fields))
        self.closed |= order.close
        new_time_limit = order.time_limit not in (None, self.time_limit)
        self.time_limit = order.time_limit or self.time_limit
        returned = self.remove({*order.recall, *order.stop}) if order.recall or order.stop else []
        stop_running = running is not None and running.position in order.stop
        return Changes(returned, stop_running, new_time_limit)

    def restore(self, saved: SavedQueue) -> list[Queued]:
        """Continue from a saved queue. Returns the attempts in it that are no longer wanted."""
        self.waiting = deque(map(Queued._make, saved.queue))
        self.next_position, self.closed = saved.next, saved.closed
        self.time_limit = saved.time_limit or self.time_limit
        return self.remove(set(saved.unwanted))

    def pop(self) -> Queued:
        """Take the next attempt, to start it."""
        return self.waiting.popleft()

    def put_back(self, queued: Queued) -> None:
        """Undo `pop`, for an attempt whose command did not get to run."""
        self.waiting.appendleft(queued)

    def remove(self, positions: Container[int]) -> list[Queued]:
        removed = [each for each in self.waiting if each.position in positions]
        if removed:
            kept = [each for each in self.waiting if each.position not in positions]
            self.waiting.clear()
            self.waiting += kept
        return removed

    def abandon(self) -> list[Queued]:
        """Close the queue and empty it. Returns the attempts that were waiting."""
        dropped, self.closed = list(self.waiting), True
        self.waiting.clear()
        return dropped
