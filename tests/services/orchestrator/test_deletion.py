"""Which jobs may be deleted, which are kept, and that a pause of users outlives a restart."""

import asyncio

import pytest
import sqlalchemy as sa

from runrig_orchestrator.service import service
from runrig_orchestrator.storage import retention, tables
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import ControlJobs, ListJobs, NewJob, RetryJob, SubmitBatch
from runrig_shared.events.orchestrator import OrdersGiven
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from runrig_shared.events.storage import (
    STILL_STOPPING,
    DeleteJobs,
    KeepJobs,
    PauseUsers,
    PlanDeletion,
)
from tests.conftest import WITH_BROKER
from tests.support.events import ADMIN, ALICE, node, results, submit
from tests.support.waiting import eventually


class Jobs:
    def __init__(self, harness, database):
        self.ask, self.harness, self.database = harness.ask, harness, database

    async def restart(self):
        await self.harness.stop()
        self.store = (await self.harness.start(service(self.database))).engine.service.store

    async def submit(self, *arguments, **options):
        return (await self.ask(submit(*arguments, **options))).jobs[0].id

    async def cancel(self, *jobs):
        await self.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=jobs))
        return jobs[0]

    async def run(self, job):
        self.harness.send(node("n"))
        self.harness.send(
            PlacementsProposed(scheduler="s", proposals=[Proposal(id=job, job=job, node="n")])
        )
        given = await self.harness.expect(OrdersGiven, lambda e: any(o.grant for o in e.orders))
        self.harness.send(results("n", given.orders[0].allocation, {0: "ok"}, end="closed"))
        return job

    async def pipeline(self):
        stages = [NewJob(job_key=name, spec=submit().spec, stage=name) for name in "ab"]
        accepted = await self.ask(SubmitBatch(identity=ALICE, jobs=stages, pipeline="p"))
        await self.cancel(*(ids := [job.id for job in accepted.jobs]))
        return ids

    async def retry(self, job):
        retry = await self.ask(RetryJob(caller=ADMIN, job=job, job_key=f"retry {job}"))
        return await self.cancel(retry.jobs[0].id)

    async def delete(self, *jobs):
        """The jobs that went, or else the refusal."""
        async with asyncio.timeout(20):
            request = DeleteJobs(caller=ADMIN, jobs=jobs)
            reply = await self.ask(request)
            while getattr(reply, "cause", None) == STILL_STOPPING:
                reply = await self.ask(request)
        return getattr(reply, "message", None) or [job for job, _, _ in reply.jobs]

    async def states(self):
        return {job.id: job.state for job in (await self.ask(ListJobs())).jobs}

    def rows(self):
        of_jobs = [each for each in tables.schema.tables.values() if "job" in each.c]
        return {each.name for each in of_jobs if self.store.sql.scalar(sa.select(each.c.job))}


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=WITH_BROKER)])
async def it(request, harness, tmp_path):
    on_server = request.param == "postgres"
    database = request.getfixturevalue("postgres").new_database() if on_server else tmp_path / "db"
    await (jobs := Jobs(harness, database)).restart()
    return jobs


async def test_a_job_goes_only_with_its_retry_and_a_repeat_is_harmless(it):
    first = await it.cancel(await it.submit())
    retry = await it.retry(first)
    assert f"needed by job {retry}, which retries it" in await it.delete(first)
    assert await it.delete(first, retry) == [first, retry]
    assert (await it.delete(first, retry), it.rows()) == ([], set())
    assert "no job" in (await it.ask(PlanDeletion(caller=ADMIN, jobs=(first,)))).message


async def test_a_job_stays_while_another_shows_its_results_or_may_take_its_outputs(it):
    first = await it.run(await it.submit(cache=True, outputs=("o",)))
    cached = await it.submit(cache=True, outputs=("o",))
    child = await it.submit(input_from=((first, ""),), millicpus=9000)  # No node can take these.
    follower = await it.submit(after=(first,), millicpus=9000)
    assert f"job {cached}, which shows its results as cached" in await it.delete(first)
    assert f"job {child}, which depends on it and has not ended" in await it.delete(first, cached)
    await it.cancel(child)
    assert f"job {child}, which cannot be retried" in await it.delete(first, cached)
    assert await it.delete(first, cached, child) == [first, cached, child]
    await it.restart()
    again = await it.submit(cache=True, outputs=("o",))
    assert await it.states() == {follower: "waiting", again: "waiting"}


async def test_a_job_needs_its_parent_again_once_its_retry_is_gone(it):
    first = await it.run(await it.submit(outputs=("o",)))
    child = await it.cancel(await it.submit(input_from=((first, ""),), millicpus=9000))
    retry = await it.retry(child)
    assert f"job {retry}, which cannot be retried" in await it.delete(first)
    assert f"job {child}, which cannot be retried" in await it.delete(first, retry)
    assert await it.delete(first, child, retry) == [first, child, retry]


async def test_a_pipeline_goes_whole_and_a_driver_with_its_job(it):
    one, two = await it.pipeline()
    retry = await it.retry(one)
    assert f"`runrig delete p{one}`" in await it.delete(two)
    assert await it.delete(retry, two) == [one, two, retry]
    driven = await it.cancel(await it.submit(0, driver="true"))
    assert f"goes with job {driven}" in await it.delete(driven + 1)
    assert (await it.delete(driven), it.rows()) == ([driven, driven + 1], set())


async def test_a_large_job_is_gone_at_once_and_its_attempts_go_in_slices(it, monkeypatch):
    monkeypatch.setattr(retention, "ATTEMPTS_AT_ONCE", 2)
    job = await it.run(await it.submit())
    await it.states()
    (row,) = it.store.sql.execute(tables.attempts.select()).mappings()
    it.store.sql.execute(tables.attempts.insert(), [{**row, "task": n} for n in range(2, 12)])
    await it.delete(job)
    assert (await it.states(), it.rows()) == ({}, {"deleted_jobs", "attempts"})
    assert not list(it.store.after_repair())
    it.store.rollback()
    await it.restart()
    it.harness.send(ConfigChanged(snapshot=True), sender="feeder", epoch=1, seq=1)
    await eventually(lambda: not it.rows())


async def test_a_kept_job_outlasts_retention_with_all_that_it_needs(it):
    first, stages = await it.cancel(await it.submit()), await it.pipeline()
    retry, plain = await it.retry(first), await it.cancel(await it.submit())
    await it.ask(KeepJobs(caller=ADMIN, jobs=(retry, stages[1])))
    assert f"`runrig keep --undo {retry}`" in await it.delete(retry)
    await it.restart()
    text = '[cluster]\nkeep_finished = "1s"'
    it.harness.send(ConfigChanged(snapshot=True, text=text), sender="feeder", epoch=1, seq=1)

    def stored():
        return set(it.store.sql.scalars(sa.select(tables.jobs.c.id)))

    await eventually(lambda: plain not in stored())
    assert stored() == {first, retry, *stages}
    await it.ask(KeepJobs(caller=ADMIN, jobs=(retry, stages[1]), keep=False))
    await eventually(lambda: not stored())


async def test_a_disabled_users_new_jobs_are_held_after_a_restart_too(it):
    await it.ask(PauseUsers(users=("alice",)))
    await it.restart()
    released, held = await it.submit(), await it.submit()
    await it.ask(ControlJobs(caller=ADMIN, action="release", jobs=(released,)))
    await it.ask(PauseUsers(users=("alice", "bob")))
    assert await it.states() == {released: "waiting", held: "held"}
