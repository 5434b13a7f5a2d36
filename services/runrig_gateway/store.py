"""Defines the gateway's tables, and joins them and the log files into its store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from runrig_gateway.core import Append, Appended, Drop, Log, SizeOf
from runrig_gateway.log_files import LogFiles
from runrig_shared.service.core import Change, Query
from runrig_shared.service.database import Location, SqlStore, define_schema

schema = define_schema()

users = sa.Table(
    "users",
    schema,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("token_hash", sa.Text, nullable=False, unique=True),
    sa.Column("admin", sa.Boolean, nullable=False),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("team", sa.Text),
    sa.Column("disabled", sa.Boolean, nullable=False),
    sa.Column("owns_cluster", sa.Boolean, nullable=False),
    sa.Column("uid", sa.Integer, nullable=False),
)

sessions = sa.Table(
    "sessions",
    schema,
    sa.Column("secret_hash", sa.Text, primary_key=True),
    sa.Column("user", sa.Text, nullable=False),
    sa.Column("token_hash", sa.Text, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)

invites = sa.Table(
    "invites",
    schema,
    sa.Column("secret_hash", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text),
    sa.Column("uses_left", sa.Integer, nullable=False),
    sa.Column("expires", sa.Double),
    sa.Column("team", sa.Text),
    sa.Column("untrusted", sa.Boolean, nullable=False),
    sa.Column("public", sa.Boolean, nullable=False),
    sa.Column("approve", sa.Boolean, nullable=False),
)

node_logins = sa.Table(
    "node_logins",
    schema,
    sa.Column("node", sa.Text, primary_key=True),
    sa.Column("secret_hash", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("invite", sa.Text, nullable=False),
    sa.Column("approved", sa.Boolean, nullable=False),
    sa.Column("shut_until", sa.Double, nullable=False),
)


class GatewayStore(SqlStore):
    SERVICE = "gateway"
    SCHEMA = schema
    FORMAT = "0002"

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.raising_store_errors():
                yield self.sql
            self.commit()
        except BaseException:
            self.rollback()
            raise


class GatewayStoreWithLogs(GatewayStore):
    def __init__(self, database: Location, logs: Path) -> None:
        super().__init__(database)
        self.logs = LogFiles(logs)
        # Given a job and a size, it says why that output is refused, or None if it must wait.
        self.admit_log: Callable[[int, int], str | None] | None = None

    def answer(self, query: Query[Any]) -> int | dict[Log, Appended]:
        if isinstance(query, SizeOf):
            return self.logs.size(query.log)
        assert isinstance(query, Append)
        if self.admit_log is None:
            return self.logs.append(query.additions)
        admitted, refusals = [], dict[Log, str | None]()
        for each in query.additions:
            if each.log not in refusals:
                new = min(len(each.data), each.offset + len(each.data) - self.logs.size(each.log))
                if (refusal := self.admit_log(each.log.job, max(0, new))) == "":
                    admitted.append(each)
                else:
                    refusals[each.log] = refusal
        appended = self.logs.append(admitted)
        for log, refusal in refusals.items():
            appended[log] = Appended(self.logs.size(log), refusal or "", waits=refusal is None)
        return appended

    def apply(self, changes: Sequence[Change]) -> None:
        for change in changes:
            assert isinstance(change, Drop)
            self.logs.drop(change.log)
