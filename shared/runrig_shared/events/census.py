"""Events that the census publishes."""

from typing import Literal

from pydantic import Field

from runrig_shared import routing_keys
from runrig_shared.answers.nodes import Credit, Standing
from runrig_shared.events.apps import Pace
from runrig_shared.events.base import Count, Event, Reply, StreamEvent, Word
from runrig_shared.events.ranks import Link, Speed
from runrig_shared.events.untrusted import FleetSpeeds
from runrig_shared.events.values import NodeInfo


class NodesChanged(StreamEvent):
    """Describes the nodes of one shard: their sizes, pools, states, speeds and trust."""

    KEY = routing_keys.shard("{shard}")

    shard: Count
    nodes: tuple[NodeInfo, ...] = ()


class SpeedsChanged(StreamEvent):
    """Gives app versions' speeds over all nodes, and the statistics of nodes' speeds.

    A pace here is the seconds of an operation, times the peak FLOPS of what ran it.
    """

    KEY = routing_keys.SPEEDS

    versions: tuple[tuple[str, Pace], ...] = ()
    fleet: FleetSpeeds = FleetSpeeds()


class MeasuresChanged(StreamEvent):
    """Gives the measured speeds of trusted nodes, and of the links between them."""

    KEY = routing_keys.MEASURES

    speeds: tuple[Speed, ...] = ()
    links: tuple[Link, ...] = ()


class MeasureOrdered(Event):
    """Tells a node to time its arithmetic, to listen for another node, or to time their link."""

    KEY = routing_keys.to_node("{node}")

    node: Word
    ticket: Word
    what: Literal["speed", "listen", "link"]
    address: str = ""
    port: int = 0


class NodeWelcomed(Event):
    """Tells an agent how often to speak, and how much memory its node offers."""

    KEY = routing_keys.to_node("{node}")

    node: Word
    interval: float
    memory: int


class NodeDismissed(Event):
    """Tells an agent that its node is no longer part of the cluster."""

    KEY = routing_keys.to_node("{node}")

    node: Word


class JudgementsTaken(Event):
    """Confirms that the census has stored the judgements up to this number."""

    KEY = routing_keys.inbox("orchestrator")

    through: Count


class NodesListed(Reply):
    """Gives a page of nodes, with the records of the untrusted ones."""

    VERSION = 2
    nodes: tuple[NodeInfo, ...]
    standings: dict[str, Standing] = Field(default_factory=dict)  # by id
    fleet: FleetSpeeds = FleetSpeeds()
    next: str | None = None  # for `after`, if there are more


class CreditShown(Reply):
    """Gives a page of the credit of nodes, users or teams."""

    VERSION = 2
    by: Literal["node", "user", "team"]
    rows: tuple[Credit, ...]  # the greatest total first
    next: int | None = None  # for `offset`, if there are more
