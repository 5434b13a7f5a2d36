"""What the orchestrator tells the gateway of an Executor's calls, before it is asked."""

import pytest

from runrig_cluster.simulation.nodes.runner import INITIALISING, Behaviour
from runrig_orchestrator.publish import new_results
from runrig_shared.events.gateway import AddItems, ItemPage
from runrig_shared.events.orchestrator import JobsAdvanced, OrdersGiven
from runrig_shared.events.values import Caller
from runrig_shared.messaging.codec import decode

SLOW_TASK = 3


@pytest.fixture
def calls(story):
    """Makes some calls on a warm worker, and gives the news of the next half second."""

    def behaviour(node, grant, task, attempt):
        return Behaviour({INITIALISING: 0.1, SLOW_TASK: 5}.get(task, 0.0001))

    it, sent = story(behaviour, nodes=1, cpus=1), []
    job = it.submit(0, worker=True, function=True, user="alice")
    it.world.after_step = lambda _, output: sent.extend(output.messages)

    def make(count, seconds=0.5, kind=JobsAdvanced):
        sent.clear()
        page, key = ItemPage(first=1, items=("call",) * count), str(it.world.now)
        it.ask(AddItems(caller=Caller(user="alice"), job=job, items_key=key, pages=(page,)))
        it.run(seconds)
        return [event for each in sent if isinstance(event := decode(each).event, kind)]

    make(1, seconds=2)
    return make


def test_a_quick_call_is_told_of_once_and_a_slow_one_when_it_starts_too(calls):
    (quick,) = calls(1)
    assert (quick.listed.tasks, quick.listed.next) == ((2,), 2)
    (started,) = calls(1)
    assert (started.listed.tasks, started.listed.untouched_from) == ((), SLOW_TASK + 1)


def test_a_result_is_confirmed_with_the_next_call_or_soon_after(calls):
    def confirmed(seconds):
        return [each.orders[0].confirmed for each in calls(1, seconds, OrdersGiven)]

    (before,) = confirmed(0.01)
    assert confirmed(0.5) == [before + 1]  # This call is slow.
    assert confirmed(6)[-1] == before + 3


def test_more_than_a_few_results_are_left_to_be_asked_for(calls, monkeypatch):
    monkeypatch.setattr(new_results, "MOST_PUSHED", 0)
    assert list(map(type, calls(1))) == [JobsAdvanced]
