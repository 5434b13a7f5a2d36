"""What differs between SQLite and PostgreSQL: connecting, and holding the lock."""

import fcntl
import os
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from runrig_shared.errors import StoreError, Superseded
from runrig_shared.files.private_files import check_local
from runrig_shared.service.database import postgres_session, sqlite_variables


class Backend:
    engine: sa.Engine
    name: str  # For messages, so it holds no password.

    def acquire(self) -> bool:
        return True

    def connect(self) -> sa.Connection:
        """A connection for the holder of the lock."""
        return self.engine.connect()

    def read_only(self) -> sa.Connection:
        """A connection that needs no lock, and sees one moment's state."""
        raise NotImplementedError

    def check(self, connection: sa.Connection) -> None:
        pass

    def before_creating(self) -> None:
        """Prepare for the tables to be made. Raise if they should be there already."""

    def after_creating(self) -> None:
        pass

    def discard(self, connection: sa.Connection) -> None:
        connection.invalidate()  # Closing is the one rollback that cannot fail.
        connection.close()

    def close(self) -> None:
        self.engine.dispose()


Location = Path | str | Backend  # A path is for SQLite, and a string is a PostgreSQL URL.


def backend_for(location: Location, service: str) -> Backend:
    if isinstance(location, Backend):
        return location
    return Sqlite(location) if isinstance(location, Path) else Postgres(location, service)


class Sqlite(Backend):
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self.engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
        sa.event.listen(self.engine, "connect", self._prepare)
        sa.event.listen(self.engine, "begin", self._begin)
        hook = sqlite_variables.within_limit
        sa.event.listen(self.engine, "before_cursor_execute", hook, retval=True)
        self._lock: int | None = None

    def acquire(self) -> bool:
        if self._lock is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            check_local(self._path.parent)
            self._lock = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read_only(self) -> sa.Connection:
        if not self._path.exists():
            raise StoreError(f"{self._path} is missing")
        return self.engine.connect()

    def before_creating(self) -> None:
        # To SQLite, a file cut to nothing is a new database, and every job would silently be gone.
        if self._lock is not None and os.fstat(self._lock).st_size:
            raise StoreError(
                f"the database {self._path} is damaged: it has been emptied or deleted. Use "
                f"`runrig restore`, or delete {self._path}.lock to start with an empty one"
            )

    def after_creating(self) -> None:
        if self._lock is not None and not os.fstat(self._lock).st_size:
            os.write(self._lock, b"The database has been made.\n")

    def close(self) -> None:
        super().close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    @staticmethod
    def _prepare(connection: Any, _record: object) -> None:
        connection.isolation_level = None  # The driver's transactions would omit reads and DDL.
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "journal_size_limit = 67108864"):
            connection.execute(f"PRAGMA {pragma}")

    @staticmethod
    def _begin(connection: sa.Connection) -> None:
        connection.connection.cursor().execute("BEGIN")


_RIGHTS = sa.text("""
SELECT quote_ident(current_user), oid IS NOT NULL,
    has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE'),
    has_database_privilege(current_database(), 'CREATE')
FROM (SELECT CAST(to_regnamespace(:s) AS oid) AS oid) AS found
""")


class Postgres(Backend):
    """Each service has a schema of its own, and a database too if the URL has `{service}` in it.

    The lock is held by the connection that writes, so whoever loses it can write no more.
    """

    def __init__(self, url: str, service: str) -> None:
        parsed = sa.make_url(url.replace("{service}", service)).set(drivername="postgresql+psycopg")
        self._schema = f"runrig_{service}"
        self.name = f"{parsed.database} at {parsed.host or 'its socket'}"
        timeouts = {"connect_timeout": "5", "tcp_user_timeout": "15000"}
        parsed = parsed.set(query={**timeouts, **parsed.query})
        self.engine = sa.create_engine(parsed, poolclass=sa.NullPool)
        sa.event.listen(self.engine, "do_connect", self._open)
        self._locked: sa.Connection | None = None
        self._has_own_sessions = False

    def _open(self, dialect: sa.Dialect, _record: object, arguments: Any, keywords: Any) -> Any:
        connect = partial(dialect.connect, *arguments, **keywords)
        connection = connect()
        try:
            if not self._has_own_sessions and postgres_session.is_shared(connection, connect):
                raise StoreError(
                    f"the database {self.name} is behind a pooler that shares sessions, so a "
                    "service cannot hold its lock: set pool_mode = session for it, or give the "
                    "URL of the server itself"
                )
            self._has_own_sessions = True
            postgres_session.prepare(connection, self._schema)
        except BaseException:
            connection.close()
            raise
        return connection

    def acquire(self) -> bool:
        try:
            self._locked = self._locked or self.connect()
        except Superseded:
            return False
        except sa.exc.DBAPIError:
            pass  # The server is down. The service starts, reports that, and tries again.
        return True

    def connect(self) -> sa.Connection:
        if self._locked:
            connection, self._locked = self._locked, None
            return connection
        connection = self.engine.connect()
        try:
            # This copy's own last connection may take a moment to let go.
            connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'")
            connection.exec_driver_sql(
                f"SELECT pg_advisory_lock({zlib.crc32(self._schema.encode())})"
            )
            connection.commit()
        except sa.exc.DBAPIError as error:
            self.discard(connection)
            if getattr(error.orig, "sqlstate", None) == "55P03":  # lock_not_available
                raise Superseded(f"another copy holds {self.name}") from None
            raise
        return connection

    def read_only(self) -> sa.Connection:
        return self.engine.connect().execution_options(isolation_level="REPEATABLE READ")

    def check(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SELECT 1")

    def before_creating(self) -> None:
        # Even with IF NOT EXISTS, making a schema takes a right to the whole database.
        with self.engine.begin() as connection:
            role, exists, may_use, may_make = connection.execute(_RIGHTS, {"s": self._schema}).one()
            if may_make and not exists:
                connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")
            elif not may_use:
                mend = (
                    "ALTER SCHEMA {} OWNER TO {}" if exists else "CREATE SCHEMA {} AUTHORIZATION {}"
                )
                raise StoreError(
                    f"{role} may not make its tables in the database {self.name}: have its "
                    f"administrator run `{mend.format(self._schema, role)}`"
                )

    def close(self) -> None:
        if self._locked:
            self._locked.close()
        super().close()
