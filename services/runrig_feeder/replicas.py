"""The live schedulers, what each has reported, and what each has been sent."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from runrig_shared.events.feeder import WindowChanged, WindowEntry
from runrig_shared.events.scheduler import RoomForNeeds, RoomReported
from runrig_shared.events.values import Needs
from runrig_shared.room import Room, total


@dataclass
class Replica:
    name: str
    heard_at: float
    capacity: Room = field(default_factory=Room)
    largest: tuple[tuple[str, Room], ...] = ()
    rooms: dict[Needs, RoomForNeeds] = field(default_factory=dict)
    peers: tuple[str, ...] = ()
    window: dict[int, WindowEntry] = field(default_factory=dict)
    watched: dict[Needs, None] = field(default_factory=dict)

    def take_report(self, report: RoomReported) -> None:
        self.capacity, self.largest = report.capacity, report.largest
        if report.snapshot:
            self.rooms = {}
        self.rooms.update((r.needs, r) for r in report.rooms if r.needs in self.watched)

    def send(
        self, entries: Sequence[WindowEntry], watch: Collection[Needs], peers: tuple[str, ...]
    ) -> WindowChanged | None:
        """The change from what it was last sent, if there is any."""
        change = WindowChanged(
            snapshot=not self.peers,  # it may have been given up for dead, and kept old state
            scheduler=self.name,
            schedulers=peers,
            order=tuple(entry.job for entry in entries),
            entries=tuple(entry for entry in entries if self.window.get(entry.job) != entry),
            watch=tuple(needs for needs in watch if needs not in self.watched),
            unwatch=tuple(needs for needs in self.watched if needs not in watch),
        )
        same = (change.order, peers) == (tuple(self.window), self.peers)
        if same and not (change.entries or change.watch or change.unwatch):
            return None
        for needs in change.unwatch:
            self.rooms.pop(needs, None)
        self.window = {entry.job: entry for entry in entries}
        self.watched, self.peers = dict.fromkeys(watch), peers
        return change

    def snapshot(self) -> WindowChanged:
        return WindowChanged(
            snapshot=True,
            scheduler=self.name,
            schedulers=self.peers,
            order=tuple(self.window),
            entries=tuple(self.window.values()),
            watch=tuple(self.watched),
        )


class Reports:
    """The replicas' reports, added up."""

    def __init__(self, replicas: Collection[Replica]) -> None:
        self.replicas = replicas
        self.capacity = total(replica.capacity for replica in replicas)
        self._sums: dict[Needs, RoomForNeeds | None] = {}

    def room_for(self, needs: Needs) -> RoomForNeeds | None:
        """None until a replica has room for it, or all have said that they have not."""
        if needs not in self._sums:
            self._sums[needs] = self._add_up(needs)
        return self._sums[needs]

    def possible(self, needs: Needs) -> int:
        room = self.room_for(needs)
        return room.possible if room else self.capacity.count(needs.room_on(self.capacity))

    def free(self, needs: Needs) -> int:
        room = self.room_for(needs)
        return room.free if room else self.possible(needs)

    def _add_up(self, needs: Needs) -> RoomForNeeds | None:
        rooms = [replica.rooms[needs] for replica in self.replicas if needs in replica.rooms]
        if len(rooms) == len(self.replicas) == 1:
            return rooms[0]
        free = sum(room.free for room in rooms)
        if not rooms or (not free and len(rooms) < len(self.replicas)):
            return None
        return RoomForNeeds(
            needs=needs,
            free=free,
            possible=sum(room.possible for room in rooms),
            refusals=sum((Counter(room.refusals) for room in rooms), Counter()),
        )
