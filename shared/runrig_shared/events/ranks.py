"""Values about tasks over several nodes, which events of several publishers carry."""

from typing import Literal, NamedTuple

from pydantic import Field

from runrig_shared.events.base import Model
from runrig_shared.events.hardware import Short


class Contract(Model):
    model: Short  # as `--contract` gave it
    action: Literal["report", "cancel", "migrate"] = "report"
    gain: float = Field(default=0.3, ge=0, lt=1)  # the part of its time that a move must save


class Peer(NamedTuple):
    """One rank, as the others reach it."""

    name: str  # its node's
    address: str
    port: int  # free when it was prepared


class Site(NamedTuple):
    """A node that has, or could have, one rank of a task."""

    node: str
    name: str
    millicpus: int  # of the rank
    flops: float  # of one CPU, by the node's own first benchmark


class Link(NamedTuple):
    source: str
    sink: str
    latency: float  # seconds, one way
    bandwidth: float  # bytes a second
    at: float  # by the wall clock. Both figures are 0 where it could not be measured


class Speed(NamedTuple):
    node: str
    flops: float  # of one CPU, multiplying matrices of doubles; 0 where it could not be measured
    at: float
