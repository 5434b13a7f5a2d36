"""Remembers the jobs whose tasks are scattered over many runs of indices, as a retry's may be.

Decoding such a job for each page of its tasks would make reading them all quadratic.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from runrig_orchestrator.state.changes import Past

MANY_RUNS = 1000
MOST_JOBS = 64


class ScatteredJobs:
    def __init__(self) -> None:
        self._jobs: dict[int, Past] = {}
        self._unused: set[int] = set()  # These have not been read since `forget_unused`.

    def get(self, ident: int) -> Past | None:
        """Only its definition and its dropped tasks are sure to be up to date."""
        self._unused.discard(ident)
        return self._jobs.get(ident)

    def offer(self, job: Past) -> None:
        definition = job.definition
        lists = (definition.spec.tasks.indices, definition.todo or (), *definition.carried.values())
        if job.dropped.run_count + sum(map(len, lists)) > MANY_RUNS:
            self._jobs[job.summary.id] = job
            if len(self._jobs) > MOST_JOBS:
                del self._jobs[next(iter(self._jobs))]

    def forget(self, idents: Iterable[int]) -> None:
        for ident in idents:
            self._jobs.pop(ident, None)

    def forget_unused(self) -> None:
        self.forget(self._unused)
        self._unused = set(self._jobs)


# A rollback replaces the connection, so nothing that it undoes is remembered.
_BY_CONNECTION: WeakKeyDictionary[sa.Connection, ScatteredJobs] = WeakKeyDictionary()


def of(sql: sa.Connection) -> ScatteredJobs:
    if sql not in _BY_CONNECTION:
        _BY_CONNECTION[sql] = ScatteredJobs()
    return _BY_CONNECTION[sql]
