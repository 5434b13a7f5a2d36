"""Databases as a site has them: behind a pooler, with few rights, or old."""

import contextlib
import os
import secrets
import sqlite3

import pytest
import sqlalchemy as sa
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runrig_cluster.admin.stores import STORES
from runrig_feeder.store import FeederStore
from runrig_orchestrator.service import service
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import StoreError
from runrig_shared.events.gateway import ListJobs, NewJob, SubmitBatch
from runrig_shared.service.database.backends import Sqlite
from runrig_shared.service.database.sql_store import ROWS_AT_ONCE
from tests.conftest import WITH_BROKER
from tests.support.events import ALICE, submit
from tests.support.harness import Harness
from tests.support.paths import ROOT
from tests.support.programs.pgbouncer import behind_pgbouncer


def opened(location):
    return contextlib.closing(FeederStore(location))


def settings(store, *names):
    return [store.sql.exec_driver_sql(f"SHOW {name}").scalar() for name in names]


@WITH_BROKER
def test_a_store_keeps_its_state_and_its_lock_through_pgbouncer(postgres):
    url = postgres.new_database()
    with behind_pgbouncer(url, "session") as pooled:
        with opened(pooled) as store, opened(pooled) as standby:
            assert store.acquire()
            store.set_fact("kept", 1)
            store.commit()
            assert settings(store, "search_path", "enable_seqscan") == ["runrig_feeder", "off"]
            assert not standby.acquire()
            store.close()
            assert standby.acquire()
        with opened(url) as direct:
            assert direct.fact("kept") == 1


@WITH_BROKER
def test_a_pooler_that_shares_sessions_is_refused_at_once(postgres, own_cluster):
    with behind_pgbouncer(postgres.new_database(), "transaction") as pooled:
        with opened(pooled) as store, pytest.raises(StoreError, match="pool_mode = session"):
            store.acquire()
        assert "pool_mode = session" in own_cluster.run("up", "--database", pooled, status=2).err


@WITH_BROKER
def test_a_urls_own_options_hold_unless_the_state_depends_on_them(postgres):
    own = ("work_mem=9MB", "jit=on", "search_path=public", "synchronous_commit=off")
    options = "%20".join(f"-c{each.replace('=', '%3D')}" for each in own)
    with opened(f"{postgres.new_database()}?options={options}&connect_timeout=33") as store:
        names = (each.partition("=")[0] for each in own)
        assert settings(store, *names) == ["9MB", "on", "runrig_feeder", "on"]
        assert "connect_timeout=33" in store.sql.connection.driver_connection.info.dsn


@WITH_BROKER
def test_an_administrator_may_make_the_schemas(postgres):
    url, role = postgres.new_database(), f"r{secrets.token_hex(4)}"
    postgres.execute(f"CREATE ROLE {role} LOGIN")
    for mend in (
        f"CREATE SCHEMA runrig_feeder AUTHORIZATION {role}",
        f"ALTER SCHEMA runrig_feeder OWNER TO {role}",
    ):
        with opened(url.replace("test@", f"{role}@")) as store:
            with pytest.raises(StoreError, match=mend):
                store.check()
            postgres.execute(mend, url)
            store.check()
        postgres.execute("DROP SCHEMA runrig_feeder CASCADE; CREATE SCHEMA runrig_feeder", url)


def test_the_stack_keeps_its_database_where_any_version_of_the_image_accepts_it():
    """Version 18 has another default folder, and refuses a mount at the older one."""
    postgres = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["postgres"]
    folder = postgres["environment"]["PGDATA"]
    assert f"postgres:{folder}" in postgres["volumes"]  # at the volume's top, as it always was
    assert not folder.startswith("/var/lib/postgresql")


def old_sqlite(path):
    backend = Sqlite(path)

    @sa.event.listens_for(backend.engine, "connect")
    def limit(connection, _):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    return backend


async def test_a_thousand_jobs_are_stored_and_found_in_an_old_sqlite(tmp_path):
    async with Harness(MemoryBus()) as harness:
        await harness.start(service(old_sqlite(tmp_path / "db")))
        new = tuple(NewJob(job_key=f"k{n}", spec=submit().spec) for n in range(1000))
        await harness.ask(SubmitBatch(identity=ALICE, jobs=new))
        listed = await harness.ask(ListJobs(ids=tuple(range(1, 1001))))
        assert sorted(job.id for job in listed.jobs) == [*range(1, 1001)]


def test_rows_of_any_width_go_into_an_old_sqlite(tmp_path):
    table = sa.Table("wide", sa.MetaData(), *(sa.Column(f"c{n}", sa.Integer) for n in range(40)))
    rows = [(n,) * 40 for n in range(2 * ROWS_AT_ONCE + 1)]
    with contextlib.closing(STORES["feeder"](old_sqlite(tmp_path / "db"))) as store:
        table.create(store.sql)
        store.insert(table, rows)
        assert store.select("SELECT * FROM wide") == rows


def test_any_value_is_matched_in_a_list_too_long_for_an_old_sqlite(tmp_path):
    backend = old_sqlite(tmp_path / "db")
    numbers = st.integers(-(1 << 63), (1 << 63) - 1) | st.booleans() | st.integers(0, 9).map(float)
    with contextlib.closing(backend), backend.connect() as sql:
        sql.exec_driver_sql("CREATE TABLE one (value)")

        @given(numbers | st.binary() | st.text() | st.just("'); -- ?\0"))
        def check(value):
            sql.exec_driver_sql("DELETE FROM one")
            sql.exec_driver_sql("INSERT INTO one VALUES (?)", (value,))
            others = (os.urandom(9),) * 999
            query = f"SELECT count(*) FROM one WHERE value IN ({', '.join('?' * 1000)})"
            assert sql.exec_driver_sql(query, (*others, value)).scalar() == 1
            assert sql.exec_driver_sql(query, (*others, None)).scalar() == 0

        check()
