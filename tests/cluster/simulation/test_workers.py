"""Workers, open jobs and drivers, on the simulator's clock."""

import itertools

import pytest

from runrig_cluster.simulation.nodes.runner import INITIALISING, Behaviour
from runrig_cluster.simulation.promises.items import printed_by
from runrig_shared.events.gateway import AddItems, ControlJobs, ExplainJob, ItemPage
from tests.support.events import ADMIN, submit

M = 1 << 20


def acting(start=10, item=5, driver=1, starts_on=lambda node: True):
    def behaviour(node, grant, task, attempt):
        if task == INITIALISING:
            return Behaviour(start, starts_on(node))
        if grant.spec.execution.command[0] == "/bin/sh":
            return Behaviour(
                driver, printed="\n".join(printed_by(grant.spec.execution.command[-1])).encode()
            )
        return Behaviour(item)

    return behaviour


def job_of(it, ident):
    return it.cluster.orchestrator.engine.core.state.jobs[ident]


def sizes(it, job, seconds):
    """Each number of workers that it had, looking once a second."""
    seen = [it.run(1) or len(job_of(it, job).allocations) for _ in range(seconds)]
    return [size for size, _ in itertools.groupby(seen)]


def why(it, job):
    return {reason.code: reason.text for reason in it.ask(ExplainJob(job=job)).reasons}


def add(it, job, *items, key=None, **more):
    pages = (ItemPage(first=1, items=items),) if items else ()
    key = key or str(it.world.now)
    return it.ask(AddItems(caller=ADMIN, job=job, items_key=key, pages=pages, **more))


@pytest.mark.parametrize("schedulers", [1, 3])
def test_duccs_scenario_13_doubles_from_one_worker_to_the_whole_cluster(story, schedulers):
    it = story(acting(), nodes=5, cpus=4, schedulers=schedulers)
    assert sizes(it, it.submit(100_000, worker=True), 70) == [1, 2, 4, 8, 16, 20]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("first_workers = 3", [3, 6, 12, 20]),
        ("first_workers = 0", [20]),
        ("doubling = false", [1, 20]),
        ("prediction_margin = '30d'", [1, 2]),
    ],
)
def test_a_class_sets_the_growth(story, keys, expected):
    it = story(acting(), nodes=5, cpus=4, config=f"[classes.normal]\n{keys}")
    assert sizes(it, it.submit(100_000, worker=True), 40) == expected


@pytest.mark.parametrize(("prediction", "workers"), [("true", 2), ("false", 4)])
def test_no_worker_starts_for_items_that_will_be_gone_when_it_is_ready(story, prediction, workers):
    config = f"classes.normal.prediction = {prediction}"
    it = story(acting(start=10, item=1), nodes=5, cpus=4, config=config)
    job = it.submit(30, worker=True)
    it.run(1)
    progress = job_of(it, job).progress
    assert it.finish(job).succeeded == 30
    assert progress.placed == workers


def test_a_worker_that_is_initialising_is_evicted_before_one_that_has_run_less(story):
    def behaviour(node, grant, task, attempt):
        return Behaviour((1000 if node != first[0] else 1) if task == INITIALISING else 3)

    first = []
    it = story(
        lambda node, *rest: first.append(node) or behaviour(node, *rest),
        nodes=2,
        config="classes.normal.preempt = true",
    )
    sweep = it.submit(10_000, worker=True)
    it.run(20)
    assert len(job_of(it, sweep).mode.initialising) == 1
    other = it.submit(user="bob")
    assert it.finish(other).succeeded == 1
    assert [run.node for run in it.runs() if run.job == other] != first[:1]
    assert "cancelled" not in {run.outcome for run in it.runs()}


def test_a_first_worker_that_cannot_initialise_fails_the_job_at_once(story):
    it = story(acting(starts_on=lambda node: False), nodes=3)
    tasks = it.finish(job := it.submit(1000, worker=True))
    assert (tasks.failed, tasks.cancelled, it.promises.ended[job].state) == (1, 999, "failed")
    assert it.world.now < 15
    assert "could not initialise" in why(it, job)["init-failed"]


def test_a_later_one_costs_no_item(story):
    tried = []
    it = story(acting(1, 1, starts_on=lambda n: tried.append(n) or n == tried[0]), nodes=2)
    assert it.finish(it.submit(40, worker=True)).succeeded == 40
    assert len(set(tried)) == 2


def test_an_idle_worker_is_kept_for_the_next_item_but_gives_way_to_another_job(story):
    it = story(acting(start=10, item=1), nodes=1)
    job = it.submit(0, worker=True)
    add(it, job, "a")
    it.run(30)
    asked = it.world.now
    add(it, job, "b")
    it.run(5)
    assert it.runs()[-1].began - asked < 0.1
    asked = it.world.now
    assert it.finish(it.submit(user="bob")).succeeded == 1
    assert it.runs()[-1].began - asked < 2
    add(it, job, "c", close=True)
    assert it.finish(job).succeeded == 3


