"""For each distinct set of needs, the room that this scheduler's nodes have, kept by changes."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from runrig_scheduler import filters
from runrig_scheduler.view import NodeView
from runrig_shared.events.scheduler import RoomForNeeds
from runrig_shared.events.values import Needs
from runrig_shared.room import Room

PLENTY = 32


@dataclass
class _Tally:
    free: int = 0
    earmarked: int = 0
    possible: int = 0
    pools: Counter[str] = field(default_factory=Counter)
    whole: Room = field(default_factory=Room)
    refusals: Counter[str] = field(default_factory=Counter)
    told: RoomForNeeds | None = None
    touched: bool = True

    def count(self, node: NodeView, needs: Needs, sign: int) -> None:
        self.touched = True
        if code := filters.refusal(node, needs):
            self.refusals[code] += sign
            return
        room = needs.room_on(node.info.capacity)
        possible = sign * node.info.capacity.count(room)
        self.possible += possible
        self.pools[node.pool] += possible
        if needs.whole:
            self.whole = self.whole.plus(room, sign)
        self._count_free(node, room, sign)

    def reload(self, before: NodeView, after: NodeView, needs: Needs) -> None:
        """Only the room in use has changed, which is by far the commonest change."""
        room = needs.room_on(after.info.capacity)
        if (before.free.holds(room) or after.free.holds(room)) and not filters.refusal(
            after, needs
        ):
            self._count_free(before, room, -1)
            self._count_free(after, room, 1)

    def _count_free(self, node: NodeView, room: Room, sign: int) -> None:
        free = node.free.count(room)
        unmarked = node.free.minus(node.earmarked()).count(room) if node.earmarks else free
        self.free += sign * free
        self.earmarked += sign * (free - unmarked)
        if not unmarked:
            self.refusals["earmark" if free else "busy"] += sign
        self.touched = True

    def much_as_told(self) -> bool:
        """While there is plenty of room, the feeder need not hear of each task that takes some."""
        if (told := self.told) is None or told.pools != +self.pools:
            return False
        unmarked = self.free - self.earmarked
        return unmarked > PLENTY and abs(unmarked - told.free + told.earmarked) <= unmarked // 8

    def report(self, needs: Needs) -> RoomForNeeds:
        return RoomForNeeds(
            needs=needs,
            free=self.free,
            earmarked=self.earmarked,
            possible=self.possible,
            pools={pool: count for pool, count in self.pools.items() if count},
            whole=self.whole,
            refusals={code: count for code, count in self.refusals.items() if count},
        )


class Survey:
    def __init__(self) -> None:
        self._tallies: dict[Needs, _Tally] = {}
        self._touched = False

    def watch(self, needs: Needs, nodes: Iterable[NodeView]) -> None:
        tally = self._tallies[needs] = _Tally()
        for node in nodes:
            tally.count(node, needs, 1)
        self._touched = True

    def unwatch(self, unwanted: Collection[Needs] | None = None) -> None:
        for needs in list(self._tallies) if unwanted is None else unwanted:
            self._tallies.pop(needs, None)

    def replace(self, before: NodeView | None, after: NodeView | None) -> None:
        reloaded = before and after and before.is_filtered_like(after)
        for needs, tally in self._tallies.items():
            if reloaded and before and after:
                tally.reload(before, after, needs)
                continue
            if before:
                tally.count(before, needs, -1)
            if after:
                tally.count(after, needs, 1)
        self._touched = True

    def changes(self) -> tuple[RoomForNeeds, ...]:
        changed = []
        for needs, tally in self._tallies.items() if self._touched else ():
            if tally.touched and not tally.much_as_told():
                report = tally.report(needs)
                if tally.told is None or vars(report) != vars(tally.told):
                    tally.told = report
                    changed.append(report)
            tally.touched = False
        self._touched = False
        return tuple(changed)

    def everything(self) -> tuple[RoomForNeeds, ...]:
        return tuple(tally.report(needs) for needs, tally in self._tallies.items())
