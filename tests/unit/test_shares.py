from collections import Counter, defaultdict

from hypothesis import given
from hypothesis import strategies as st
from runrig_feeder.shares import Turns

from runrig_feeder import shares
from runrig_feeder.demands import Demands
from tests.support.events import demand, room

USERS = ("alice", "bob", "carol", "dan")


def dealt(demands, cpus, users=None):
    jobs = defaultdict(Turns)
    for each in demands:
        jobs[each.needs.user].join(each.job)
    users = users or dict.fromkeys(USERS, 0.0)
    return shares.deal(
        demands, room(cpus), lambda needs: cpus * 1000 // needs.millicpus, users, jobs
    )


def loads(sizes):
    jobs = st.lists(
        st.tuples(st.sampled_from(USERS), st.integers(1, 30), sizes), min_size=1, max_size=10
    )
    return jobs.map(
        lambda each: [
            demand(n, wanted, cpus=cpus, user=user) for n, (user, wanted, cpus) in enumerate(each)
        ]
    )


def is_max_min_fair(got, wanted):
    return all(got[a] >= got[b] - 1 for a in wanted if got[a] < wanted[a] for b in wanted)


@given(loads(st.just(1)), st.integers(1, 60))
def test_shares_are_max_min_fair_among_users_and_among_each_users_jobs(demands, cpus):
    targets = dealt(demands, cpus).targets
    assert sum(targets.values()) == min(cpus, sum(each.wanted for each in demands))
    got, wanted = Counter(), Counter()
    for each in demands:
        got[each.needs.user] += targets[each.job]
        wanted[each.needs.user] += each.wanted
    assert is_max_min_fair(got, wanted)
    for user in USERS:
        assert is_max_min_fair(targets, {d.job: d.wanted for d in demands if d.needs.user == user})


@given(loads(st.sampled_from([0.5, 1, 3, 8])), st.integers(1, 40))
def test_no_target_passes_demand_and_one_task_at_most_passes_the_cluster(demands, cpus):
    targets = dealt(demands, cpus).targets
    assert all(targets[each.job] <= each.wanted for each in demands)
    assert not any(targets[each.job] for each in demands if each.needs.millicpus > cpus * 1000)
    sizes = [each.needs.millicpus for each in demands for _ in range(targets[each.job])]
    assert sum(sizes) - max(sizes, default=0) < cpus * 1000


@given(loads(st.sampled_from([1, 3])), st.integers(1, 6))
def test_leaving_out_the_back_of_each_line_changes_no_target(load, cpus):
    demands = Demands(0)
    for each in load:
        demands.put(each)
    contenders = list(demands.contenders(lambda needs: cpus * 1000 // needs.millicpus))
    assert dealt(contenders, cpus).targets == dealt(load, cpus).targets


def test_memory_counts_where_it_is_the_larger_part():
    hungry = demand(1, 99)
    hungry = hungry.model_copy(
        update={"needs": hungry.needs.model_copy(update={"memory": 3 << 30})}
    )
    assert dealt([hungry, demand(2, 99, user="bob")], 12).targets == {1: 2, 2: 6}


def test_room_held_by_a_users_last_tasks_counts_against_that_user():
    demands = [demand(1, 2, held=2, finishing=True), demand(2, 99), demand(3, 99, user="bob")]
    assert dealt(demands, 4).targets == {1: 2, 3: 2}


def test_three_users_get_equal_time_on_two_cpus():
    demands, turns, got = (
        [demand(n, 99, user=user) for n, user in enumerate(USERS[:3])],
        Turns(),
        Counter(),
    )
    for user in USERS:
        turns.join(user)
    for _ in range(30):
        for job, count in dealt(demands, 2, turns.served).targets.items():
            turns.charge(USERS[job], count)
            got[job] += count
        turns.advance()
    assert got == {0: 20, 1: 20, 2: 20}
