"""Like jobs follow one another in an allocation, while the feeder keeps its say."""

from collections import Counter

import pytest

from runrig_cluster.simulation.nodes.runner import Behaviour
from runrig_orchestrator.allocations import reuse
from runrig_shared.events import gateway as asks
from runrig_shared.events.values import Caller
from runrig_shared.job.grant import Identity
from runrig_shared.job.spec import JobSpec

ADMIN = Caller(user="admin", admin=True)
BRIEF = 0.01


def as_it_says(node, grant, task, attempt):
    seconds = float(grant.spec.execution.command[0])
    return Behaviour(abs(seconds), succeeds=seconds > 0)


def submit(it, times, user="ann", **more):
    """A job with a negative time fails."""
    first = len(it.promises.specs)
    jobs = [
        asks.NewJob(job_key=str(key), spec=JobSpec.build(command=(str(seconds),), **more))
        for key, seconds in enumerate(times, first)
    ]
    reply = it.ask(asks.SubmitBatch(identity=Identity(user, user), jobs=tuple(jobs)))
    return [job.id for job in reply.jobs]


def state_of(it):
    return it.cluster.orchestrator.engine.core.state


def started(it):
    return [run.job for run in it.runs()]


def allocations(it):
    return len({run.gang for run in it.runs()})


def test_brief_jobs_run_in_order_in_one_allocation(story):
    it = story(as_it_says, nodes=1)
    jobs = submit(it, [BRIEF] * 100)
    it.run(1.1)
    assert (started(it), allocations(it), sorted(it.promises.ended)) == (jobs, 1, jobs)
    it.run(reuse.LINGER)
    assert it.promises.unfinished() is None


@pytest.mark.parametrize(("user", "used"), [("ann", 1), ("bob", 2)])
def test_an_empty_allocation_waits_for_its_own_line_only(story, user, used):
    it = story(as_it_says, nodes=1)
    submit(it, [BRIEF] * 5)
    it.run(0.1)
    assert len(it.promises.ended) == 5
    submit(it, [BRIEF], user)
    it.run(0.05)
    assert (len(it.promises.ended), allocations(it)) == (6, used)


@pytest.mark.long
def test_shares_hold_as_they_do_when_the_feeder_places_each_job(story, monkeypatch):
    def part_of_ann():
        it = story(as_it_says, nodes=1, cpus=4, config="shares.tree = { ann = 3, bob = 1 }")
        for user in ("bob", "ann"):
            submit(it, [0.04] * 200, user)
        it.run(2)
        runs = Counter(run.grant.identity.user for run in it.runs())
        return runs["ann"] / runs.total(), runs.total() / allocations(it)

    part, jobs_in_each = part_of_ann()
    monkeypatch.setattr(reuse, "begin", lambda job, allocation: None)
    assert part_of_ann() == (pytest.approx(part, abs=0.05), 1)
    assert part == pytest.approx(0.75, abs=0.05)
    assert jobs_in_each > 4


def test_another_user_waits_little_longer_than_when_the_feeder_places_each_job(story, monkeypatch):
    def wait_of_bob():
        it = story(as_it_says, nodes=1)
        submit(it, [0.04] * 50)
        it.run(0.5)
        since, (job,) = it.world.now, submit(it, [BRIEF], "bob")
        it.finish(job)
        return it.promises.runs[job, 1][0].began - since

    wait = wait_of_bob()
    monkeypatch.setattr(reuse, "begin", lambda job, allocation: None)
    assert wait < wait_of_bob() + 0.3


@pytest.mark.parametrize("rival", [{"priority": 1}, {"job_class": "urgent"}], ids=str)
def test_a_job_that_should_go_first_soon_does(story, rival):
    it = story(as_it_says, nodes=1, config="classes.urgent.priority = 1")
    submit(it, [BRIEF] * 90)
    it.run(0.5)
    before = len(started(it))
    (job,) = submit(it, [BRIEF], **rival)
    it.run(0.2)
    assert started(it).index(job) <= before + 3


