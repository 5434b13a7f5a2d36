"""Answers about what users and their jobs have stored. Sizes are bytes."""

from dataclasses import dataclass

from runrig_shared.job.states import State


@dataclass(frozen=True)
class UserStorage:
    """A file counts once, however many jobs have it. `unused` is the part of `files` in none."""

    user: str
    total: int
    logs: int
    files: int
    unused: int


@dataclass(frozen=True)
class JobStorage:
    """`files` is its inputs, outputs and checkpoints, which other jobs may have too."""

    job: int
    user: str
    name: str
    state: State
    total: int
    logs: int
    files: int
    kept: bool


@dataclass(frozen=True)
class Storage:
    """Each list has the largest first. `per_user` is null if there is no cap."""

    per_user: int | None
    users: list[UserStorage]
    jobs: list[JobStorage]
    more_jobs: int


@dataclass(frozen=True)
class Deleted:
    """`held` is what no job refers to, but an upload, a running task or a backup may yet need."""

    jobs: list[int]
    freed: int
    held: int
