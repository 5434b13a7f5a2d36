"""Searching for jobs, filtering tasks, and the causes of a retry."""

import pytest

from runrig_orchestrator.queries import listings, statistics, task_filter
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import (
    ControlJobs,
    ListJobs,
    ListTasks,
    RetryJob,
    ShowJob,
    ShowStatistics,
)
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from tests.support.events import ADMIN, node, results, submit
from tests.support.orchestrator import Stepper

STATES = ("waiting", "held", "running", "succeeded", "failed", "cancelled")
FIRST_RUN = ["ok", "exit", "timeout", "ok", "exit", "out-of-memory", "timeout", "ok", "exit", "ok"]


@pytest.fixture
def it(tmp_path):
    with Stepper(tmp_path / "db") as stepper:
        stepper.step(node("n", cpus=8))
        yield stepper


def run(it, job, outcomes):
    """Its tasks go through one allocation, in order."""
    it.seconds += 1
    proposal = Proposal(id=it.seconds, job=job, node="n")
    it.step(PlacementsProposed(scheduler="s", proposals=(proposal,)))
    allocation = max(it.state.allocations)
    for position, outcome in enumerate(outcomes):
        it.step(results("n", allocation, {position: outcome}, first=position))
        it.wait(2)


def retry(it, job, *only):
    it.step(RetryJob(caller=ADMIN, job=job, job_key=f"again {job}", only=only))


def listed(it, job, **filters):
    """Every page of it, two tasks at a time."""
    found, first = [], 0
    while first is not None:
        request = ListTasks(caller=ADMIN, job=job, first=first, limit=2, **filters)
        page = listings.list_tasks(it.store.sql, request)
        found, first = [*found, *page.tasks], page.next
    return found


def causes(it, job):
    shown = statistics.show(it.store.sql, ShowStatistics(job=job))
    return [(each.outcome, each.count, each.tasks) for each in shown.failures]


@pytest.mark.parametrize("at_once", [3, 1000])
def test_a_filter_gives_what_a_whole_listing_has_in_that_state(it, monkeypatch, at_once):
    monkeypatch.setattr(task_filter, "SEARCHED_AT_ONCE", at_once)
    seen = set()

    def compare(job):
        whole = listed(it, job)
        seen.update(task.state for task in whole)
        for state in STATES:
            assert listed(it, job, state=state) == [t for t in whole if t.state == state], state
        failed = [task for task in whole if task.state == "failed"]
        for one in failed:
            assert listed(it, job, like=one.task) == [t for t in failed if t.outcome == one.outcome]

    it.step(submit(30))
    it.step(ControlJobs(caller=ADMIN, action="cancel", jobs=(1,), tasks=((20, 24, 1),)))
    run(it, 1, FIRST_RUN)
    compare(1)
    it.step(ControlJobs(caller=ADMIN, action="hold", jobs=(1,)))
    compare(1)
    it.step(submit(len(FIRST_RUN)))
    run(it, 2, FIRST_RUN)
    retry(it, 2, "timeout")
    compare(3)
    run(it, 3, ["exit", "ok"])
    compare(3)
    assert seen == set(STATES)
    with pytest.raises(Refused, match="no task 7 that failed"):
        listed(it, 3, like=7)


def test_the_causes_of_a_retry_include_the_failures_that_it_left_alone(it):
    it.step(submit(len(FIRST_RUN)))
    run(it, 1, FIRST_RUN)
    retry(it, 1, "timeout")
    assert causes(it, 2) == [("exit", 3, (2, 5, 9)), ("out-of-memory", 1, (6,))]
    run(it, 2, ["exit", "ok"])
    assert causes(it, 2) == [("exit", 4, (2, 3, 5, 9)), ("out-of-memory", 1, (6,))]
    retry(it, 2, "exit")
    run(it, 3, ["ok", "timeout", "ok", "ok"])
    assert causes(it, 3) == [("timeout", 1, (3,)), ("out-of-memory", 1, (6,))]
    shown = [listings.show_job(it.store.sql, ShowJob(caller=ADMIN, job=job)) for job in (1, 2, 3)]
    assert [each.job.tasks.failed for each in shown] == [6, 5, 2]
    assert [each.retried_by for each in shown] == [(2,), (3,), ()]


def test_a_search_ignores_case_in_any_script_and_comes_in_pages(it):
    names = ["Überlauf", "other", "U\u0308BERLAUF 2", "Straße", "ΣΟΦΟΣ", "100%_"]
    it.step(*(submit(name=name) for name in names))

    def found(search, **more):
        page = listings.list_jobs(it.store.sql, ListJobs(search=search, **more))
        return [job.id for job in page.jobs], page.next

    assert found("überlauf") == ([3, 1], None)
    assert found("überlauf", limit=1) == ([3], 3)
    assert found("überlauf", before=3) == ([1], None)
    assert found("überlauf", states=("held",)) == ([], None)
    assert [found(each)[0] for each in ("STRASSE", "σοφος", "%_")] == [[4], [5], [6]]
