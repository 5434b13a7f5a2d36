"""Reads a job's output in index order, a bounded page at a time, from a cursor."""

from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_gateway.context import Call
from runrig_gateway.core import Log
from runrig_shared import limits
from runrig_shared.answers.output import Piece
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.gateway import ListTasks
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.views import RankView, TasksListed, TaskView
from runrig_shared.job.process import print_marks
from runrig_shared.job.states import ENDED, Stream
from runrig_shared.units import format_size

PAGE_BYTES = 2 << 20
FEW_TASKS, MOST_TASKS = 16, 1000  # in one listing


class Cursor(NamedTuple):
    task: int = 0
    attempt: int = 0
    stdout: int = 0  # bytes of that attempt already given
    stderr: int = 0
    rank: int = 0  # whose bytes those are

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        parts = text.split(".")
        if len(parts) != len(cls._fields) or not all(
            part.isdecimal() and len(part) < 19 for part in parts
        ):
            raise BadInput("that is not a cursor from an earlier page")
        return cls(*map(int, parts))

    def __str__(self) -> str:
        return ".".join(map(str, self))


@dataclass
class Reader:
    call: Call
    job: int
    streams: tuple[Stream, ...]
    cursor: Cursor = field(default=Cursor())
    task: int | None = None
    attempt: int | None = None
    follow: bool = False  # stop at an unfinished task, rather than pass it
    live: bool = True  # give an attempt's output before it is known to be the last
    rank: int | None = None
    tail: int | None = None  # begin each stream this many bytes from its end
    marked: bool = False  # keep the marks that tell a function's stdout from its stderr
    pieces: list[Piece] = field(default_factory=list)
    done: bool = False
    blocked: bool = False  # an unfinished task holds up the rest
    _budget: int = 0
    _unmarks: bool = False

    async def read(self) -> JobSummary:
        """Replace `pieces` with the next page."""
        self.pieces, self._budget = [], PAGE_BYTES
        # A page that ended inside a task was full, so a few tasks may well fill this one.
        limit = FEW_TASKS if self.cursor.attempt else MOST_TASKS
        while True:
            job, has_room = await self._read_tasks(limit)
            if not has_room or limit == MOST_TASKS:
                return job
            limit = min(MOST_TASKS, 4 * limit)

    async def _read_tasks(self, limit: int) -> tuple[JobSummary, bool]:
        """Add to the page, and say whether later tasks could add more."""
        first = self.cursor.task if self.task is None else self.task
        # While one task holds up the rest, there is no need to fetch them again and again.
        listed = await self._list(first, 1 if self.blocked or self.task is not None else limit)
        self.blocked, self._unmarks = False, listed.function and not self.marked
        if self.task is not None and [view.task for view in listed.tasks] != [self.task]:
            raise Refused("not-found", f"job {self.job} has no task {self.task}")
        if self.attempt and not listed.job.sweep and not listed.tasks[0].attempts:
            raise Refused("not-found", f"job {self.job} has had no attempt {self.attempt}")
        for view in listed.tasks:
            if self.rank and view.attempts and self.rank >= (count := len(view.ranks) or 1):
                raise Refused(
                    "not-found", f"job {self.job} has no rank {self.rank}: its last is {count - 1}"
                )
            if view.task != self.cursor.task:
                self.cursor = Cursor(view.task)
            if not await self._read_task(view):
                return listed.job, False
        waits = self.follow and listed.job.state not in ENDED
        if listed.next is None and self.task is None and waits and listed.job.open:
            self.cursor, self.blocked = Cursor(listed.job.tasks.total + 1), True
        elif listed.next is None or self.task is not None:
            self.done = True
        else:
            self.done = listed.next >= listed.untouched_from and not waits
            self.cursor = Cursor(listed.next)
        return listed.job, not (self.done or self.blocked)

    async def _list(self, first: int, limit: int, attempt: int | None = None) -> TasksListed:
        request = ListTasks(
            caller=self.call.user.caller,
            job=self.job,
            first=first,
            limit=limit,
            attempt=attempt or self.attempt,
            output=True,
        )
        return await self.call.gateway.runtime.ask(request, TasksListed)

    async def _read_task(self, view: TaskView) -> bool:
        """Read a task's output, and say whether the reader can move on to the next task."""
        begun = self.cursor.attempt
        if begun and begun != shown_attempt(view):  # finish the attempt that was being followed
            (earlier,) = (await self._list(view.task, 1, begun)).tasks
            if not self._read_attempt(earlier):
                return False
            self.cursor = Cursor(view.task)
        final = view.state in ENDED
        if (final or self.live) and not self._read_attempt(view):
            return False
        self.blocked = self.follow and not final
        return not self.blocked

    def _read_attempt(self, view: TaskView) -> bool:
        """Read an attempt's output so far, and say whether all of it fitted in the page."""
        attempt = shown_attempt(view)
        if not attempt or view.job is None or view.node_id is None:
            return True
        if not view.ranks:
            return self._read_streams(view, view, attempt)
        for rank in range(self.cursor.rank, len(view.ranks)) if self.rank is None else (self.rank,):
            if rank != self.cursor.rank:
                self.cursor = Cursor(view.task, attempt, rank=rank)
            if not self._read_streams(view, view.ranks[rank], attempt):
                return False
            if self.follow and view.ranks[rank].outcome is None:  # it may write more
                break
        return True

    def _read_streams(self, view: TaskView, source: TaskView | RankView, attempt: int) -> bool:
        assert view.job is not None
        assert source.node_id is not None
        for stream in self.streams:
            offset, size = getattr(self.cursor, stream), getattr(source, f"{stream}_size")
            log = Log(view.job, view.ran_as, attempt, source.node_id, stream)
            inline = size is not None and size <= limits.INLINE_OUTPUT
            if self.tail and not offset:
                offset = max(0, (size if inline else self.call.gateway.logs.size(log)) - self.tail)
            if inline:
                data = getattr(source, stream)[offset:]
            else:
                data = self.call.gateway.logs.read(log, offset, self._budget)
                is_cut = size and len(data) < min(self._budget, size - offset) and not self.tail
                if is_cut and self.pieces:  # what came before it is given first
                    return False
                if is_cut:
                    raise lost(self.job, view.task, stream, size)
            if data:
                unmarks = self._unmarks and stream == "stderr"
                shown = print_marks.remove(data) if unmarks else data
                self.pieces.append(Piece(view.task, stream, shown))
                moved = {"attempt": attempt, stream: offset + len(data)}
                self.cursor = self.cursor._replace(**moved)
                self._budget -= len(data)
            if self._budget <= 0:
                return False
        return True


def lost(job: int, task: int, stream: Stream, size: int) -> Refused:
    had = f"the {stream} of task {task} of job {job} had {format_size(size)}"
    return Refused("not-found", f"{had}, and the gateway no longer has all of it")


def shown_attempt(view: TaskView) -> int:
    """The attempt whose output is the task's, or 0 while no replica's is believed."""
    return view.attempts if view.shown is None else view.shown
