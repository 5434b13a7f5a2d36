"""A job like the last one skips the feeder and the schedulers, but only where they would agree."""

import random

import pytest

from runrig_cluster.simulation.nodes.runner import Behaviour
from runrig_orchestrator.allocations import placement
from runrig_shared.events.gateway import ExplainWait
from tests.support.events import room


def as_long_as_it_says(node, grant, task, attempt):
    return Behaviour(float(grant.spec.execution.env["SECONDS"]))


def submit(it, seconds=0.01, **more):
    return it.submit(env={"SECONDS": str(seconds)}, **more)


@pytest.fixture
def warm(story):
    """A cluster of two CPUs, on which one job has just run."""

    def make(config=""):
        it = story(as_long_as_it_says, nodes=1, cpus=2, config=config)
        it.finish(submit(it))
        return it

    return make


def started(it):
    return [run.job for run in it.runs()]


def starts_with_no_scheduler(it, **more):
    it.cluster.schedulers[0].crash()
    job = submit(it, **more)
    it.run(0.5)
    return job in started(it)


def test_a_short_like_job_costs_seven_messages(warm):
    it, sent = warm(), []
    it.world.after_step = lambda _, output: sent.extend(output.messages)
    it.run(0.3)  # The next heartbeats are then well away.
    sent.clear()
    submit(it)
    it.run(0.05)
    kinds = [message.key.partition(".")[0] for message in sent]
    assert kinds == ["to", "reply", "from", "usage", "jobs-ended", "to"]  # And the request.


def test_the_feeder_soon_hears_of_a_job_that_it_did_not_place(warm):
    it = warm()
    first, second = submit(it, 60), submit(it, 60)
    it.run(0.2)
    demands = it.cluster.feeder.engine.core._demands.by_job
    assert {job: each.held for job, each in demands.items()} == {first: 1, second: 1}


def test_a_job_that_finds_the_room_taken_waits_and_says_why(warm):
    it = warm()
    *_, third = (submit(it, 5) for _ in range(3))
    it.run(1)
    assert third not in started(it)
    assert it.ask(ExplainWait(job=third)).reasons
    assert it.finish(third).succeeded == 1


@pytest.mark.parametrize(
    ("more", "starts"),
    [
        ({}, True),
        ({"user": "bob"}, False),
        ({"millicpus": 500}, False),
        ({"name": "other"}, False),
        ({"time": 60}, False),
        ({"tasks": 2}, False),
    ],
    ids=str,
)
def test_only_a_like_job_of_one_task_is_placed_so(warm, more, starts):
    assert starts_with_no_scheduler(warm(), **more) == starts


def test_a_choice_does_not_stand_for_long(warm):
    it = warm()
    it.run(placement.REPEAT_FOR)
    assert not starts_with_no_scheduler(it)


def test_a_choice_does_not_stand_once_a_node_has_joined(warm):
    it = warm()
    it.cluster.add_node("new", room(1))
    it.run(1)
    assert not starts_with_no_scheduler(it)


def test_no_job_that_waits_is_overtaken(warm):
    it = warm()
    it.cluster.schedulers[0].crash()
    submit(it, user="bob")
    assert not starts_with_no_scheduler(it)


def test_a_cap_still_holds(warm):
    it = warm("classes.normal.cap = 1")
    first, second = submit(it, 3), submit(it, 3)
    it.run(2)
    assert started(it)[1:] == [first]
    assert it.finish(second).succeeded == 1


@pytest.mark.parametrize("seed", range(6))
def test_each_job_runs_where_and_when_a_scheduler_would_have_it(story, monkeypatch, seed):
    def history():
        it, chance = story(as_long_as_it_says, nodes=0), random.Random(seed)
        for number, cpus in enumerate((2, 3, 4)):
            it.cluster.add_node(f"n{number}", room(cpus))
        for second in range(5, 45):
            it.world.run_until(second)
            unlike = chance.choice([{}] * 6 + [{"millicpus": 2000}, {"user": "bob"}])
            submit(it, chance.choice([0.5, 0.5, 1.5, 2.5, 5.5]), **unlike)
        it.run(20)
        proposals = it.cluster.schedulers[0].engine.core.samples()["proposals:accepted"]
        return [(run.job, run.node, round(run.began, 1)) for run in it.runs()], proposals

    runs, proposals = history()
    monkeypatch.setattr(placement, "REPEAT_FOR", 0)
    assert history() == (runs, 40)
    assert proposals < 40
