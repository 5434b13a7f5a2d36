"""What `submit`, `why` and `shares` say, from the production cores."""

import pytest

from runrig_cluster.simulation.nodes import machine
from runrig_cluster.simulation.nodes.runner import Behaviour
from runrig_shared.events import gateway as asks
from runrig_shared.events.agent import Machine
from tests.support.events import G, gpu, room, submit


def lasting(*seconds):
    """Each job's tasks take their own time."""
    return lambda node, grant, task, attempt: Behaviour(seconds[grant.job - 1])


def reasons(it, job):
    it.run(3)
    explained = it.ask(asks.ExplainJob(job=job))
    waiting = it.ask(asks.ExplainWait(job=job)).reasons if explained.wants_room else ()
    return [*waiting, *explained.reasons]


def expected_start(it, job):
    return next((each.text for each in reasons(it, job) if each.code == "expected-start"), None)


@pytest.fixture
def mixed(story, monkeypatch):
    """Each node but the first has something that keeps some job off it."""
    monkeypatch.setattr(machine, "Machine", lambda **f: Machine(**f, takes_all_users=not f["gpus"]))
    it = story(lasting(1), 1, cpus=2, config='pools.far = { nodes = ["far"] }')
    names = ("private", "drained", "far", "volunteer")
    for name in names:
        owner = "ada" if name == "volunteer" else ""
        it.cluster.add_node(name, room(4), (gpu("card"),), volunteer=owner)
    it.run(2)
    nodes = it.nodes()
    for name in names:
        it.ask(asks.ControlNode(action="label", node=nodes[name].id, labels={"disk": "ssd"}))
    it.ask(asks.ControlNode(action="drain", node=nodes["drained"].id))
    it.run(1)
    return it


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({"require": (("disk", "ssd"),)}, "account"),
        ({"gpus": 1}, "account"),
        ({"millicpus": 3000}, "account"),
        ({"memory": 99 * G}, "too-big"),
        ({"nodes": 2}, "too-few-nodes"),
        ({"on": ("drained",)}, "draining"),
    ],
)
def test_submit_gives_the_reasons_that_why_does(mixed, options, first):
    accepted = mixed.ask(submit(**options))
    found = reasons(mixed, accepted.jobs[0].id)
    text = " ".join(each.text for each in found)
    assert accepted.notices == (f"{text} The job will wait.",)
    assert found[0].code == first
    assert len(found) > 2
    assert text.count("No node can") <= 1


def test_submit_warns_of_maintenance_unless_the_job_is_to_begin_later(story):
    it = story(lasting(1), 1)
    it.submit(reservation=True, maintenance=True, time=3600)
    it.run(1)
    assert "with a reservation" in it.ask(submit()).notices[0]
    assert not it.ask(submit(begin=4e9)).notices


def test_a_start_is_not_guessed_from_the_run_times_of_other_jobs(story):
    it = story(lasting(30, 900, 1), 1)
    it.finish(it.submit(name="sleep"))
    it.submit(name="sleep")
    it.run(1)
    job = it.submit(user="bob")
    assert reasons(it, job)[0].code == "earmark"
    assert expected_start(it, job) is None


def test_a_start_is_told_by_a_time_limit_however_short_other_jobs_were(story):
    it = story(lasting(30, 900, 1), 1)
    it.finish(it.submit(name="sleep", time=3600))
    it.submit(name="sleep", time=3600)
    it.run(1)
    assert "in about 59m" in expected_start(it, it.submit(user="bob"))


def test_a_start_is_told_by_a_jobs_own_tasks_until_one_outlasts_them(story):
    it = story(lambda node, grant, task, attempt: Behaviour(100 if task == 1 else 900), 1)
    it.submit(2)
    it.run(110)
    job = it.submit(user="bob")
    assert "in about 1m" in expected_start(it, job)
    it.run(100)
    assert expected_start(it, job) is None


@pytest.mark.parametrize("option", ["after", "after_any", "after_each"])
def test_a_fan_in_is_summed_up(story, option):
    it = story(lambda *_: Behaviour(900), 1)
    parents = tuple(it.submit(2) for _ in range(30))
    (only,) = reasons(it, it.submit(2, **{option: parents}))
    assert only.text.endswith(": 1, 2, 3, 4, 5 and 25 more.")
    assert "30 jobs" in only.text
    assert ("(1 running, 29 waiting)" in only.text) == (option != "after_each")


def test_users_outside_the_share_tree_have_rows(story):
    it = story(lasting(60, 900), 1, cpus=2, config="shares.tree = { ann = 1 }")

    def rows():
        return {each.path: each for each in it.ask(asks.ShowShares()).branches}

    it.finish(it.submit(user="ann"))
    assert list(rows()) == ["ann"]
    it.submit(3, user="bob")
    it.run(90)
    ann, outside, bob = rows().values()
    assert (outside.kind, bob.path, bob.shares) == ("outside", "(outside the tree)/bob", 0)
    assert [(each.running, each.waiting) for each in (ann, outside, bob)] == [
        (0, 0),
        (2, 1),
        (2, 1),
    ]
    assert (ann.actual, outside.actual) == pytest.approx((0.25, 0.75), abs=0.05)
    assert ann.actual + bob.actual == pytest.approx(1)
