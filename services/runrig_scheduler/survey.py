"""For each distinct set of needs, the room that this scheduler's nodes have, kept by changes."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from runrig_scheduler import filters
from runrig_scheduler.view import NodeView
from runrig_shared.events.scheduler import RoomForNeeds
from runrig_shared.events.values import Needs

PLENTY = 32


@dataclass
class _Tally:
    free: int = 0
    possible: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    told: RoomForNeeds | None = None

    def count(self, node: NodeView, needs: Needs, sign: int) -> None:
        if not (code := filters.refusal(node, needs)):
            room = needs.room_on(node.info.capacity)
            free = node.free_for(None).count(room)
            self.possible += sign * node.info.capacity.count(room)
            self.free += sign * free
            code = None if free else "earmark" if node.free.holds(room) else "busy"
        if code:
            self.refusals[code] += sign

    def much_as_told(self) -> bool:
        """While there is plenty of room, the feeder need not hear of each task that takes some."""
        if (told := self.told) is None or told.possible != self.possible:
            return False
        return self.free > PLENTY and abs(self.free - told.free) <= self.free // 8

    def report(self, needs: Needs) -> RoomForNeeds:
        refusals = dict(+self.refusals)
        return RoomForNeeds(needs=needs, free=self.free, possible=self.possible, refusals=refusals)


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
        for needs, tally in self._tallies.items():
            if before:
                tally.count(before, needs, -1)
            if after:
                tally.count(after, needs, 1)
        self._touched = True

    def changes(self) -> tuple[RoomForNeeds, ...]:
        changed = []
        for needs, tally in self._tallies.items() if self._touched else ():
            if not tally.much_as_told() and (report := tally.report(needs)) != tally.told:
                tally.told = report
                changed.append(report)
        self._touched = False
        return tuple(changed)

    def everything(self) -> tuple[RoomForNeeds, ...]:
        return tuple(tally.report(needs) for needs, tally in self._tallies.items())
