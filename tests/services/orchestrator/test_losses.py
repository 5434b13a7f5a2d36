"""Losses that a task or its node may cause again and again are counted, and backed off from."""

import asyncio
import time

import pytest

from runrig_orchestrator.modes.worker import INIT_FAILURES
from runrig_orchestrator.results import retry_backoff
from runrig_orchestrator.results.outcomes import MAX_LOSSES
from runrig_shared.events.gateway import ExplainJob
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from runrig_shared.job.causes import Cause
from tests.services.orchestrator.test_orchestrator import Orchestrator
from tests.support.events import ADMIN, node, results, submit
from tests.support.orchestrator import Stepper

FIRST_WAIT = 0.02


@pytest.fixture
async def it(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(retry_backoff, "FIRST_BACK_OFF", FIRST_WAIT)
    orchestrator = Orchestrator(harness, tmp_path / "db")
    await orchestrator.start()
    return orchestrator


async def end_an_attempt(it, job, outcome, cause=None, meanwhile=None):
    async with asyncio.timeout(30):
        while await it.propose(job):
            pass
    order = await it.order(lambda order: order.grant)
    event = results("n1", order.allocation, {0: outcome}, end="closed")
    report = event.results[0].model_copy(update={"causes": (cause,)})
    if meanwhile:
        it.harness.send(meanwhile)
    it.harness.send(event.model_copy(update={"results": (report,)}))


@pytest.mark.parametrize(
    ("reported", "cause", "final"),
    [
        ("cancelled", None, "lost"),  # though nobody asked for that
        ("output-lost", Cause.DISK_FULL, "output-lost"),
    ],
)
async def test_it_is_requeued_with_growing_pauses_and_not_for_ever(it, reported, cause, final):
    job, began = await it.submit(), time.monotonic()
    for _ in range(MAX_LOSSES):
        await end_an_attempt(it, job, reported, cause)
    assert await it.tasks(job) == [("failed", final, MAX_LOSSES)]
    assert time.monotonic() - began >= (1 + 2 + 4) * FIRST_WAIT


async def test_stdout_past_its_limit_is_the_tasks_own_failure(it):
    job = await it.submit()
    await end_an_attempt(it, job, "output-lost")
    assert await it.tasks(job) == [("failed", "output-lost", 1)]


async def test_it_backs_off_from_a_node_that_its_full_disk_has_drained(it, monkeypatch):
    monkeypatch.setattr(retry_backoff, "FIRST_BACK_OFF", 300)
    job, drained = await it.submit(), node("n1", state="draining")
    await end_an_attempt(it, job, "output-lost", Cause.DISK_FULL, meanwhile=drained)
    explained = await it.harness.ask(ExplainJob(caller=ADMIN, job=job))
    assert "back-off" in [reason.code for reason in explained.reasons]


def test_an_item_that_comes_back_in_the_report_that_stops_its_job_is_cancelled(tmp_path):
    with Stepper(tmp_path / "db") as it:
        it.step(node("n"), submit(20, worker=True))
        it.step(PlacementsProposed(scheduler="s", proposals=(Proposal(id=1, job=1, node="n"),)))
        it.step(results("n", 1, {0: "ready"}), results("n", 1, {0: "ok"}, first=1))
        job = it.state.jobs[1]
        job.progress.init_failures = INIT_FAILURES - 1  # Those of its other workers.
        it.step(results("n", 1, {2: "returned", 1: "start-failed"}, first=2, end="closed"))
        assert (job.unfinished, job.progress.end_state) == (0, "failed")
        it.wait(1)
        assert 1 not in it.state.jobs


@pytest.mark.parametrize(("checkpoint", "losses"), [(None, 1), ("saved", 0)])
def test_the_end_of_a_lifetime_is_a_loss_unless_the_task_keeps_its_work(
    tmp_path, checkpoint, losses
):
    with Stepper(tmp_path / "db") as it:
        it.step(node("n", retires_at=100.0), submit(checkpoint=checkpoint))
        it.step(PlacementsProposed(scheduler="s", proposals=(Proposal(id=1, job=1, node="n"),)))
        it.wait(100)
        assert it.state.allocations[1].evicted
        it.step(results("n", 1, {0: "cancelled"}, end="closed"))
        assert [tries.losses for tries in it.state.jobs[1].requeued.tries.values()] == [losses]
