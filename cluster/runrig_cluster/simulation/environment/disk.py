"""Stores for the simulator: the production ones, in memory, behind a disk that can fail."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import sqlalchemy as sa

from runrig_cluster.simulation.environment.world import Crash
from runrig_gateway.core import Append, Appended, Drop, Log, SizeOf
from runrig_shared.errors import StoreError
from runrig_shared.service.core import Change, Query
from runrig_shared.service.database import Backend, SqlStore
from runrig_shared.service.store import Store


class InMemory(Backend):
    def __init__(self, service: str) -> None:
        self.name = service
        self.engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)

    def discard(self, connection: sa.Connection) -> None:
        connection.close()  # It rolls back, and the pool keeps the data.


_backend = cache(InMemory)  # Making tables and compiling statements would dwarf a short run.


def emptied(store: type[SqlStore]) -> Backend:
    """Empty a service's one database. So a process can run only one simulation at a time."""
    fresh = store(_backend(store.SERVICE))
    for table in store.SCHEMA.sorted_tables:
        if table.name != "alembic_version":
            fresh.sql.execute(table.delete())
    fresh.commit()
    fresh.rollback()
    return fresh.backend


class Disk(Store):
    """Stands between an engine and its store, across a service's restarts."""

    def __init__(self) -> None:
        self.store = Store()
        self.full = False
        self.crash: Literal["before", "after"] | None = None  # At the next commit with changes.
        self.on_commit: Callable[[list[Change]], None] = lambda changes: None
        self._written: list[Change] = []

    def next_epoch(self, at_least: int) -> int:
        if self.full:
            raise StoreError("the disk is full")
        return self.store.next_epoch(at_least)

    def write(self, changes: Sequence[Change]) -> None:
        self.store.write(changes)
        self._written += changes

    def read(self, query: Query[Any]) -> Any:
        return self.store.read(query)

    def commit(self) -> None:
        written, self._written, crash = self._written, [], None
        if written:
            crash, self.crash = self.crash, None
            if crash == "before":
                raise Crash
            if self.full:
                raise StoreError("the disk is full")
        self.store.commit()
        self.on_commit(written)
        if crash:
            raise Crash

    def rollback(self) -> None:
        self._written = []
        self.store.rollback()


class LogSizes(Store):
    """The gateway's output files, by their sizes alone."""

    def __init__(self) -> None:
        self.sizes: dict[Log, int] = {}

    def read(self, query: Query[Any]) -> int | dict[Log, Appended]:
        if isinstance(query, SizeOf):
            return self.sizes.get(query.log, 0)
        assert isinstance(query, Append)
        for log, offset, data, _ in query.additions:
            if offset <= (size := self.sizes.get(log, 0)):
                self.sizes[log] = max(size, offset + len(data))
        return {each.log: Appended(self.sizes.get(each.log, 0)) for each in query.additions}

    def write(self, changes: Sequence[Change]) -> None:
        for change in changes:
            assert isinstance(change, Drop)
            self.sizes.pop(change.log, None)
