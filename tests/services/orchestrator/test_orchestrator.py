import itertools

import pytest

from runrig_orchestrator.results.outcomes import MAX_LOSSES
from runrig_orchestrator.service import service
from runrig_shared.events.feeder import ConfigChanged, Permit, Target, TargetsChanged
from runrig_shared.events.gateway import (
    ControlJobs,
    ListJobs,
    ListTasks,
    NewJob,
    ShowPipeline,
    SubmitBatch,
)
from runrig_shared.events.orchestrator import DemandChanged, JobsEnded, LoadChanged, OrdersGiven
from runrig_shared.events.runtime import SnapshotWanted
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from tests.support.events import ADMIN, G, node, results, submit

NUMBERS = itertools.count()


class Orchestrator:
    """The test plays the gateway, a scheduler, the census and the agents."""

    def __init__(self, harness, database):
        self.harness, self.database = harness, database

    async def start(self):
        await self.harness.stop()
        await self.harness.start(service(self.database))
        self.harness.send(node("n1"))

    async def submit(self, *arguments, **more):
        return (await self.harness.ask(submit(*arguments, **more))).jobs[0].id

    async def propose(self, job, on="n1", **more):
        """The refusal, if any."""
        proposal = Proposal(id=next(NUMBERS), job=job, node=on, **more)
        self.harness.send(PlacementsProposed(scheduler="s", proposals=(proposal,)))
        changed = await self.harness.expect(
            LoadChanged, lambda event: any(v.proposal == proposal.id for v in event.verdicts)
        )
        return changed.verdicts[0].refusal

    async def order(self, such_that):
        given = await self.harness.expect(
            OrdersGiven, lambda event: not event.snapshot and any(map(such_that, event.orders))
        )
        return next(filter(such_that, given.orders))

    async def tasks(self, job):
        listed = await self.harness.ask(ListTasks(caller=ADMIN, job=job))
        return [(task.state, task.outcome, task.attempts) for task in listed.tasks]


@pytest.fixture
async def it(harness, tmp_path):
    orchestrator = Orchestrator(harness, tmp_path / "db")
    await orchestrator.start()
    return orchestrator


async def test_a_job_goes_from_demand_to_an_order_to_its_end(it, harness):
    job = await it.submit()
    (demand,) = (await harness.expect(DemandChanged, lambda event: event.jobs)).jobs
    assert (demand.job, demand.wanted, demand.held) == (job, 1, 0)
    assert await it.propose(job) is None
    order = await it.order(lambda order: order.grant)
    assert (order.grant.spec.execution.command, order.tasks, order.close) == (("true",), (1,), True)
    harness.send(results("n1", order.allocation, {0: "ok"}, end="closed"))
    assert (await harness.expect(JobsEnded)).jobs[0].state == "succeeded"
    await it.order(lambda order: order.gone)


async def test_no_proposal_can_overbook_a_node(it, harness):
    job, fat = await it.submit(10), await it.submit(millicpus=10, memory=2 * G)
    assert await it.propose(job, on="unknown") == "node-not-up"
    assert await it.propose(99) == "not-wanted"
    assert [await it.propose(each) for each in (job, fat, job, job)] == [
        None,
        "no-room",
        None,
        "no-room",
    ]
    await it.start()
    assert await it.propose(job) == "no-room"


async def test_room_is_free_only_when_the_agent_says_that_the_processes_are_gone(it, harness):
    job, next_job = await it.submit(millicpus=2000), await it.submit()
    await it.propose(job)
    await harness.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=(job,)))
    order = await it.order(lambda order: order.stop == (0,))
    assert await it.propose(next_job) == "no-room"
    harness.send(results("n1", order.allocation, {0: "cancelled"}, end="closed"))
    assert await it.propose(next_job) is None


async def test_an_earmark_keeps_room_for_its_job_alone(it, harness):
    small, big = await it.submit(10), await it.submit(millicpus=2000)
    await it.propose(small)
    assert await it.propose(big, earmark=1) == "not-wanted"
    harness.send(TargetsChanged(permits=(Permit(job=big, tasks=1),)))
    assert await it.propose(big, earmark=1) is None
    assert await it.propose(small) == "no-room"
    harness.send(TargetsChanged())
    assert await it.propose(small) is None


async def test_a_scheduler_cannot_pass_a_cap(it, harness):
    harness.send(ConfigChanged(text="classes.normal.cap = 1"))
    job = await it.submit(10)
    assert [await it.propose(job), await it.propose(job)] == [None, "capped"]


