"""Events that the census publishes."""

from runrig_shared import keys
from runrig_shared.events.apps import Pace
from runrig_shared.events.base import Count, Event, Reply, StreamEvent, Word
from runrig_shared.events.values import NodeInfo


class NodesChanged(StreamEvent):
    """The nodes of one shard."""

    shard: Count
    nodes: tuple[NodeInfo, ...] = ()

    @property
    def key(self) -> str:
        return keys.shard(self.shard)


class SpeedsChanged(StreamEvent):
    """All app versions that have run often enough to judge a node that has not run them.

    A pace here is of seconds times the peak FLOPS of what ran it, for each operation.
    """

    versions: tuple[tuple[str, Pace], ...] = ()

    @property
    def key(self) -> str:
        return keys.SPEEDS


class NodeWelcomed(Event):
    """Tells an agent how often to speak, and how much memory its node offers."""

    node: Word
    interval: float
    memory: int

    @property
    def key(self) -> str:
        return keys.to_node(self.node)


class NodeDismissed(Event):
    """Tells an agent that its node is no longer part of the cluster."""

    node: Word

    @property
    def key(self) -> str:
        return keys.to_node(self.node)


class NodesListed(Reply):
    nodes: tuple[NodeInfo, ...]
