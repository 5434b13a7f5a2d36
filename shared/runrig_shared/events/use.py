"""Requests to the orchestrator for what jobs have used, and its replies."""

from typing import NamedTuple

from runrig_shared.answers.use import IdleGpu, UsePoint
from runrig_shared.events.base import Count, Reply, Request
from runrig_shared.events.jobs import EncodedSpec
from runrig_shared.events.orchestrator import JobSummary


class Use(NamedTuple):
    """What attempts used and reserved, times seconds. A pair leaves out what was not measured."""

    cpu_used: float = 0.0
    cpu_reserved: float = 0.0
    memory_used: float = 0.0
    memory_reserved: float = 0.0
    gpu_used: float = 0.0
    gpu_reserved: float = 0.0
    most_cpus: float = 0.0  # The mean of the busiest attempt.
    peak_gpu_memory: int = 0

    def plus(self, other: "Use") -> "Use":
        return Use(
            self.cpu_used + other.cpu_used,
            self.cpu_reserved + other.cpu_reserved,
            self.memory_used + other.memory_used,
            self.memory_reserved + other.memory_reserved,
            self.gpu_used + other.gpu_used,
            self.gpu_reserved + other.gpu_reserved,
            max(self.most_cpus, other.most_cpus),
            max(self.peak_gpu_memory, other.peak_gpu_memory),
        )


class ShowUse(Request):
    """Asks what a job has used, in all and over time. Answered by `use-shown`."""

    OWNER = "orchestrator"

    job: Count


class UseShown(Reply):
    """Gives what a job has used, and the GPUs that it holds idle."""

    job: JobSummary
    spec: EncodedSpec  # with no environment
    use: Use
    longest: float  # these two are over the attempts that ended by themselves
    peak_memory: int
    idle_gpus: tuple[IdleGpu, ...] = ()
    step: float
    points: tuple[UsePoint, ...]


class ListUse(Request):
    """Asks what the jobs that ran in a period used. Answered by `use-listed`."""

    OWNER = "orchestrator"

    since: float
    until: float
    user: str | None = None
    project: str | None = None
    after: Count = 0  # a job's id


class UseOfJob(NamedTuple):
    job: int
    user: str
    name: str
    use: Use


class UseListed(Reply):
    """Gives a page of jobs, each with what it has used."""

    jobs: tuple[UseOfJob, ...]
    next: int | None  # for `after`, if there may be more
