"""What every store does, on SQLite and on PostgreSQL."""

import contextlib
import shutil

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from runrig_cluster.admin.stores import STORES
from runrig_feeder.store import FeederStore
from runrig_orchestrator.service import service
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import BadInput, StoreError, Superseded
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import (
    ControlJobs,
    ExplainJob,
    ItemPage,
    ListJobs,
    ListTasks,
    NewJob,
    RetryJob,
    StoreItems,
    SubmitBatch,
)
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from runrig_shared.files.private_files import check_local
from runrig_shared.service.database import migrations
from runrig_shared.service.database.sql_store import ROWS_AT_ONCE
from tests.conftest import WITH_BROKER
from tests.support.events import ADMIN, ALICE, node, results, submit
from tests.support.harness import Harness


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=WITH_BROKER)])
def location(request, tmp_path):
    return (
        tmp_path / "db"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres").new_database()
    )


@contextlib.contextmanager
def opened(location, kind=FeederStore):
    with contextlib.closing(kind(location)) as store:
        assert store.acquire()
        yield store


def test_only_what_was_committed_lasts_and_epochs_only_rise(location):
    with opened(location) as store:
        store.set_fact("kept", b"\0\xff")
        assert store.next_epoch(50) == 50
        store.commit()
        store.set_fact("kept", "changed")
        store.rollback()
        store.set_fact("lost", 1)
    with opened(location) as store:
        assert (store.fact("kept"), store.fact("lost"), store.next_epoch(7)) == (
            b"\0\xff",
            None,
            51,
        )


def test_one_copy_holds_the_lock_until_it_goes(location):
    with contextlib.closing(FeederStore(location)) as standby:
        with opened(location) as store:
            store.check()
            assert not standby.acquire()
        assert standby.acquire()


@pytest.mark.parametrize("name", STORES)
def test_the_migrations_lead_to_the_tables_that_the_code_has(location, name):
    with opened(location, STORES[name]) as store:
        store.SCHEMA.drop_all(store.sql)
        migrations.upgrade(store.sql, store.migrations())
        context = MigrationContext.configure(store.sql)
        assert context.get_current_revision() == store.FORMAT
        assert compare_metadata(context, store.SCHEMA) == []


def test_an_older_database_is_migrated_whole_or_not_at_all_and_a_newer_one_refused(
    location, tmp_path
):
    folder = shutil.copytree(FeederStore.migrations(), tmp_path / "migrations")
    script = (
        "import sqlalchemy as sa\nfrom alembic import op\n"
        f"revision, down_revision = 'next', {FeederStore.FORMAT!r}\n"
        "def upgrade():\n    op.add_column('facts', sa.Column('added', sa.Integer))\n"
    )

    class Newer(FeederStore):
        FORMAT = "next"
        migrations = classmethod(lambda cls: folder)

    with opened(location) as store:
        store.set_fact("kept", 1)
        store.commit()
    (folder / "next.py").write_text(script + "    raise RuntimeError\n")
    with opened(location, Newer) as store, pytest.raises(RuntimeError):
        store.check()
    (folder / "next.py").write_text(script)
    with opened(location, Newer) as store:
        assert store.fact("kept") == 1
        assert store.sql.execute(sa.text("SELECT added FROM facts")).all() == [(None,)]
    with opened(location) as store, pytest.raises(StoreError, match="from a newer Runrig"):
        store.check()


async def test_rows_that_go_in_together_all_come_back(location):
    many, sweep = 2 * ROWS_AT_ONCE + 3, 1000
    async with Harness(MemoryBus()) as harness:
        await harness.start(service(location))
        harness.send(node("n1"))
        new = [NewJob(job_key=f"k{n}", spec=submit(sweep, name=f"j{n}").spec) for n in range(many)]
        batch = SubmitBatch(identity=ALICE, env={"A": "\udcff"}, jobs=tuple(new))
        assert (await harness.ask(batch)).created == (True,) * many
        proposals = (Proposal(id=1, job=many, node="n1"),)
        harness.send(PlacementsProposed(scheduler="s", proposals=proposals))
        harness.send(results("n1", 1, {0: "ok"}))
        await harness.ask(ListJobs())
        harness.send(results("n1", 1, dict.fromkeys(range(1, many), "ok"), first=1))
        await harness.ask(ListJobs())
        await harness.stop()

        await harness.start(service(location))
        again = await harness.ask(batch)
        assert again.created == (False,) * many
        assert [(job.id, job.name) for job in again.jobs] == [(n + 1, f"j{n}") for n in range(many)]
        tasks = (await harness.ask(ListTasks(caller=ADMIN, job=many))).tasks
        assert [task.task for task in tasks if task.state == "succeeded"] == [*range(1, many + 1)]
        assert (await harness.ask(submit())).jobs[0].id == many + 1