def test_an_idle_worker_goes_after_its_linger(story):
    it = story(acting(1, 1), nodes=1, config="classes.normal.linger = '20s'")
    add(it, job := it.submit(0, worker=True), "a")
    assert (sizes(it, job, 21), sizes(it, job, 3)[-1]) == ([1], 0)


def test_a_full_backlog_takes_no_items_and_a_repeat_adds_none(story):
    it = story(acting(item=10), nodes=1)
    job = it.submit(0, backlog=2)
    assert add(it, job, *"abcd", key="one").first == 1
    assert add(it, job, "e", key="two").first is None
    assert add(it, job, *"abcd", key="one").first == 1
    it.run(25)
    assert add(it, job, "e", key="two", close=True).first == 5
    assert it.finish(job).succeeded == 5
    assert "closed" in add(it, job, "f").message


SLICES = "[drivers]\nmemory = '500M'\nslice = '200M'\n"  # two, and 100M that is no use


def test_with_every_slice_taken_a_job_queues_and_says_why(story):
    it = story(acting(item=0.1, driver=30), nodes=2, cpus=2, config=SLICES)
    first, second = it.submit(0, driver="list 3"), it.submit(0, driver="list 3")
    accepted = it.ask(submit(0, driver="list 3"))
    assert "no driver slice is free: 500M makes 2 slices of 200M" in accepted.notices[0]
    it.run(20)
    assert f"held for jobs {first}, {second}" in why(it, third := accepted.jobs[0].id)["no-slice"]
    assert [it.finish(job).succeeded for job in (first, second, third)] == [3, 3, 3]
    drivers = [run for run in it.runs() if run.grant.spec.execution.command[0] == "/bin/sh"]
    assert {run.grant.room[:2] for run in drivers} == {(0, 200 * M)}
    assert drivers[2].began == pytest.approx(drivers[0].began + 30, abs=0.5)


def test_with_every_slice_taken_a_job_is_refused_if_the_configuration_says_so(story):
    it = story(acting(item=0.1, driver=30), nodes=2, cpus=2, config=SLICES + "when_full = 'refuse'")
    first, _ = it.submit(0, driver="list 3"), it.submit(0, driver="list 3")
    refused = it.ask(submit(0, driver="list 3"))
    assert (refused.code, "no driver slice is free" in refused.message) == ("conflict", True)
    assert it.finish(it.submit()).succeeded == 1
    it.ask(ControlJobs(caller=ADMIN, action="cancel", jobs=(first,)))
    it.finish(first)
    it.run(1)
    assert it.finish(it.submit(0, driver="list 3")).succeeded == 3


@pytest.mark.parametrize("memory", [None, 1 << 30])
def test_a_driver_does_not_starve_its_workers_on_the_smallest_cluster(story, memory):
    it = story(acting(start=1, item=0.1), nodes=1)
    job = it.submit(0, driver="list 300", worker=True, backlog=10, memory=memory)
    assert it.finish(job).succeeded == 300


@pytest.mark.long
def test_a_driver_does_not_starve_ranks_that_need_every_node_whole(story):
    it = story(acting(item=0.1), nodes=2)
    job = it.submit(0, driver="list 300", nodes=2, backlog=10, memory=1 << 30)
    assert it.finish(job).succeeded == 300


def test_an_earmark_that_waits_for_a_slice_does_not_keep_its_drivers_tasks_out(story):
    config = "classes.normal = {}\nclasses.whole = { policy = 'reserve', priority = 1 }"
    it = story(acting(item=1), nodes=1, cpus=2, config=config)
    job = it.submit(0, driver="list 300", backlog=10)
    it.run(5)
    whole = it.submit(job_class="whole", user="bob")
    assert (it.finish(job).succeeded, it.finish(whole).succeeded) == (300, 1)


def test_a_driver_is_held_back_by_the_backlog(story):
    it = story(acting(item=100), nodes=1, cpus=2)
    job = it.submit(0, driver="list 5000", backlog=100)
    it.run(50)
    assert 100 <= job_of(it, job).total < 200
    assert "fill its backlog" in why(it, job)["driver"]


@pytest.mark.parametrize("same", [True, False])
def test_a_lost_driver_starts_again_and_doubles_no_item(story, same):
    def behaviour(node, grant, task, attempt):
        usual = acting(item=0.1, driver=20)(node, grant, task, attempt)
        return usual if same or attempt == 1 else usual._replace(printed=b"other\n" + usual.printed)

    it = story(behaviour, nodes=1, cpus=2)
    it.promises.nodes_may_be_lost = True
    job = it.submit(0, driver="list 100")
    it.run(12)
    given = job_of(it, job).total
    assert 0 < given < 100
    (machine,) = it.cluster.machines.values()
    for runner in list(machine.runners.values()):
        runner.kill()
    assert it.finish(job).succeeded == (100 if same else given)
    assert same or "did not print the same" in why(it, job)["driver-failed"]
