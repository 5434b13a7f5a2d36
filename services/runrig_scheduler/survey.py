"""For each distinct set of needs, the room that this scheduler's nodes have, kept by changes."""

from collections.abc import Collection, Iterable

from runrig_scheduler import filters
from runrig_scheduler.view import NodeView
from runrig_shared.events.scheduler import RoomForNeeds
from runrig_shared.events.values import Needs
from runrig_shared.room import Room

PLENTY = 32


class _Tally:
    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self.touched = True
        self._free = 0
        self._unmarked: dict[str, int] = {}
        self._possible: dict[str, int] = {}
        self._whole = Room()
        self._refusals: dict[str, int] = {}
        self._told: RoomForNeeds | None = None

    def count(self, node: NodeView, sign: int) -> None:
        self.touched = True
        if code := filters.refusal(node, self.needs):
            _add(self._refusals, code, sign)
            return
        room = self.needs.room_on(node.info.capacity)
        _add(self._possible, node.pool, sign * node.info.capacity.count(room))
        if self.needs.whole:
            self._whole = self._whole.plus(room, sign)
        self._count_free(node, _fits(node, room), sign)

    def reload(self, before: NodeView, after: NodeView) -> None:
        """Only the room in use has changed, which is by far the commonest change."""
        room = self.needs.room_on(after.info.capacity)
        old, new = _fits(before, room), _fits(after, room)
        if old != new and not filters.refusal(after, self.needs):
            self.touched = True
            self._count_free(before, old, -1)
            self._count_free(after, new, 1)

    def news(self) -> RoomForNeeds | None:
        self.touched, told = False, self._told
        if told and (told.pools, told.whole) == (self._possible, self._whole):
            now = (self._free, self._unmarked, self._refusals)
            if (told.free, told.unmarked, told.refusals) == now or self._has_plenty(told):
                return None
        self._told = self.report()
        return self._told

    def report(self) -> RoomForNeeds:
        return RoomForNeeds(
            needs=self.needs,
            free=self._free,
            unmarked=self._unmarked,
            possible=sum(self._possible.values()),
            pools=self._possible,
            whole=self._whole,
            refusals=self._refusals,
        )

    def _has_plenty(self, told: RoomForNeeds) -> bool:
        """While there is plenty of room, the feeder need not hear of each task that takes some."""
        return told.unmarked != self._unmarked and all(
            (tasks := self._unmarked.get(pool, 0)) == told.unmarked.get(pool)
            or (tasks > PLENTY and abs(tasks - told.unmarked.get(pool, 0)) <= tasks // 8)
            for pool in {**self._unmarked, **told.unmarked}
        )

    def _count_free(self, node: NodeView, fits: tuple[int, int], sign: int) -> None:
        free, unmarked = fits
        self._free += sign * free
        if unmarked:
            _add(self._unmarked, node.pool, sign * unmarked)
        else:
            _add(self._refusals, "earmark" if free else "busy", sign)


def _fits(node: NodeView, room: Room) -> tuple[int, int]:
    """How many tasks fit now, and how many of them outside its earmarks."""
    if not node.free.holds(room):
        return 0, 0
    free = node.free.count(room)
    return free, node.unmarked.count(room) if node.earmarks else free


def _add(counts: dict[str, int], key: str, change: int) -> None:
    if count := counts.pop(key, 0) + change:
        counts[key] = count


class Survey:
    def __init__(self) -> None:
        self._tallies: dict[Needs, _Tally] = {}
        self._touched = False

    def watch(self, needs: Needs, nodes: Iterable[NodeView]) -> None:
        tally = self._tallies[needs] = _Tally(needs)
        for node in nodes:
            tally.count(node, 1)
        self._touched = True

    def unwatch(self, unwanted: Collection[Needs] | None = None) -> None:
        for needs in list(self._tallies) if unwanted is None else unwanted:
            self._tallies.pop(needs, None)

    def replace(self, before: NodeView | None, after: NodeView | None) -> None:
        self._touched = True
        if before and after and before.is_filtered_like(after):
            for tally in self._tallies.values():
                tally.reload(before, after)
            return
        for tally in self._tallies.values():
            if before:
                tally.count(before, -1)
            if after:
                tally.count(after, 1)

    def changes(self) -> tuple[RoomForNeeds, ...]:
        tallies, self._touched = self._tallies.values() if self._touched else (), False
        return tuple(news for tally in tallies if tally.touched and (news := tally.news()))

    def everything(self) -> tuple[RoomForNeeds, ...]:
        return tuple(tally.report() for tally in self._tallies.values())