async def test_an_eviction_needs_a_class_that_allows_it_and_a_surplus(it, harness):
    victim, needy = await it.submit(10), await it.submit(10)
    assert [await it.propose(victim), await it.propose(victim)] == [None, None]
    permits, floors = (Permit(job=needy, tasks=2, evicts=2),), (Target(victim, "default", 1),)
    harness.send(TargetsChanged(permits=permits, floors=floors))
    assert await it.propose(needy, earmark=1, evict=(2,)) == "not-evictable"
    harness.send(ConfigChanged(text='classes.normal = {preempt = true, warning = "SIGUSR1"}'))
    assert await it.propose(needy, earmark=2, evict=(1, 2)) == "not-evictable"
    assert await it.propose(needy, earmark=1, evict=(2,)) is None
    assert await it.propose(needy, earmark=2, evict=(1,)) == "not-evictable"

    await it.start()  # the eviction, and whom it was for, outlast a restart
    harness.send(results("n1", 2, {0: "cancelled"}, end="closed"))
    assert await it.propose(victim) == "no-room"
    assert await it.propose(needy) is None


async def test_repeated_early_and_foreign_results_change_nothing(it, harness):
    job = await it.submit(3)
    await it.propose(job)
    harness.send(results("n2", 1, {0: "exit"}))
    harness.send(results("n1", 1, {0: "exit"}, first=5))
    harness.send(results("n1", 1, {0: "ok"}))
    harness.send(results("n1", 1, {0: "exit"}))
    harness.send(results("n1", 1, {0: "exit"}, first=1))
    assert (await it.tasks(job))[0] == ("succeeded", "ok", 1)
    assert (await harness.ask(ListJobs())).jobs[0].tasks.succeeded == 1


async def test_quick_tasks_are_fed_in_batches_and_come_back_unstarted(it, harness):
    job = await it.submit(1000)
    await it.propose(job)
    assert (await it.order(lambda order: order.grant)).tasks == (1,)
    harness.send(results("n1", 1, {0: "ok"}))
    batch = await it.order(lambda order: len(order.tasks) > 50)
    recall = await it.order(lambda order: order.recall)  # as none of them finishes
    assert recall.recall == batch.positions[1:]
    harness.send(results("n1", 1, dict.fromkeys(recall.recall, "returned"), first=1))
    await it.propose(job)
    second = await it.order(lambda order: order.allocation == 2)
    assert (second.tasks[0], second.attempts[0]) == (3, 1)


async def test_a_lost_node_requeues_without_using_a_retry_but_not_for_ever(it, harness):
    job = await it.submit()
    for attempt in range(1, MAX_LOSSES + 1):
        harness.send(node("n1"))
        assert await it.propose(job) is None
        assert (await it.order(lambda order: order.grant)).attempts == (attempt,)
        harness.send(node("n1", state="lost"))
    assert await it.tasks(job) == [("failed", "lost", MAX_LOSSES)]


async def test_with_no_requeue_a_lost_task_fails_and_its_late_result_is_refused(it, harness):
    job = await it.submit(requeue=False)
    await it.propose(job)
    harness.send(node("n1", state="lost"))
    harness.send(results("n1", 1, {0: "ok"}, end="closed"))
    assert await it.tasks(job) == [("failed", "lost", 1)]


async def test_after_a_restart_a_snapshot_has_what_was_fed_and_the_key_still_holds(it, harness):
    job = await it.submit(5, key="k")
    await it.propose(job)
    await it.start()
    assert await it.submit(5, key="k") == job
    harness.forget()
    harness.send(SnapshotWanted(owner="orchestrator", streams=("to.n1",), node="n1"))
    (order,) = (await harness.expect(OrdersGiven, lambda event: event.snapshot)).orders
    assert (order.grant.job, order.tasks) == (job, (1,))


async def test_finished_jobs_are_deleted_and_their_ids_never_used_again(it, harness):
    ended, live = await it.submit(), await it.submit()
    last = await it.submit()
    await harness.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=(ended, last)))
    harness.send(ConfigChanged(text='cluster.keep_finished = "1s"'))
    while len(left := (await harness.ask(ListJobs())).jobs) > 1:
        pass
    assert left[0].id == live
    await it.start()
    assert await it.submit() == last + 1


async def test_a_stage_that_has_ended_is_kept_while_its_pipeline_goes_on(it, harness):
    one = submit()
    stages = tuple(NewJob(job_key=name, spec=one.spec, stage=name) for name in "ab")
    batch = SubmitBatch(identity=one.identity, jobs=stages, pipeline="pair")
    first, second = (job.id for job in (await harness.ask(batch)).jobs)
    await harness.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=(first, await it.submit())))
    harness.send(ConfigChanged(text='cluster.keep_finished = "1s"'))
    while len((await harness.ask(ListJobs())).jobs) > 2:
        pass
    await it.start()
    shown = await harness.ask(ShowPipeline(pipeline=first))
    assert [(each.name, each.job.id) for each in shown.stages] == [("a", first), ("b", second)]
