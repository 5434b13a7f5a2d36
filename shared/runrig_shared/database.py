"""A service's own SQL database: its lock, its format's version, and one transaction a batch."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from runrig_shared.codec import pack, unpack
from runrig_shared.core import Change, Query
from runrig_shared.errors import StoreError
from runrig_shared.store import Store

Location = Path


def define_schema() -> sa.MetaData:
    """A schema that holds the tables that every service has."""
    schema = sa.MetaData()
    sa.Table("alembic_version", schema, sa.Column("version_num", sa.String(32), primary_key=True))
    sa.Table(
        "facts",
        schema,
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
    return schema


class SqlStore(Store):
    """Subclasses turn changes into statements in `apply`, and answer queries in `answer`."""

    SCHEMA: sa.MetaData
    FORMAT: str

    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
        sa.event.listen(self._engine, "connect", _make_durable)
        self._connection: sa.Connection | None = None
        self._lock: int | None = None

    def apply(self, changes: Sequence[Change]) -> None:
        raise NotImplementedError

    def answer(self, query: Query[Any]) -> Any:
        raise NotImplementedError

    @property
    def sql(self) -> sa.Connection:
        if self._connection is None:
            connection = self._engine.connect()
            try:
                self._check_format(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tell the store's faults, such as a full disk, from faults in the statement."""
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError, sa.exc.DataError):
            raise
        except sa.exc.DBAPIError as error:
            raise StoreError(f"the database {self._path} failed: {error.orig}") from error
        except OSError as error:
            raise StoreError(str(error)) from error

    def acquire(self) -> bool:
        if self._lock is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def next_epoch(self, at_least: int) -> int:
        with self.guarded():
            epoch: int = max(at_least, self.fact("epoch", 0) + 1)
            self.set_fact("epoch", epoch)
        return epoch

    def write(self, changes: Sequence[Change]) -> None:
        with self.guarded():
            self.apply(changes)

    def read(self, query: Query[Any]) -> Any:
        with self.guarded():
            return self.answer(query)

    def commit(self) -> None:
        if self._connection is not None and self._connection.in_transaction():
            with self.guarded():
                self._connection.commit()

    def rollback(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sa.exc.SQLAlchemyError):
                connection.invalidate()  # closing is the one rollback that cannot fail
                connection.close()

    def close(self) -> None:
        self.rollback()
        self._engine.dispose()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def fact(self, name: str, default: Any = None) -> Any:
        facts = self.SCHEMA.tables["facts"]
        value = self.sql.scalar(sa.select(facts.c.value).where(facts.c.name == name))
        return default if value is None else unpack(value)

    def set_fact(self, name: str, value: object) -> None:
        self.put(self.SCHEMA.tables["facts"], [{"name": name, "value": pack(value)}])

    def put(self, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert whole rows, replacing any with the same primary key."""
        if rows:
            self.sql.execute(_upsert(table), rows)

    def _check_format(self, connection: sa.Connection) -> None:
        version = self.SCHEMA.tables["alembic_version"]
        found = None
        if sa.inspect(connection).has_table(version.name):
            found = connection.scalar(sa.select(version.c.version_num))
        if found is None:
            self.SCHEMA.create_all(connection)
            connection.execute(version.insert().values(version_num=self.FORMAT))
        elif found != self.FORMAT:
            raise StoreError(f"{self._path} has format {found}, from a newer Runrig: upgrade")
        connection.commit()


_UPSERTS: dict[sa.Table, sa.TextClause] = {}


def _upsert(table: sa.Table) -> sa.TextClause:
    # As text, since SQLAlchemy compiles its own ON CONFLICT afresh on every execution.
    if table not in _UPSERTS:
        names = [column.name for column in table.columns]
        key = [column.name for column in table.primary_key]
        updates = ", ".join(f'"{name}" = excluded."{name}"' for name in names if name not in key)
        _UPSERTS[table] = sa.text(
            f"INSERT INTO {table.name} ({_quoted(names)}) "
            f"VALUES ({', '.join(f':{name}' for name in names)}) "
            f"ON CONFLICT ({_quoted(key)}) DO "
            + (f"UPDATE SET {updates}" if updates else "NOTHING")
        )
    return _UPSERTS[table]


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _make_durable(connection: Any, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {pragma}")
