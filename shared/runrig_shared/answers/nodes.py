"""Answers about nodes, their credit, and the invitations by which they join."""

from dataclasses import dataclass, field
from typing import Literal

from runrig_shared.answers.reservations import Reservation
from runrig_shared.job.states import NodeState


@dataclass(frozen=True)
class Gpu:
    uuid: str
    vendor: str
    name: str
    memory: int
    flops: float
    mig: bool
    cpu: bool
    foreign_memory: int
    capability: str | None
    driver: str | None
    cuda: str | None
    opencl: str | None
    idle_since: float | None  # if tasks hold it, and have left it idle for a minute or more


@dataclass(frozen=True)
class Standing:
    """An untrusted node's record. A version goes by its id, which for commands is empty."""

    approved: bool
    credit: float
    recent_credit: float  # a day
    valid: int
    unchecked: int  # accepted with no comparison
    invalid: int
    errors: int
    missed: int  # deadlines
    streaks: dict[str, int]  # valid results in a row, by version
    longest_streak: int  # ever, with any one version
    offences: dict[str, int]
    quota: int | None  # tasks that it may be sent in a day
    reliable: list[str]  # versions


@dataclass(frozen=True)
class Amounts:
    cpus: int | float  # With `int` named, pydantic leaves a whole number as one.
    memory: int
    gpus: int | float


@dataclass(frozen=True)
class GpuPart:
    """`share` is 1 for a whole GPU. `memory` is what is reserved on a shared one."""

    uuid: str
    share: int | float
    memory: int


@dataclass(frozen=True)
class JobOnNode(Amounts):
    """What one job holds on one node."""

    job: int
    name: str
    user: str
    tasks: int
    reserves: bool
    on_gpus: list[GpuPart]


@dataclass(frozen=True)
class Node:
    """It has `used` and `jobs` only if its load was asked for, and `reservation` if it has one."""

    name: str
    state: NodeState
    reason: str
    drained: bool  # by an administrator
    pool: str
    trusted: bool
    owner: str
    team: str | None
    cpus: float
    memory: int
    gpus: list[Gpu]
    platform: str | None
    connected: bool
    enforcement: str
    container_runtime: str  # empty if it has none
    labels: dict[str, str]
    resources: dict[str, int]  # how many it has of each counted resource
    only_for: str | None
    standing: Standing | None  # None for a trusted node
    used: Amounts | None = None
    jobs: list[JobOnNode] | None = None
    reservation: Reservation | None = None  # the one under way, or else the next


@dataclass(frozen=True)
class Fleet:
    """The speed of one CPU, in FLOPS, over the nodes whose claims count."""

    nodes: int
    mean: float
    deviation: float
    percentiles: dict[str, float]
    cap: float  # on what an untrusted node may claim


@dataclass(frozen=True)
class NodesPage:
    """To get the next page, give `next` as `after`. It is null on the last page."""

    nodes: list[Node]
    fleet: Fleet
    next: str | None


@dataclass(frozen=True)
class Credit:
    name: str
    total: float
    recent: float  # a day


@dataclass(frozen=True)
class CreditPage:
    """To get the next page, give `next` as `offset`. It is null on the last page."""

    by: Literal["node", "user", "team"]
    credit: list[Credit]
    next: int | None


@dataclass(frozen=True)
class Invitation:
    """It has `token`, `broker` and `notices` only when it has just been made."""

    id: str
    uses_left: int
    expires: float | None
    owner: str | None  # None where each joiner is an owner of its own
    team: str | None
    untrusted: bool
    public: bool
    approve: bool
    token: str | None = field(default=None, repr=False)
    broker: str | None = None  # HOST:PORT, for a tunnel to forward to
    notices: list[str] | None = None


@dataclass(frozen=True)
class Invitations:
    invites: list[Invitation]


@dataclass(frozen=True)
class ProvidedNode:
    """Only administrators get its `handle`, and the `problem` in stopping it."""

    name: str
    phase: str  # starting, queued, joining, running or stopping
    since: float
    handle: str | None
    problem: str


@dataclass(frozen=True)
class Provider:
    name: str
    kind: str
    max_nodes: int
    nodes: list[ProvidedNode]
    failures: int  # in a row
    retry_at: float | None  # while it is backing off
    problem: str


@dataclass(frozen=True)
class Providers:
    providers: list[Provider]
