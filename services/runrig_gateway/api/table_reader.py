"""Reads a job's items, and the JSON object that each of its tasks wrote, into a table."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import BinaryIO

from runrig_gateway.api import table
from runrig_gateway.api.output_reader import lost, shown_attempt
from runrig_gateway.context import Call
from runrig_gateway.core import Log
from runrig_gateway.http.errors import disk_errors
from runrig_shared import limits
from runrig_shared.answers.table import Row, Table
from runrig_shared.config.table import suggest
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ListTasks
from runrig_shared.events.views import TasksListed, TaskView
from runrig_shared.files import manifest
from runrig_shared.job import template
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED
from runrig_shared.units import format_size, plural

PAGE = 1000
SMALL = 1000  # A table of more tasks waits its turn.
MOST_COMPARED = 1000  # An output's name is compared with this many others, to suggest one.
FIRST_LOOK = 4096  # Most last lines are shorter than this.


class NoFields(Exception):
    """Says what a task has in place of a JSON object."""


class Malformed(NoFields):
    """The task clearly tried to write one."""


class TableReader:
    """`source` is the path of an output, or None for stdout."""

    def __init__(self, call: Call, job: int, source: str | None, tasks: IndexSet | None) -> None:
        self._call, self._job, self._wanted = call, job, tasks
        self._source = None if source is None else manifest.slot_path("--from", source)
        self._noted: defaultdict[str, list[int]] = defaultdict(list)  # Tasks, by what is amiss.
        self._unfinished = 0
        self._readable = self._without = self._malformed = 0  # These count successes.
        self._has_source = False
        self._other_outputs: list[str] | None = None  # Those of a success that lacks the source.

    async def read(self, sort: Sequence[str], limit: int | None) -> Table:
        listed = await self._list(self._from(0) or 0)
        builder = table.Builder(listed.columns)
        count = min(listed.job.tasks.total, len(self._wanted or ()) or limits.MAX_TASKS)
        builder.check_size(count)
        async with self._call.gateway.large_tables if count > SMALL else nullcontext():
            while True:
                with disk_errors():
                    await asyncio.to_thread(self._add, builder, listed)
                if listed.next is None or (first := self._from(listed.next)) is None:
                    break
                listed = await self._list(first)
            if self._other_outputs is not None and not self._has_source:
                hint = suggest(str(self._source), self._other_outputs) or ": keep it with --output"
                raise Refused("not-found", f"job {self._job} has no output {self._source}{hint}")
            made = await asyncio.to_thread(builder.table, sort, limit, self._notices())
        if self._wanted and not made.total:
            raise Refused("not-found", f"job {self._job} has no task {self._wanted}")
        # Most jobs print no results at all, and nothing is wrong with them.
        unreadable = self._without if self._readable or self._source else self._malformed
        metrics = self._call.gateway.request_metrics
        metrics.count_tables(1, readable=self._readable, unreadable=unreadable)
        return replace(made, unreadable=unreadable)

    def _from(self, index: int) -> int | None:
        return index if self._wanted is None else next(iter(self._wanted.head(1, index)), None)

    async def _list(self, first: int) -> TasksListed:
        """The orchestrator refuses whoever may not read the job's output."""
        caller, limit = self._call.user.caller, min(len(self._wanted or ()) or PAGE, PAGE)
        request = ListTasks(
            caller=caller, job=self._job, first=first, limit=limit, output=True, items=True
        )
        return await self._call.gateway.runtime.ask(request, TasksListed)

    def _add(self, builder: table.Builder, listed: TasksListed) -> None:
        for view in listed.tasks:
            if self._wanted is not None and view.task not in self._wanted:
                continue
            fields: Row = {}
            self._unfinished += view.state not in ENDED
            if view.state in ENDED and shown_attempt(view):
                try:
                    fields = self._fields(view, listed.columns)
                    self._readable += view.state == "succeeded"
                except NoFields as error:
                    if view.state == "succeeded":
                        self._without += 1
                        self._malformed += isinstance(error, Malformed)
                        self._noted[str(error)].append(view.task)
            builder.add(view, fields)

    def _fields(self, view: TaskView, columns: Sequence[str]) -> Row:
        if view.validity == "refuted":
            raise NoFields("a result that a recheck found wrong, which is left out")
        if view.validity == "suspect":
            self._noted["a suspect result, which a recheck has yet to confirm"].append(view.task)
        return self._in_output(view, columns) if self._source else self._printed(view)

    def _printed(self, view: TaskView) -> Row:
        first = view.ranks[0] if view.ranks else view
        size, logs = first.stdout_size or 0, self._call.gateway.logs
        if size <= limits.INLINE_OUTPUT:
            return _parsed(table.last_line(first.stdout), "stdout")
        assert view.job is not None
        assert first.node_id is not None
        log = Log(view.job, view.ran_as, shown_attempt(view), first.node_id, "stdout")
        if logs.size(log) < size:
            raise lost(self._job, view.task, "stdout", size)
        with logs.open(log) as file:
            return _on_last_line(file, size, "stdout")

    def _in_output(self, view: TaskView, columns: Sequence[str]) -> Row:
        files, user, source = self._call.gateway.files, self._call.user, str(self._source)
        (path,) = template.fill([source], view.task, view.item, columns)
        listed = manifest.decode(files.read(view.outputs, user)).entries if view.outputs else ()
        kept = {each.path: each for each in listed if each.kind == "file"}
        if (entry := kept.get(path.encode(errors="surrogateescape"))) is None:
            if view.state == "succeeded" and not self._other_outputs:
                self._other_outputs = [*map(manifest.display_path, list(kept)[:MOST_COMPARED])]
            raise NoFields(f"no output {source}")
        self._has_source = True
        if entry.size > limits.MAX_RESULT_BYTES:
            with files.open(entry.digest, user) as file:
                return _on_last_line(file, entry.size, source)
        data = files.read(entry.digest, user)
        for part in (data, table.last_line(data)):
            if (fields := table.fields_in(part)) is not None:
                return fields
        raise NoFields(f"no JSON object as the whole of {source}, or on its last line")

    def _notices(self) -> list[str]:
        notices = [
            f"Task {tasks[0]} has {cause}."
            if len(tasks) == 1
            else f"{len(tasks):,} tasks have {cause}. The first is task {tasks[0]}."
            for cause, tasks in self._noted.items()
        ]
        if self._unfinished:
            notices.append(
                f"The table is not final, with {plural(self._unfinished, 'task')} to go."
            )
        return notices


def _on_last_line(file: BinaryIO, size: int, where: str) -> Row:
    for most in (FIRST_LOOK, limits.MAX_RESULT_BYTES):
        start = max(0, size - most)
        file.seek(start)
        data = file.read(size - start).rstrip()
        if len(line := table.last_line(data)) < len(data) or not start:
            return _parsed(line, where)
    raise NoFields(f"a last line of {where} that is over {format_size(limits.MAX_RESULT_BYTES)}")


def _parsed(line: bytes, where: str) -> Row:
    if (fields := table.fields_in(line)) is not None:
        return fields
    if line.lstrip().startswith((b'{"', b"{'")):  # Python prints a dict with single quotes.
        raise Malformed(f"a last line of {where} that looks like JSON, but is not valid")
    raise NoFields(f"no JSON object on the last line of {where}")
