"""A node as a scheduler sees it."""

from typing import NamedTuple

from runrig_shared.events.orchestrator import NodeLoad
from runrig_shared.events.values import NodeInfo
from runrig_shared.room import Room, total


class NodeView(NamedTuple):
    info: NodeInfo
    load: NodeLoad
    free: Room

    @classmethod
    def of(cls, info: NodeInfo, load: NodeLoad) -> "NodeView":
        return cls(info, load, info.capacity.minus(total(held.room for held in load.holdings)))

    def free_for(self, job: int | None) -> Room:
        """The free room, less what is earmarked for another job."""
        earmark = self.load.earmark
        return self.free.minus(earmark.room) if earmark and earmark.job != job else self.free
