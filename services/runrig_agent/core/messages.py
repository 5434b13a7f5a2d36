"""What passes between the agent's core and its runners."""

from dataclasses import dataclass, field

from runrig_agent.ipc.entry import Entry
from runrig_shared.events.agent import Machine
from runrig_shared.events.base import Event
from runrig_shared.events.orchestrator import Order
from runrig_shared.job.grant import Grant
from runrig_shared.service.core import Action, Local, Query


@dataclass
class Journalled(Local):
    """A journal has results from number `first` on. `end` comes once the processes are gone."""

    allocation: int
    first: int
    entries: list[Entry]
    end: str | None = None


@dataclass
class Progressed(Local):
    allocation: int
    task: int
    attempt: int
    memory: int
    spooled: tuple[int, int]  # The bytes of stdout and stderr on disk.


@dataclass
class UseRead(Local):
    allocation: int
    position: int | None
    at: float  # By the monotonic clock.
    seconds: float
    cpu_time: float
    peak_memory: int


@dataclass
class GpusSeen(Local):
    """One look at the cards. What a driver did not tell is left out."""

    busy: dict[str, float]  # From 0 to 1, by UUID.
    memory: dict[int, int]  # By allocation: the most that it holds on any one card.


@dataclass
class MachineChanged(Local):
    machine: Machine


@dataclass
class Inspected(Local):
    """The slot to inspect is ready. The agent exits once this allocation has ended."""

    allocation: int


@dataclass
class Say(Local):
    """Publish an event for a part of the agent that has no state in the core."""

    event: Event


@dataclass
class Heard(Action):
    """Deliver an event to a part of the agent that has no state in the core."""

    event: Event


@dataclass
class Recovered:
    """What an agent finds in its work folder."""

    highest: int = 0  # No allocation with a greater id was ever started here.
    allocations: list[tuple[Grant, Journalled]] = field(default_factory=list)


@dataclass
class Start(Action):
    allocation: int
    grant: Grant


@dataclass
class Tell(Action):
    order: Order


@dataclass
class Abandon(Action):
    allocation: int


@dataclass
class KillForMemory(Action):
    allocation: int
    task: int
    detail: str


@dataclass
class Trim(Action):
    """Delete what the orchestrator has confirmed."""

    allocation: int
    confirmed: int
    spools: list[str]


@dataclass
class Flush(Action):
    """Confirmation is slow, so make the results survive a loss of power."""

    allocation: int


@dataclass
class Discard(Action):
    allocation: int


class Leave(Action):
    """The node was removed, and nothing is running on it any more."""


class Depart(Action):
    """The node is idle, and nothing more will be placed on it."""


@dataclass
class ReadSpool(Query[bytes]):
    allocation: int
    name: str
    offset: int
    size: int


class MemoryIsShort(Query[bool]):
    pass
