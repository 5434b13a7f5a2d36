"""Reads a worker's results from its job's output, as they come."""

import json
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from runrig.api import waiting
from runrig.api.connection import Api
from runrig.errors import BadInput, Failed
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.jobs import Counts
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED

NO_DEFAULT: Any = object()
LOOK_AGAIN = 0.5  # only output cuts a wait short, and a failure has none


class Results:
    """A task with no result has no stdout, so it shows only as a gap among the indices."""

    def __init__(self, api: Api, shown: JobDetails, default: Any) -> None:
        if shown.function:
            raise BadInput(f"job {shown.id} is an Executor's, whose futures hold its results")
        if not shown.worker:
            raise BadInput(f"job {shown.id} is not a worker's, so it has no results: use logs()")
        self._api, self._job, self._default = api, shown.id, default
        known = IndexSet.parse(shown.indices or "1")
        self._indices = chain(known, count(known.to_runs()[-1][1] + 1))  # an open job's go on
        self._next, self._given, self._gaps = next(self._indices), 0, 0

    def __iter__(self) -> Iterator[Any]:
        line = bytearray()
        query = {"stream": "stdout", "follow": True, "live": False, "timeout": LOOK_AGAIN}
        for page in waiting.output_pages(self._api, self._job, **query):
            for piece in page.pieces:
                while self._next < piece.task:
                    yield self._gap()
                line += piece.data
                if line.endswith(b"\n"):
                    yield self._advance(json.loads(line))
                    line.clear()
            job = page.job
            if page.next is None:
                while self._given < job.tasks.total:
                    yield self._gap()
            elif page.caught_up:
                yield from self._gaps_at_the_end(job.tasks)
            if waiting.is_stuck(page):
                raise self._failure()
        while job.state not in ENDED:  # its workers are stopping, or its driver is
            job = self._api.summary(self._job, wait=30)
        if job.state != "succeeded" and not self._gaps:
            raise self._failure()

    def _gaps_at_the_end(self, counts: Counts) -> Iterator[Any]:
        """Report the latest failures now: in an open job, the next result may be long in coming."""
        if counts.failed + counts.cancelled > self._gaps:
            for task in self._api.page_of_tasks(self._job, self._next).tasks:
                if task.state not in ("failed", "cancelled"):
                    return
                yield self._gap()

    def _advance(self, result: Any) -> Any:
        self._next, self._given = next(self._indices), self._given + 1
        return result

    def _gap(self) -> Any:
        if self._default is not NO_DEFAULT:
            self._gaps += 1
            return self._advance(self._default)
        (task,) = self._api.page_of_tasks(self._job, self._next, limit=1).tasks
        cause = ": ".join(filter(None, (task.outcome or task.state, task.detail)))
        raise Failed(f"item {self._next} of job {self._job} has no result ({cause})")

    def _failure(self) -> Failed:
        return Failed(waiting.in_words(self._api.why(self._job)))