async def test_a_jobs_whole_life_is_stored_across_restarts(location):
    async with Harness(MemoryBus()) as harness:

        async def restart():
            await harness.ask(ListJobs())
            await harness.stop()
            await harness.start(service(location))
            harness.send(node("n1"))

        async def tasks(job):
            listed = await harness.ask(ListTasks(caller=ADMIN, job=job))
            return [(task.item, task.state) for task in listed.tasks]

        await harness.start(service(location))
        await harness.ask(
            StoreItems(upload="u", pages=(ItemPage(first=1, items=("a", "\udcff", "c")),))
        )
        await harness.ask(submit(3, items="u", memory=1 << 29))
        await harness.ask(submit(after=(1,)))
        await restart()
        proposals = tuple(Proposal(id=n, job=1, node="n1") for n in (1, 2))
        harness.send(PlacementsProposed(scheduler="s", proposals=proposals))
        await harness.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=(1,), tasks=((3, 3, 1),)))
        await restart()
        harness.send(results("n1", 1, {0: "ok"}, end="closed"))
        harness.send(results("n1", 2, {0: "exit"}, end="closed"))
        await restart()
        assert await tasks(1) == [("a", "succeeded"), ("\udcff", "failed"), ("c", "cancelled")]
        assert [reason.code for reason in (await harness.ask(ExplainJob(job=1))).reasons] == [
            "failed",
            "exit",
        ]
        retried = await harness.ask(RetryJob(caller=ADMIN, job=1, job_key="r", dependents=True))
        assert [job.id for job in retried.jobs] == [3, 4]
        await restart()
        assert await tasks(3) == [("a", "succeeded"), ("\udcff", "waiting"), ("c", "waiting")]
        await harness.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=(3,)))
        harness.send(ConfigChanged(text='cluster.keep_finished = "1s"'))
        while (await harness.ask(ListJobs())).jobs:
            pass


@WITH_BROKER
def test_a_copy_that_lost_its_connection_cannot_write_once_a_standby_has_taken_over(postgres):
    url = postgres.new_database()
    with opened(url) as first:
        first.check()
        name = url.rpartition("/")[2]
        postgres.execute(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        with opened(url):
            with pytest.raises(StoreError):
                first.check()
            first.rollback()
            with pytest.raises(Superseded):
                first.next_epoch(1)


@WITH_BROKER
def test_a_table_that_is_small_for_now_is_still_searched_by_its_index(postgres):
    with opened(postgres.new_database(), STORES["orchestrator"]) as store:
        store.check()
        run = store.sql.exec_driver_sql
        run("INSERT INTO requeued VALUES (1, 1, 0, 0, 0, 0)")
        run("ANALYZE requeued")
        plan = run("EXPLAIN DELETE FROM requeued WHERE job = 1 AND task = 1").scalars().all()
    assert "Index Scan" in str(plan)


def test_an_emptied_file_is_not_taken_for_a_new_database(tmp_path):
    with opened(tmp_path / "db") as store:
        store.check()
    (tmp_path / "db").write_bytes(b"")
    with opened(tmp_path / "db") as store, pytest.raises(StoreError, match="emptied or deleted"):
        store.check()


def test_sqlite_is_refused_on_nfs_but_not_on_a_disk_mounted_inside_it(tmp_path):
    (tmp_path / "mounts").write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "2 1 0:9 / /lab\\040home rw shared:1 - nfs4 server:/home rw\n"
        "3 2 8:2 / /lab\\040home/scratch rw - xfs /dev/sdb rw\n"
    )
    root = type(tmp_path)("/lab home")
    check_local(root / "scratch" / "runrig", tmp_path / "mounts")
    with pytest.raises(BadInput, match=r"network file system \(nfs4\)"):
        check_local(root / "alice", tmp_path / "mounts")
