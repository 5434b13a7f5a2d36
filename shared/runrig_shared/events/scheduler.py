"""Events that schedulers publish."""

from pydantic import Field

from runrig_shared import keys
from runrig_shared.events.base import Count, Event, Model, StreamEvent, Word
from runrig_shared.events.values import Needs
from runrig_shared.room import Room


class Proposal(Model):
    id: Count
    job: Count
    node: Word
    earmark: bool = False  # keep room there as it comes free, rather than take it now


class PlacementsProposed(Event):
    """In order of precedence. Each gets a verdict in its node's `load-changed`."""

    scheduler: Word
    proposals: tuple[Proposal, ...]

    @property
    def key(self) -> str:
        return keys.inbox("orchestrator")


class RoomForNeeds(Model):
    needs: Needs
    free: Count  # tasks that would fit now
    possible: Count  # tasks that would fit if the nodes were empty
    refusals: dict[str, int] = Field(default_factory=dict)  # nodes, by the filter that refused


class RoomReported(StreamEvent):
    """What one scheduler's nodes could hold."""

    scheduler: Word
    capacity: Room = Room()
    largest: tuple[tuple[str, Room], ...] = ()  # the nodes with most CPUs and most memory
    rooms: tuple[RoomForNeeds, ...] = ()

    @property
    def key(self) -> str:
        return keys.ROOM
