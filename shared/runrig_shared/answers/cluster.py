"""Answers about the whole cluster: its health, load, configuration, shares and apps."""

from dataclasses import dataclass
from typing import Any, Literal

from runrig_shared.answers.idle_gpus import IdleGpuLoad
from runrig_shared.answers.nodes import Amounts
from runrig_shared.answers.reservations import Reservation


@dataclass(frozen=True)
class Empty:
    """The request was carried out, and there is nothing to add."""


@dataclass(frozen=True)
class Service:
    """Only the broker has `alarm`, which says that it is short of memory or disk."""

    name: str
    pid: int | None
    healthy: bool
    problem: str
    sender: str | None = None
    counters: dict[str, float] | None = None
    alarm: bool | None = None


@dataclass(frozen=True)
class ObjectStore:
    """`problem` is why its latest request failed. `unmoved` files are only on the gateway."""

    url: str
    problem: str
    unmoved: int


@dataclass(frozen=True)
class Status:
    """`warnings` say what is wrong, though the services go on working."""

    url: str
    fingerprint: str | None
    version: str
    time: float
    free_disk: int | None
    warnings: list[str]
    services: list[Service]
    object_store: ObjectStore | None = None


@dataclass(frozen=True)
class PoolLoad:
    name: str
    used: Amounts
    capacity: Amounts
    nodes: dict[str, int]  # by state, as are the counts below


@dataclass(frozen=True)
class UserLoad:
    name: str
    used: Amounts
    jobs: dict[str, int]
    tasks: dict[str, int]


@dataclass(frozen=True)
class ResourceLoad:
    """A counted resource. Waiting jobs are counted only for one of the whole cluster."""

    name: str
    on_nodes: bool  # Nodes declare it, and these are their sums.
    total: int
    used: int
    waiting_jobs: int | None


@dataclass(frozen=True)
class PipelineLoad:
    id: int
    name: str
    user: str
    stages: int
    jobs: dict[str, int]  # those of its stages that have not ended, by state


@dataclass(frozen=True)
class Load:
    used: Amounts
    capacity: Amounts
    nodes: dict[str, int]
    jobs: dict[str, int]
    tasks: dict[str, int]
    pools: list[PoolLoad]
    users: list[UserLoad]  # those who hold the most first
    throughput: dict[str, float]  # attempts a second that lately succeeded, and that failed
    resources: list[ResourceLoad]
    reservations: list[Reservation]  # the soonest first
    pipelines: list[PipelineLoad]  # the oldest few that have not ended
    idle_gpus: list[IdleGpuLoad]  # the longest idle first


@dataclass(frozen=True)
class Config:
    text: str  # TOML, with the defaults filled in
    config: dict[str, Any]  # the same, parsed
    version: int


@dataclass(frozen=True)
class Paused:
    running: int
    settled: bool  # no allocation is left


@dataclass(frozen=True)
class Branch:
    """A branch of the share tree. Its targets are parts of the whole."""

    path: str
    name: str
    depth: int
    kind: str
    shares: int
    configured: float
    long_target: float
    short_target: float
    actual: float
    usage: float
    running: int
    waiting: int


@dataclass(frozen=True)
class Shares:
    version: int
    half_life: float
    branches: list[Branch]


@dataclass(frozen=True)
class Usage:
    period: str | None
    user: str | None
    project: str | None
    cpu_hours: float
    memory_gb_hours: float
    gpu_hours: float
    io_gb: float


@dataclass(frozen=True)
class UsageReport:
    usage: list[Usage]


@dataclass(frozen=True)
class Speed:
    node: str
    device: str
    flops: float


@dataclass(frozen=True)
class AppVersion:
    id: str
    app: str
    platform: str
    number: int
    plan_class: str
    files: str
    main: str
    state: Literal["current", "superseded", "deprecated"]
    added: float
    added_by: str
    speeds: list[Speed]


@dataclass(frozen=True)
class AppVersions:
    versions: list[AppVersion]


@dataclass(frozen=True)
class BusEvents:
    events: list[dict[str, Any]]


@dataclass(frozen=True)
class Published:
    published: int
