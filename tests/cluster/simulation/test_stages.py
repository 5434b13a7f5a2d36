"""`--after-each`, `--input-from` and `--cache`, on the production cores."""

import pytest

from runrig_cluster.simulation.nodes.runner import Behaviour
from runrig_orchestrator.core import OrchestratorCore
from runrig_shared.events.gateway import ControlJobs, ItemPage, ListJobs, ListTasks, StoreItems
from runrig_shared.events.values import Caller
from runrig_shared.job.grant import Identity
from tests.support.events import submit

ALICE = Caller(user="alice")
OUT = {"outputs": ("out",)}


def taking(seconds):
    return lambda node, grant, task, attempt: Behaviour(seconds)


def live(told, job):
    cores = (each.engine.core for each in told.world.processes)
    return next(each for each in cores if isinstance(each, OrchestratorCore)).state.jobs[job]


def ran(told, job):
    return {run.task: run for run in told.runs() if run.job == job}


def test_a_later_stage_starts_long_before_the_earlier_ends(story):
    told = story(lambda node, grant, task, attempt: Behaviour(100 if task == 1 else 1), 2)
    first = told.submit(4)
    second = told.submit(after_each=(first,))
    assert told.finish(second).succeeded == 4
    assert [run.task for run in told.runs() if run.job == second] == [2, 3, 4, 1]
    assert ran(told, second)[4].began < ran(told, first)[1].began + 10


def test_a_million_tasks_wait_as_ranges_whatever_their_step(story):
    told = story(taking(0.05), 2)
    request = submit(2)
    spec = request.spec.replace(indices=((0, 3_000_000, 3),))
    first = told.ask(request.model_copy(update={"spec": spec})).jobs[0].id
    second = told.submit(after_each=(first,), max_running=1)
    third = told.submit(after_each=(second,))
    told.ask(ControlJobs(caller=ALICE, action="hold", jobs=(third,)))
    told.run(10)
    assert live(told, second).progress.succeeded > 50
    for job in (live(told, second), live(told, third)):
        assert len(job.fresh.all) > 999_000
        assert len(job.fresh.all.to_runs()) + len(job.requeued.tries) < 20


@pytest.mark.parametrize("tasks", [1, 4])
def test_a_task_goes_to_the_node_that_made_its_inputs(story, tasks):
    told = story(taking(5), 4)
    told.submit(user="bob")  # It keeps the first choice of node from the first stage.
    told.run(1)
    first = told.submit(tasks, **OUT)
    told.finish(first)
    told.run(10)
    second = told.submit(after_each=(first,), input_from=((first, ""),))
    told.finish(second)
    nodes = [{task: run.node for task, run in ran(told, job).items()} for job in (first, second)]
    assert nodes[0] == nodes[1]


@pytest.mark.parametrize(
    ("change", "is_cached"),
    [
        ({}, True),
        ({"memory": 1 << 29, "time": 60.0, "name": "other", "retries": 2}, True),
        ({"user": "bob"}, False),
        ({"env": {"A": "2"}}, False),
        ({"setup": "make"}, False),
        ({"outputs": ("other",)}, False),
        ({"millicpus": 500}, False),
        ({"shared_digest": "other"}, False),
        ({"cache": False}, False),
    ],
)
def test_only_the_same_users_same_work_is_cached(story, change, is_cached):
    told, same = story(taking(1), 1), {"cache": True, "env": {"A": "1"}, **OUT}
    told.finish(told.submit(2, **same))
    again = told.submit(2, **same | change)
    assert told.finish(again).succeeded == 2
    assert len(ran(told, again)) == (0 if is_cached else 2)


def test_a_failure_is_not_cached_and_a_changed_item_runs_again(story):
    told = story(lambda node, grant, task, attempt: Behaviour(1, (grant.job, task) != (1, 2)), 1)
    for upload, items in (("one", ("a", "b", "c")), ("two", ("a", "b", "x"))):
        told.ask(StoreItems(upload=upload, pages=(ItemPage(first=1, items=items),)))
        told.finish(job := told.submit(3, cache=True, items=upload))
    assert sorted(ran(told, job)) == [2, 3]


def test_an_item_may_move_but_its_repeats_do_not_share_one_result(story):
    told = story(taking(1), 1)
    for items in ("ab", "baaa", "baaa"):
        upload = f"upload {len(told.promises.specs)}"
        told.ask(StoreItems(upload=upload, pages=(ItemPage(first=1, items=tuple(items)),)))
        told.finish(job := told.submit(len(items), cache=True, hides_index=True, items=upload))
    shown = told.ask(ListTasks(caller=ALICE, job=job)).tasks
    assert [(task.job, task.cached_task) for task in shown] == [(1, 2), (1, 1), (2, 3), (2, 4)]


@pytest.mark.parametrize("how", ["after", "after_each"])
def test_a_task_runs_again_if_a_parent_that_gives_it_no_files_did(story, how):
    told = story(taking(1), 1)

    def runs_of_child(**changed):
        parent = told.submit(2, cache=True, **changed)
        told.finish(child := told.submit(2, cache=True, setup="other", **{how: (parent,)}))
        return len(ran(told, child))

    assert [runs_of_child(), runs_of_child(), runs_of_child(env={"A": "1"})] == [2, 0, 2]


def test_a_job_is_kept_while_another_needs_its_results(story):
    told = story(taking(1), 1, config='cluster.keep_finished = "1m"')

    def kept():
        return sorted(job.id for job in told.ask(ListJobs(caller=ALICE)).jobs)

    first = told.submit(cache=True, **OUT)
    told.finish(first)
    told.run(50)
    copy = told.submit(cache=True, **OUT)
    request = submit(input_from=((copy, ""),)).model_copy(update={"hold": True})
    child = told.ask(request).jobs[0].id
    told.run(200)
    assert kept() == [first, copy, child]
    (task,) = told.ask(ListTasks(caller=ALICE, job=copy)).tasks
    assert (task.cached, task.job) == (True, first)
    told.ask(ControlJobs(caller=ALICE, action="release", jobs=(child,)))
    told.run(200)
    assert kept() == []
    assert not told.cluster.disks["orchestrator"].store.select("SELECT * FROM cache_keys")


@pytest.mark.parametrize(
    ("parent", "child", "cause"),
    [
        ({"tasks": 3}, {"tasks": 4, "after_each": (1,)}, "this job has 1-4, and job 1 has 1-3"),
        ({"tasks": 0}, {"after_each": (1,)}, "job 1 is open"),
        ({}, {"after_each": (2,)}, "there is no job 2"),
        ({}, {"after_each": (-1,)}, "there is no job -1"),
        ({}, {"input_from": ((1, ""),)}, "job 1 has no --output"),
        ({"user": "bob"}, {"after_each": (1,)}, "job 1 belongs to bob"),
        ({"user": "bob", **OUT}, {"input_from": ((1, ""),)}, "job 1 belongs to bob"),
        ({"tasks": 100_001, **OUT}, {"input_from": ((1, ""),)}, "limit of 100,000 tasks"),
        (OUT, {"input_from": ((1, ""),), "after_each": (1,), "worker": True}, "share one slot"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(story, parent, child, cause):
    told = story(taking(1), 0)
    told.submit(**parent)
    request = submit(**child).model_copy(update={"identity": Identity("alice", "alice")})
    assert cause in told.ask(request).message
