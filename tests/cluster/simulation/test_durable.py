"""What becomes of the calls of earlier runs with an Executor's key, on the simulator's clock."""

import hashlib
import itertools
from collections import Counter

import pytest

from runrig_cluster.simulation.nodes.runner import INITIALISING, Behaviour
from runrig_shared.events.gateway import AddItems, ControlJobs, ItemPage, ListResults
from runrig_shared.events.values import Caller

ALICE = Caller(user="alice")


class Study:
    """Runs with one key, on two CPUs. A call is a number, and takes that many seconds."""

    def __init__(self, story, config=""):
        self.it = story(self._behaviour, nodes=1, cpus=2, config=config)
        self.calls, self.users, self.started, self.alive = {}, {}, Counter(), set()
        self._runs = itertools.count()

    def _behaviour(self, node, grant, task, attempt):
        if task == INITIALISING:
            return Behaviour(0.1)
        self.started[call := self.calls[grant.job][task - 1]] += 1
        return Behaviour(abs(call), call > 0)

    def run(self, calls, parents=(), user="alice", **more):
        """`parents` has pairs of places in `calls`: a call, and the one whose value it takes."""
        run = {"executor_key": "study", "executor_run": str(next(self._runs))}
        job = self.it.submit(0, worker=True, function=True, user=user, **run, **more)
        self.calls[job], self.users[job] = calls, user
        self.alive.add(job)
        request = AddItems(
            caller=Caller(user=user),
            job=job,
            items_key="all",
            pages=(ItemPage(first=1, items=tuple(f"function {each}" for each in calls)),),
            parents=tuple((child, job, parent + 1) for child, parent in parents),
            call_keys=tuple(hashlib.sha256(str(each).encode()).hexdigest() for each in calls),
            close=True,
        )
        self.it.ask(request)
        return job

    def wait(self, seconds):
        for _ in range(seconds):
            for job in sorted(self.alive - self.it.promises.ended.keys()):
                self.it.ask(ListResults(caller=Caller(user=self.users[job]), job=job))
            self.it.run(1)

    def finish(self, job):
        while job not in self.it.promises.ended:
            assert self.it.world.now < 3000
            self.wait(1)
        return self.it.promises.ended[job].tasks

    def reused(self, job):
        self.finish(job)
        return self.it.promises.ended[job].cached


def calls(seconds, count):
    return [seconds + number / 1000 for number in range(count)]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.long
def test_a_later_run_rejoins_the_running_calls_and_takes_over_the_waiting(story, restart):
    study = Study(story)
    first = study.run(calls(20, 10), max_running=1)
    study.wait(30)
    study.alive.clear()
    second = study.run(calls(20, 10))
    if restart:
        study.it.cluster.orchestrator.crash()
        study.it.cluster.orchestrator.start()
    assert (study.finish(second).succeeded, study.reused(second)) == (10, 2)
    assert study.started == Counter(calls(20, 10))
    assert "a later run has its key" in study.it.promises.ended[first].reason


def test_a_job_that_has_ended_and_still_has_a_worker_wants_no_more_after_a_restart(story):
    study = Study(story)
    job, orchestrator = study.run([0.1]), study.it.cluster.orchestrator
    while job not in study.it.promises.ended:
        study.it.run(0.001)
    orchestrator.crash()
    orchestrator.start()
    assert orchestrator.engine.core.state.jobs[job].ready == 0


def test_two_live_runs_share_their_calls_and_keep_the_others(story):
    study = Study(story)
    first = study.run(calls(5, 12))
    second = study.run(calls(5, 16)[6:])
    assert (study.finish(first).succeeded, study.finish(second).succeeded) == (12, 10)
    assert study.started == Counter(calls(5, 16))


def test_another_users_equal_key_shares_forgets_and_stops_nothing(story):
    study = Study(story)
    first = study.run(calls(5, 6), max_running=1)
    study.wait(8)
    study.alive.clear()
    assert study.reused(study.run(calls(5, 6), user="bob", start_afresh=True)) == 0
    assert study.finish(first).succeeded == 6
    assert study.reused(study.run(calls(5, 6))) == 6
    assert study.started == Counter(calls(5, 6) * 2)


def test_an_edited_function_waits_behind_no_stale_call_for_long(story):
    study = Study(story)
    study.run(calls(1000, 100))
    study.wait(10)
    study.alive.clear()
    assert study.finish(study.run(calls(1, 4))).succeeded == 4
    assert study.it.world.now < 25
    assert study.started.total() == 2 + 4


@pytest.mark.long
def test_a_running_call_that_is_in_nobodys_way_is_kept_for_later(story):
    study = Study(story)
    study.run([100])
    study.wait(10)
    study.alive.clear()
    study.finish(study.run([30]))
    assert study.reused(study.run([100])) == 1


@pytest.mark.parametrize("cancelled", ["earlier", "later"])
@pytest.mark.long
def test_cancelling_either_run_stops_a_rejoined_call(story, cancelled):
    study = Study(story)
    jobs = {"earlier": study.run([100])}
    study.wait(10)
    study.alive.clear()
    jobs["later"] = study.run([100])
    study.wait(10)
    study.it.ask(ControlJobs(caller=ALICE, action="cancel", jobs=(jobs[cancelled],)))
    assert study.finish(jobs["earlier"]).cancelled == 1
    assert study.it.world.now < 40
    assert study.finish(jobs["later"]).succeeded == (cancelled == "earlier")


def test_a_run_can_be_cancelled_after_some_of_its_calls(story):
    study = Study(story)
    study.run(calls(100, 2))
    job = study.run(calls(100, 2))
    for tasks in (((1, 1, 1),), ((1, 1, 1),), None):
        study.it.ask(ControlJobs(caller=ALICE, action="cancel", jobs=(job,), tasks=tasks))
    assert study.it.promises.ended[job].tasks.cancelled == 2


@pytest.mark.long
@pytest.mark.parametrize("restart", [False, True])
def test_a_call_is_taken_over_from_a_run_that_cannot_start_and_whose_client_dies(story, restart):
    study = Study(story)
    first = study.run([1, 2], memory=1 << 45)
    second = study.run([1])
    study.wait(70)
    assert not study.started
    study.alive.remove(first)
    if restart:
        study.it.cluster.orchestrator.crash()
        study.it.cluster.orchestrator.start()
    study.wait(70)
    assert study.it.promises.ended[second].tasks.succeeded == 1
    assert (first in study.it.promises.ended) == restart


def test_a_rejoined_call_that_fails_runs_again(story):
    study = Study(story)
    first = study.run([-20], retries=3)
    study.wait(5)
    study.alive.clear()
    assert study.finish(study.run([-20])).failed == 1
    assert study.finish(first).succeeded == 0
    assert study.started[-20] == 2


@pytest.mark.long
def test_a_result_is_kept_while_runs_use_it_and_a_child_runs_again_with_its_parent(story):
    study = Study(story, 'cluster.keep_finished = "1m"')
    study.it.promises.calls.results_may_expire = True
    study.finish(study.run([1]))
    for _ in range(3):
        study.wait(45)
        assert study.reused(study.run([1])) == 1
    study.finish(study.run([1, 2], parents=[(1, 0)]))
    assert study.reused(study.run([1, 2], parents=[(1, 0)])) == 2
    assert study.reused(study.run([3, 2], parents=[(1, 0)])) == 0
    study.wait(100)
    assert study.reused(study.run([1])) == 0
