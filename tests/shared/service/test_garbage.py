"""A service's collector runs seldom, so what it does for every job must leave no cycles."""

import gc

import pytest

from benchmarks.feeder import CHANGES, Feeder


@pytest.mark.parametrize("preempt", [False, True])
def test_a_recalculation_leaves_nothing_for_the_collector(preempt):
    feeder = Feeder(users=20, preempt=preempt)
    feeder.recalculate(Feeder.task_ends)
    gc.collect()
    gc.disable()
    try:
        for change in CHANGES.values():
            feeder.recalculate(change)
        assert gc.collect() == 0
    finally:
        gc.enable()
