"""Answers that carry tasks' output and results, or confirm an open job's items."""

from dataclasses import dataclass

from runrig_shared.answers.jobs import JobSummary
from runrig_shared.job.index_ranges import Runs
from runrig_shared.job.states import State, Stream

PARTIAL = b".runrig-partial"  # It ends the name of a file that was copied while half written.
STILL_OPEN_NAMED = 20


@dataclass(frozen=True)
class Piece:
    """In JSON, `data` is in base64."""

    task: int
    stream: Stream
    data: bytes


@dataclass(frozen=True)
class OutputPage:
    """To get the next page, give `next` as `cursor`. It is null on the last page."""

    pieces: list[Piece]
    next: str | None
    caught_up: bool  # the next output has yet to be written
    job: JobSummary


@dataclass(frozen=True)
class TaskOutputs:
    """The files that one rank of a task left."""

    index: int
    rank: int
    state: State
    manifest: str


@dataclass(frozen=True)
class OutputsPage:
    """To get the next page, give `next` as `first`. It is null on the last page."""

    tasks: list[TaskOutputs]
    next: int | None
    running: list[int]  # the page's tasks that may have outputs so far


@dataclass(frozen=True)
class RankSoFar:
    """The files that one rank of a running task has made."""

    rank: int
    manifest: str  # empty if there are none yet
    still_open: list[str]  # the first few that the task was writing
    problem: str  # why a file was left out, if any was


@dataclass(frozen=True)
class OutputsSoFar:
    index: int
    ranks: list[RankSoFar]


@dataclass(frozen=True)
class ItemsAdded:
    """`first` is the first item's index, or null if the backlog was full and none was taken."""

    first: int | None
    job: JobSummary


@dataclass(frozen=True)
class Withdrawn:
    tasks: Runs


@dataclass(frozen=True)
class Printed:
    """Part of an attempt's stderr. In JSON, `data` is in base64."""

    task: int
    attempt: int
    offset: int
    data: bytes


@dataclass(frozen=True)
class ResultsPage:
    """An open job's results, as columns. To get more, give `next` as `after`.

    In JSON, output is in base64. It is null if it is too large for a page.
    """

    job: JobSummary
    next: int
    started_below: int  # the first index that has not gone to a node, of the tasks with no parents
    running: list[int]  # given only if the job has tasks with parents
    dropped: Runs | None  # the tasks cancelled with no result, unless the reader knows them all
    indices: list[int]
    attempts: list[int]
    outcomes: list[str]
    exit_codes: list[int | None]
    details: list[str]
    stdouts: list[bytes | None]
    stderrs: list[bytes | None]
    printed: list[Printed]  # given only if `printed_after` is
    next_printed: int | None  # give it as `printed_after`
