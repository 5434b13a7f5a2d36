from random import Random

import pytest

from runrig_orchestrator.state.tasks.fresh import FreshTasks
from runrig_shared.job.index_ranges import IndexSet


@pytest.mark.parametrize("seed", range(30))
def test_it_behaves_as_two_plain_sets(seed):
    random = Random(seed)
    every = range(random.randrange(3), 150, random.choice([1, 3]))
    fresh = FreshTasks(IndexSet([every]), blocked=True)
    blocked, ready, places = set(every), set(), {}
    for _ in range(80):
        action, node = random.choice(["add", "take", "remove"]), random.choice("ab")
        if action == "add":
            some = set(random.sample(sorted(blocked), min(len(blocked), 6)))
            placed = {task: node for task in some if task % 2}
            fresh.add(IndexSet.of(some), placed.items())
            blocked, ready, places = blocked - some, ready | some, places | placed
        elif action == "take":
            own = {task for task in ready if places.get(task) == node}
            taken = fresh.take(3, node)
            assert set(taken) <= own if own else taken == sorted(ready)[:3]
            assert len(taken) == min(3, len(own or ready))
            ready -= set(taken)
        else:
            span = range(first := random.randrange(150), first + 4)
            assert set(fresh.remove(IndexSet([span]))) == (blocked | ready) & set(span)
            blocked, ready = blocked - set(span), ready - set(span)
        assert (set(fresh.blocked), fresh.ready) == (blocked, len(ready))
        assert list(fresh.all) == sorted(blocked | ready)
        assert set(fresh.nodes) == {places[task] for task in ready if task in places}
