"""The store of a service that keeps its state in tables: one transaction a batch."""

import inspect
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from runrig_shared.errors import StoreError
from runrig_shared.messaging.codec import pack, unpack
from runrig_shared.service.core import Change, Query
from runrig_shared.service.database.backends import Location, backend_for
from runrig_shared.service.database.sqlite_variables import LOWEST_LIMIT
from runrig_shared.service.store import Store

ROWS_AT_ONCE = 32

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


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

    SERVICE: str
    SCHEMA: sa.MetaData
    FORMAT: str  # The latest revision in the folder `migrations`, beside the subclass.

    def __init__(self, location: Location) -> None:
        self.backend = backend_for(location, self.SERVICE)
        self._connection: sa.Connection | None = None

    @classmethod
    def migrations(cls) -> Path:
        return Path(inspect.getfile(cls)).with_name("migrations")

    def apply(self, changes: Sequence[Change]) -> None:
        raise NotImplementedError

    def answer(self, query: Query[Any]) -> Any:
        raise NotImplementedError

    def after_restore(self, now: float) -> None:
        """Mend whatever is no longer true of state that has come from a backup."""

    def after_repair(self) -> Iterator[str]:
        """Make the tables agree after rows were lost, and say what that means for users."""
        return iter(())

    @property
    def sql(self) -> sa.Connection:
        if self._connection is None:
            connection = self.backend.connect()
            try:
                self._bring_up_to_date(connection)
            except BaseException:
                self.backend.discard(connection)
                raise
            self._connection = connection
        return self._connection

    @contextmanager
    def raising_store_errors(self) -> Iterator[None]:
        """Turn faults of the storage, such as a full disk, into `StoreError`. Bugs stay as is."""
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.DataError):
            raise
        except sa.exc.DBAPIError as error:
            # The low byte of SQLite's extended code is its primary code.
            if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                advice = "`runrig repair` keeps what is sound, and `runrig restore` uses a backup"
                raise StoreError(
                    f"the database {self.backend.name} is damaged: {advice}"
                ) from error
            cause = str(error.orig).strip().partition("\n")[0]
            raise StoreError(f"the database {self.backend.name} failed: {cause}") from error
        except OSError as error:
            raise StoreError(str(error)) from error

    def acquire(self) -> bool:
        return self.backend.acquire()

    def check(self) -> None:
        with self.raising_store_errors():
            self.backend.check(self.sql)

    def next_epoch(self, at_least: int) -> int:
        with self.raising_store_errors():
            epoch: int = max(at_least, self.fact("epoch", 0) + 1)
            self.set_fact("epoch", epoch)
        return epoch

    def write(self, changes: Sequence[Change]) -> None:
        with self.raising_store_errors():
            self.apply(changes)

    def read(self, query: Query[Any]) -> Any:
        with self.raising_store_errors():
            return self.answer(query)

    def commit(self) -> None:
        if self._connection is not None and self._connection.in_transaction():
            with self.raising_store_errors():
                self._connection.commit()

    def rollback(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sa.exc.SQLAlchemyError):
                self.backend.discard(connection)

    def close(self) -> None:
        self.rollback()
        self.backend.close()

    def fact(self, name: str, default: Any = None) -> Any:
        """Read a value from `facts`, the key-value table that every store has."""
        value = self.sql.scalar(_FACT, {"name": name})
        return default if value is None else unpack(value)

    def set_fact(self, name: str, value: object) -> None:
        self.put(self.SCHEMA.tables["facts"], [{"name": name, "value": pack(value)}])

    def put(self, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert whole rows, replacing any with the same primary key."""
        if rows:
            statement, names = _upsert(table)
            self.run(statement, [[row[name] for name in names] for row in rows])

    def insert(self, table: sa.Table, rows: Sequence[Sequence[object]]) -> None:
        """Insert whole rows, given in column order. Many rows to a statement halves their cost."""
        count = min(ROWS_AT_ONCE, LOWEST_LIMIT // len(table.columns))
        whole = len(rows) - len(rows) % count
        runs = (rows[start : start + count] for start in range(0, whole, count))
        self.run(_insert_statement(table, count), [[*chain.from_iterable(run)] for run in runs])
        self.run(_insert_statement(table, 1), rows[whole:])

    def run(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        """Execute a statement once for each row, without SQLAlchemy's cost on the hot path.

        The statement must read the same to SQLite and to PostgreSQL, with a ? for each value.
        """
        if rows:
            _with_cursor(self.sql, statement, lambda cursor, text: cursor.executemany(text, rows))

    def select(self, statement: str, *values: object) -> list[Any]:
        return select(self.sql, statement, *values)

    def _bring_up_to_date(self, connection: sa.Connection) -> None:
        if (found := format_of(connection)) is None:
            self.backend.before_creating()
            self.SCHEMA.create_all(connection)
            connection.execute(
                self.SCHEMA.tables["alembic_version"].insert(), {"version_num": self.FORMAT}
            )
        elif found != self.FORMAT:
            from runrig_shared.service.database import migrations

            if not migrations.is_known(self.migrations(), found):
                raise StoreError(f"{self.backend.name} has format {found}, from a newer Runrig")
            migrations.upgrade(connection, self.migrations())
        connection.commit()
        self.backend.after_creating()


_FACT = sa.text("SELECT value FROM facts WHERE name = :name")


def select(sql: sa.Connection, statement: str, *values: object) -> list[Any]:
    """Run a query that is written as for `SqlStore.run`, and return its rows as plain tuples."""
    found: list[Any] = _with_cursor(sql, statement, lambda c, text: [*c.execute(text, values)])
    return found


def _with_cursor(sql: sa.Connection, statement: str, action: Callable[[Any, str], Any]) -> Any:
    if not sql.in_transaction():
        sql.begin()
    dialect = sql.dialect
    text = statement if dialect.paramstyle == "qmark" else statement.replace("?", "%s")
    try:
        return action(sql.connection.cursor(), text)
    except dialect.loaded_dbapi.Error as error:
        raise sa.exc.DBAPIError.instance(
            statement, None, error, dialect.loaded_dbapi.Error
        ) from error


def format_of(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return found


@cache
def _upsert(table: sa.Table) -> tuple[str, list[str]]:
    names = [column.name for column in table.columns]
    key = [column.name for column in table.primary_key]
    updates = ", ".join(f'"{name}" = excluded."{name}"' for name in names if name not in key)
    otherwise = f"UPDATE SET {updates}" if updates else "NOTHING"
    return f"{_insert_statement(table, 1)} ON CONFLICT ({_quoted(key)}) DO {otherwise}", names


@cache
def _insert_statement(table: sa.Table, rows: int) -> str:
    names = [column.name for column in table.columns]
    values = ", ".join([f"({', '.join('?' * len(names))})"] * rows)
    return f"INSERT INTO {table.name} ({_quoted(names)}) VALUES {values}"


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
