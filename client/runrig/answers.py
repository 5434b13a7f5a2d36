"""What `Client` gives back. The fields are those of the command line's JSON.

Sizes are bytes, durations are seconds, and moments are Unix time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from runrig_shared.answers.cluster import (
    AppVersion,
    Branch,
    Config,
    Load,
    PipelineLoad,
    PoolLoad,
    ResourceLoad,
    Service,
    Shares,
    Speed,
    Status,
    Usage,
    UserLoad,
)
from runrig_shared.answers.contracts import Attempt, Iteration, Move, Performance, Violation
from runrig_shared.answers.idle_gpus import IdleGpuLoad
from runrig_shared.answers.job_details import JobDescription, JobDetails, Reason, Task, Why
from runrig_shared.answers.jobs import Counts
from runrig_shared.answers.nodes import (
    Amounts,
    Credit,
    Fleet,
    Gpu,
    Invitation,
    Node,
    ProvidedNode,
    Provider,
    Standing,
)
from runrig_shared.answers.reservations import Reservation
from runrig_shared.answers.storage import Deleted, JobStorage, Storage, UserStorage
from runrig_shared.answers.use import (
    EfficiencyReport,
    IdleGpu,
    JobEfficiency,
    JobUse,
    Suggestion,
    UsePoint,
    UserEfficiency,
)
from runrig_shared.answers.users import User
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import State

__all__ = [
    "Added",
    "Amounts",
    "AppVersion",
    "Attempt",
    "Branch",
    "Config",
    "Counts",
    "Credit",
    "Deleted",
    "EfficiencyReport",
    "Fetched",
    "Fleet",
    "Gpu",
    "IdleGpu",
    "IdleGpuLoad",
    "Invitation",
    "Iteration",
    "JobDescription",
    "JobDetails",
    "JobEfficiency",
    "JobStorage",
    "JobUse",
    "Load",
    "Move",
    "Node",
    "Performance",
    "PipelineLoad",
    "PoolLoad",
    "ProvidedNode",
    "Provider",
    "Reason",
    "Reservation",
    "ResourceLoad",
    "Service",
    "Shares",
    "Speed",
    "Standing",
    "State",
    "Status",
    "Storage",
    "Suggestion",
    "Task",
    "Usage",
    "UsePoint",
    "User",
    "UserEfficiency",
    "UserLoad",
    "UserStorage",
    "Violation",
    "Why",
]


@dataclass(frozen=True)
class Added:
    """The items that an open job took. Iterating over it gives their indices, in order."""

    job: int
    count: int
    indices: str  # such as "4-9"

    def __iter__(self) -> Iterator[int]:
        return iter(IndexSet.parse(self.indices) if self.count else ())


@dataclass(frozen=True)
class Fetched:
    job: int
    state: State
    folder: str
    tasks: int
    files: int
    bytes: int
    unchanged: int
    running: list[int] | None = None  # any tasks whose files are only their outputs so far
