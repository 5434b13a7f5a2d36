"""Answers that list jobs, or say how they stand."""

from dataclasses import dataclass

from runrig_shared.job.states import State


@dataclass(frozen=True)
class Counts:
    """A job's tasks, by state."""

    total: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


@dataclass(frozen=True)
class JobSummary:
    """How a job stands."""

    id: int
    name: str
    user: str
    state: State
    sweep: bool
    reason: str  # why it is held, or was stopped
    held_for_failures: bool
    tasks: Counts
    submitted: float
    started: float | None
    ended: float | None
    open: bool  # it may yet get more items
    pipeline: int | None  # the one that it is a stage of
    cached: int  # of the tasks that succeeded, those that did not have to run


@dataclass(frozen=True)
class Jobs:
    jobs: list[JobSummary]


@dataclass(frozen=True)
class JobsPage(Jobs):
    """To get the next page, give `next` as `before`. It is null on the last page."""

    next: int | None


@dataclass(frozen=True)
class Submitted(JobSummary):
    """`created` is false if a job had this key already."""

    created: bool


@dataclass(frozen=True)
class Accepted(Submitted):
    notices: list[str]
    dependents: list[JobSummary]  # the jobs that a retry submitted along with it


@dataclass(frozen=True)
class AcceptedBatch:
    jobs: list[Submitted]
    notices: list[str]
