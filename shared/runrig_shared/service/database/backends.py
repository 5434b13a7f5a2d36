"""What differs between SQLite and PostgreSQL: connecting, and holding the lock."""

import fcntl
import os
import zlib
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from runrig_shared.errors import StoreError, Superseded
from runrig_shared.files.private_files import check_local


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


class Postgres(Backend):
    """Each service has a schema of its own, and a database too if the URL has `{service}` in it.

    The lock is held by the connection that writes, so whoever loses it can write no more.
    """

    def __init__(self, url: str, service: str) -> None:
        parsed = sa.make_url(url.replace("{service}", service)).set(drivername="postgresql+psycopg")
        self._schema = f"runrig_{service}"
        self.name = f"{parsed.database} at {parsed.host or 'its socket'}"
        settings = {
            "search_path": self._schema,
            "synchronous_commit": "on",
            # A plan is kept, though a queue's table may go from one row to 100,000 in a second.
            "enable_seqscan": "off",
            "jit": "off",  # A scan that cannot be avoided now looks costly enough to compile.
            "tcp_keepalives_idle": 5,  # These free the lock of a machine that has vanished.
            "tcp_keepalives_interval": 2,
            "tcp_keepalives_count": 3,
        }
        self.engine = sa.create_engine(
            parsed,
            poolclass=sa.NullPool,
            connect_args={
                "options": " ".join(f"-c {name}={value}" for name, value in settings.items()),
                "connect_timeout": 5,
                "tcp_user_timeout": 15_000,
            },
        )
        self._locked: sa.Connection | None = None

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
        with self.engine.begin() as connection:
            connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")

    def close(self) -> None:
        if self._locked:
            self._locked.close()
        super().close()