def test_a_users_earlier_job_of_another_kind_is_not_overtaken(story):
    it = story(as_it_says, nodes=1, config='queue.order = "arrival"')
    jobs = submit(it, [BRIEF] * 15) + submit(it, [BRIEF], time=60) + submit(it, [BRIEF] * 15)
    it.run(1)
    assert started(it) == jobs
    assert allocations(it) < 5


@pytest.fixture
def behind_a_long_job(story):
    """Job 2 is running, and jobs 3 to 6 are queued behind it."""
    it = story(as_it_says, nodes=1)
    submit(it, [BRIEF, 5, BRIEF, 3, BRIEF, BRIEF], time=100)
    it.run(0.1)
    assert list(state_of(it).allocations[1].queue.jobs.values()) == [3, 4, 5, 6]
    return it


def states(it):
    it.finish(6)
    it.run(5)
    return {
        job: ended.state for job, ended in it.promises.ended.items() if ended.state != "succeeded"
    }


def test_a_queued_job_waits_and_says_where(behind_a_long_job):
    explained = behind_a_long_job.ask(asks.ExplainJob(job=4))
    assert (explained.job.state, explained.job.started) == ("waiting", None)
    assert [each.text for each in explained.reasons] == [
        "It is queued on n0, where job 2 is running."
    ]


def test_jobs_do_not_stay_behind_a_long_one(behind_a_long_job):
    it = behind_a_long_job
    it.cluster.add_node("idle", it.cluster.machines[it.agents[0]].capacity)
    it.run(1.5)
    assert [run.node for run in it.runs() if run.job == 3] == ["n1"]


@pytest.mark.parametrize("job", [2, 4])
def test_a_cancel_reaches_no_other_job(behind_a_long_job, job):
    it = behind_a_long_job
    it.ask(asks.ControlJobs(caller=ADMIN, action="cancel", jobs=(job,)))
    assert states(it) == {job: "cancelled"}
    assert (4 in started(it)) == (job != 4)


def test_a_queued_job_can_be_held(behind_a_long_job):
    it = behind_a_long_job
    it.ask(asks.ControlJobs(caller=ADMIN, action="hold", jobs=(3,)))
    assert not states(it)
    assert started(it) == [1, 2, 4, 5, 6]


@pytest.mark.parametrize("job", [2, 4])
def test_a_new_time_limit_is_for_its_own_job(behind_a_long_job, job):
    behind_a_long_job.ask(asks.UpdateJobs(caller=ADMIN, jobs=(job,), time=0.3))
    assert states(behind_a_long_job) == {job: "failed"}


def test_queued_jobs_run_once_after_a_restart(behind_a_long_job):
    it = behind_a_long_job
    it.cluster.orchestrator.crash()
    it.run(5.5)
    it.cluster.orchestrator.start()
    assert not states(it)
    assert started(it) == [1, 2, 3, 4, 5, 6]


def test_after_a_failure_an_allocation_takes_no_more(story):
    it = story(as_it_says, nodes=1)
    it.finish(submit(it, [-BRIEF] * 5)[-1])
    assert allocations(it) == 5


def test_the_feeder_hears_only_of_the_front_of_a_line_and_answers_for_all(story):
    it = story(as_it_says, nodes=3, cpus=10)
    jobs = submit(it, [60] * 200)
    it.run(1)
    assert sorted(started(it)) == jobs[:30]
    assert sorted(it.cluster.feeder.engine.core._demands.by_job) == jobs[:68]
    like = it.ask(asks.ExplainJob(job=jobs[-1])).like
    reasons = it.ask(asks.ExplainWait(job=jobs[-1], like=like)).reasons
    assert [each.code for each in reasons][:2] == ["busy", "behind"]
    for _ in range(2):  # The second time, the feeder has it from a snapshot.
        (branch,) = it.ask(asks.ShowShares()).branches
        assert (branch.running, branch.waiting) == (30, 170)
        it.cluster.feeder.crash()
        it.cluster.feeder.start()
        it.run(2)
