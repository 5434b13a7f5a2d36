"""Reads a job's items, and the JSON object that each of its tasks wrote, into a table."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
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
FIRST_LOOK = 4096  # Most last lines are shorter than this.


class NoFields(Exception):
    """Says what a task has in place of a JSON object."""


class TableReader:
    """`source` is the path of an output, or None for stdout."""

    def __init__(self, call: Call, job: int, source: str | None, tasks: IndexSet | None) -> None:
        self._call, self._job, self._wanted = call, job, tasks
        self._source = None if source is None else manifest.slot_path("--from", source)
        self._noted: defaultdict[str, list[int]] = defaultdict(list)  # Tasks, by what is amiss.
        self._unfinished = 0
        self._has_source = False
        self._other_outputs: list[str] | None = None  # Those of a success that lacks the source.

    async def read(self, sort: Sequence[str], limit: int | None) -> Table:
        listed = await self._list(self._from(0) or 0, PAGE, output=True)  # It checks the rights.
        builder = table.Builder(listed.columns)
        count = min(listed.job.tasks.total, len(self._wanted or ()) or limits.MAX_TASKS)
        builder.check_size(count)
        async with self._call.gateway.large_tables if count > PAGE else nullcontext():
            while True:
                views, following = await self._with_items(listed)
                with disk_errors():
                    await asyncio.to_thread(self._add, builder, views, listed.columns)
                if following is None or (first := self._from(following)) is None:
                    break
                listed = await self._list(first, PAGE, output=True)
            if self._other_outputs is not None and not self._has_source:
                hint = suggest(str(self._source), self._other_outputs) or ": keep it with --output"
                raise Refused("not-found", f"job {self._job} has no output {self._source}{hint}")
            made = await asyncio.to_thread(builder.table, sort, limit, self._notices())
        if self._wanted and not made.total:
            raise Refused("not-found", f"job {self._job} has no task {self._wanted}")
        return made

    def _from(self, index: int) -> int | None:
        return index if self._wanted is None else next(iter(self._wanted.head(1, index)), None)

    async def _list(self, first: int, limit: int, output: bool) -> TasksListed:
        caller = self._call.user.caller
        request = ListTasks(caller=caller, job=self._job, first=first, limit=limit, output=output)
        return await self._call.gateway.runtime.ask(request, TasksListed)

    async def _with_items(self, outputs: TasksListed) -> tuple[list[TaskView], int | None]:
        """A page with output has no items, and stops at the first task that has never started."""
        if not outputs.tasks:
            return [], None
        first, is_untouched = outputs.tasks[0].task, outputs.tasks[0].task >= outputs.untouched_from
        plain = await self._list(first, PAGE if is_untouched else len(outputs.tasks), output=False)
        if is_untouched and plain.untouched_from <= first:
            return list(plain.tasks), plain.next
        pairs = zip(outputs.tasks, plain.tasks, strict=False)
        views = [view._replace(item=other.item) for view, other in pairs]
        return views, plain.next if len(plain.tasks) <= len(outputs.tasks) else outputs.next

    def _add(self, builder: table.Builder, views: list[TaskView], columns: Sequence[str]) -> None:
        for view in views:
            if self._wanted is not None and view.task not in self._wanted:
                continue
            fields: Row = {}
            self._unfinished += view.state not in ENDED
            if view.state in ENDED and shown_attempt(view):
                try:
                    fields = self._fields(view, columns)
                except NoFields as error:
                    if view.state == "succeeded":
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
        log = Log(view.job, view.task, shown_attempt(view), first.node_id, "stdout")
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
                self._other_outputs = [*map(manifest.display_path, list(kept)[:PAGE])]
            raise NoFields(f"no output {source}")
        self._has_source = True
        if entry.size > limits.MAX_RESULT_BYTES:
            with files.open(entry.digest, user) as file:
                return _on_last_line(file, entry.size, source)
        data = files.read(entry.digest, user)
        whole = table.fields_in(data)
        return _parsed(table.last_line(data), source) if whole is None else whole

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
        data = os.pread(file.fileno(), size - start, start).rstrip()
        if len(line := table.last_line(data)) < len(data) or not start:
            return _parsed(line, where)
    raise NoFields(f"a last line of {where} that is over {format_size(limits.MAX_RESULT_BYTES)}")


def _parsed(line: bytes, where: str) -> Row:
    if (fields := table.fields_in(line)) is None:
        raise NoFields(f"no JSON object on the last line of {where}")
    return fields
