"""Answers about what jobs used of what they reserved."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Efficiency:
    """Each ratio is what was used over what was reserved, or null if nothing was measured.

    The hours are what was reserved while it was measured.
    """

    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    cpu_hours: float | None
    memory_gb_hours: float | None
    gpu_hours: float | None


@dataclass(frozen=True)
class UserEfficiency(Efficiency):
    user: str
    jobs: int


@dataclass(frozen=True)
class JobEfficiency(Efficiency):
    job: int
    user: str
    name: str


@dataclass(frozen=True)
class EfficiencyReport:
    """Whatever left the most unused comes first. `users` counts the `more_jobs` left out too."""

    users: list[UserEfficiency]
    jobs: list[JobEfficiency]
    more_jobs: int


@dataclass(frozen=True)
class UsePoint:
    """What one task used in the step that begins `at`: the mean CPUs and GPUs, the most memory."""

    at: float
    cpus: float
    cpus_reserved: float
    memory: int | None
    memory_reserved: int
    gpus: float | None
    gpu_memory: int | None


@dataclass(frozen=True)
class Suggestion:
    """A better value for an option, as `submit` takes it."""

    option: str
    value: str
    text: str


@dataclass(frozen=True)
class IdleGpu:
    node: str
    uuid: str
    since: float


@dataclass(frozen=True)
class JobUse(Efficiency):
    """What a job has used. `points` are `step` seconds apart, where it ran."""

    job: int
    peak_gpu_memory: int | None
    idle_gpus: list[IdleGpu]
    suggestions: list[Suggestion]
    step: float
    points: list[UsePoint]
