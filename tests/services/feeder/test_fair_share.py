"""Fair share, on one pool that is as good as one node."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_feeder.fairshare.water_fill import water_fill
from runrig_feeder.inputs.demand import Demands
from runrig_feeder.inputs.schedulers import Reports, Scheduler
from runrig_feeder.recalculation import Sharing
from runrig_feeder.usage.decay import Account, Usage
from runrig_feeder.usage.run_time_prediction import Predictor
from runrig_shared.config import parse_config
from runrig_shared.config.shares import Counters
from runrig_shared.events.orchestrator import RunTime
from runrig_shared.service.core import Now
from tests.support.events import G, demand, needs, room

NOW = Now(0.0, 0.0)
USERS = ("ann", "bob", "cy")


def divide(jobs, cpus, config="", used=()):
    config, demands = parse_config(config), Demands()
    usage, sharing = Usage(config.shares), Sharing(config, Predictor())
    for user, seconds in dict(used).items():
        usage.charge(Account(user), Counters(size=seconds), 0.0)
    for each in jobs:
        demands.put(each)
    reports = Reports([Scheduler("s", 0.0, {"default": room(cpus)})])
    sharing.recalculate(config, demands, reports, usage, NOW)
    return {claim.job: claim for claim in sharing.claims.all}


def counts(*given, **more):
    return {job: claim.granted for job, claim in divide(*given, **more).items()}


loads = st.lists(st.tuples(st.sampled_from(USERS), st.integers(1, 40)), min_size=1, max_size=8)


@given(loads, st.integers(1, 60), st.tuples(*[st.integers(1, 9)] * 3))
def test_shares_are_max_min_fair_to_within_one_task(load, cpus, weights):
    shares = dict(zip(USERS, weights, strict=True))
    tree = "".join(f"shares.tree.{user} = {weight}\n" for user, weight in shares.items())
    jobs = [demand(job, wanted, user=user) for job, (user, wanted) in enumerate(load)]
    granted, by_user = Counter(counts(jobs, cpus, tree)), Counter()
    for job, (user, wanted) in enumerate(load):
        assert granted[job] <= wanted
        by_user[user] += granted[job]
    assert granted.total() == min(cpus, sum(wanted for _, wanted in load))
    for job, (user, wanted) in enumerate(load):
        for other, (rival, _) in enumerate(load) if granted[job] < wanted else ():
            assert (by_user[rival] - 1) / shares[rival] <= (by_user[user] + 1) / shares[user]
            assert rival != user or granted[other] <= granted[job] + 1


@given(
    st.lists(st.tuples(st.floats(0.01, 9), st.floats(0, 5), st.floats(0, 5)), min_size=1),
    st.floats(0, 30),
)
def test_a_water_fill_keeps_its_bounds_and_spends_all_that_it_can(parts, amount):
    weights, lows, more = zip(*parts, strict=True)
    highs = [low + each for low, each in zip(lows, more, strict=True)]
    filled = water_fill(amount, weights, lows, highs)
    assert all(low <= part <= high for low, part, high in zip(lows, filled, highs, strict=True))
    assert sum(filled) == pytest.approx(min(max(amount, sum(lows)), sum(highs)), abs=1e-9)


def test_memory_counts_where_it_is_the_larger_part():
    heavy = demand(2, 99).model_copy(update={"needs": needs(user="bob", memory=4 * G)})
    assert counts([demand(1, 99), heavy], 16) == {1: 8, 2: 2}


def test_room_held_by_a_users_last_tasks_counts_against_that_user():
    jobs = [demand(1, 3, held=3, finishing=True), demand(2, 99), demand(3, 99, user="bob")]
    assert counts(jobs, 8) == {1: 3, 2: 1, 3: 4}


def test_a_higher_priority_comes_first_among_one_users_jobs_only():
    jobs = [demand(1, 99), demand(2, 99, priority=5), demand(3, 99, user="bob")]
    assert counts(jobs, 8) == {1: 0, 2: 4, 3: 4}


def test_whoever_has_no_shares_gets_only_what_is_left():
    config = "shares.tree = { alice = 1, bob = 0 }"
    jobs = [demand(1, 5), demand(2, 99, user="bob"), demand(3, 99, user="stranger")]
    assert counts(jobs, 5, config) == {1: 5, 2: 0, 3: 0}
    assert counts(jobs, 9, config) == {1: 5, 2: 2, 3: 2}


@pytest.mark.parametrize(
    ("used", "due", "owed"),
    [({}, 20, 20), ({"alice": 900, "bob": 100}, 36, 20), ({"alice": 100, "bob": 900}, 4, 4)],
)
def test_eviction_closes_only_the_gap_that_both_targets_show(used, due, owed):
    jobs = [demand(1, 99, held=40), demand(2, 99, user="bob")]
    claims = divide(jobs, 40, "classes.normal.preempt = true", used)
    assert (claims[2].due, claims[2].owed) == (due, owed)
    assert claims[1].floors == (((1, "default", 40 - owed), (1, "default", owed)),)


def test_a_prediction_goes_by_own_tasks_then_like_jobs_then_any_and_keeps_to_the_limit():
    predictor = Predictor()
    assert [predictor.seconds(demand(1, 1, time_limit=each)) for each in (None, 60)] == [None, 60]
    for name, seconds in [("fit", 900), ("fit", 100), ("fit", 200), ("plot", 2), ("plot", 4)]:
        predictor.learn(RunTime(user="alice", name=name, time_limit=None, seconds=seconds))
    jobs = [{"name": "fit", "task_seconds": 7}, {"name": "fit"}, {"name": "new"}, {"time_limit": 1}]
    assert [predictor.seconds(demand(1, 1, **each)) for each in jobs] == [7, 150, 3, 1]
