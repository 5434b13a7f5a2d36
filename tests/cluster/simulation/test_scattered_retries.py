"""Reading a retry whose tasks are scattered, a page at a time."""

import pytest

from runrig_cluster.simulation.nodes.runner import Behaviour
from runrig_orchestrator.storage import rows, scattered_jobs
from runrig_shared.events.gateway import ControlJobs, ListTasks, RetryJob
from runrig_shared.events.values import Caller

ALICE = Caller(user="alice")
TASKS = 120
FAILING = [task for task in range(1, TASKS + 1) if task % 7 in (2, 3, 5)]


def behaviour(node, grant, task, attempt):
    return Behaviour(0.01, task not in FAILING) if grant.job == 1 else Behaviour(1000)


@pytest.fixture
def told(story, monkeypatch):
    monkeypatch.setattr(scattered_jobs, "MANY_RUNS", 10)
    told = story(behaviour, 1)
    assert told.finish(told.submit(TASKS)).failed == len(FAILING)
    told.ask(RetryJob(caller=ALICE, job=1, job_key="again"))
    told.run(1)
    return told


def unsuccessful(told, limit):
    found, first = {}, 0
    while first is not None:
        page = told.ask(ListTasks(caller=ALICE, job=2, first=first, limit=limit))
        found |= {view.task: view.state for view in page.tasks}
        first = page.next
    assert list(found) == list(range(1, TASKS + 1))
    return {task: state for task, state in found.items() if state != "succeeded"}


def test_its_definition_is_not_decoded_for_each_page(told, monkeypatch):
    decoded, decode = [], rows.past_from
    monkeypatch.setattr(rows, "past_from", lambda row: decoded.append(row.id) or decode(row))
    for limit in (1, 7, 1000):
        assert list(unsuccessful(told, limit)) == FAILING
    assert decoded.count(2) <= 1


def test_what_is_remembered_of_it_follows_a_cancel(told):
    assert set(unsuccessful(told, 50).values()) == {"running", "waiting"}
    told.ask(ControlJobs(caller=ALICE, action="cancel", jobs=(2,)))
    told.finish(2)
    assert unsuccessful(told, 50) == dict.fromkeys(FAILING, "cancelled")
