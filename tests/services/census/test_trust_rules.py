"""BOINC's worked examples for trust, quotas, deadlines, speeds and credit, and its traps."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_census.reputation import credit, trust
from runrig_census.reputation.credit import Balance, Claim
from runrig_census.speeds import fleet
from runrig_feeder.queue import window
from runrig_scheduler.rules import deadlines, scores
from runrig_shared.config import parse_config
from runrig_shared.errors import BadInput
from runrig_shared.events.apps import Pace
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.hardware import Host
from runrig_shared.events.untrusted import OwnerPreferences, UntrustedNeeds, Volunteer
from runrig_shared.job.replication import completed
from runrig_shared.scheduling import eligibility
from tests.support.events import needs, node

FINDINGS = ("valid", "alone", "unchecked", "invalid", "error", "missed")


def rules(text=""):
    return parse_config(f"[untrusted]\n{text}").untrusted


def test_the_longest_streak_outlasts_its_end_and_starts_from_what_was_stored():
    record = trust.TrackRecord(streaks={"": trust.Streak(valid=2)})
    assert record.longest_streak == 2
    for finding in ("valid", "valid", "invalid", "valid"):
        record.add(rules(), finding, "", 1.0)
    assert (record.streaks[""].valid, record.longest_streak) == (1, 4)


def record(under, *findings, version="v", turnaround=1.0, before=None):
    found = before or trust.TrackRecord()
    for finding in findings:
        found.add(under, finding, version, turnaround)
    return found


@pytest.mark.parametrize(("streak", "in_progress"), [(0, 4), (11, 4), (15, 20)])
def test_four_devices_hold_more_only_past_the_threshold(streak, in_progress):
    assert 4 * trust.judge(rules(), record(rules(), *["valid"] * streak), "v").depth == in_progress


def test_one_streak_decides_reliability_replication_and_scaling():
    under = rules()
    nine = record(under, *["valid"] * 9)
    assert (trust.judge(under, nine, "v"), trust.is_scaled(under, nine, "v")) == (
        (1, False, 1),
        False,
    )
    ten = record(under, "valid", "alone", "alone", before=nine)
    assert (trust.judge(under, ten, "v"), trust.is_scaled(under, ten, "v")) == (
        (1, True, 0.1),
        True,
    )
    assert trust.judge(under, ten, "another version") == (1, False, 1)


@pytest.mark.parametrize("finding", ["invalid", "error", "missed"])
def test_any_fault_ends_a_streak(finding):
    assert trust.judge(rules(), record(rules(), *["valid"] * 50, finding), "v") == (1, False, 1)


def test_results_that_nothing_checked_never_let_a_node_run_alone():
    assert trust.judge(rules(), record(rules(), *["unchecked"] * 15), "v") == (5, True, 1)


def test_a_slow_turnaround_is_not_reliable():
    under = rules('max_turnaround = "1h"')
    slow, quick = (record(under, *["valid"] * 11, turnaround=t) for t in (3601, 3600))
    assert [trust.judge(under, each, "v").reliable for each in (slow, quick)] == [False, True]


def test_seven_errors_take_a_quota_of_8_to_1_and_valid_results_double_it():
    under = rules("daily_quota = 8")
    found = record(under, *["error"] * 7)
    assert found.quota_under(under) == 1
    assert [record(under, "valid", before=found).quota_under(under) for _ in range(4)] == [
        2,
        4,
        8,
        8,
    ]


@pytest.mark.parametrize(("setting", "limit"), [("", 80), ("quota_cpus = 32", 320)])
def test_the_quota_counts_only_so_many_cpus(setting, limit):
    assert trust.daily_limit(rules(setting), trust.TrackRecord(quota=10), 32, 0) == limit
    assert trust.daily_limit(rules(setting), trust.TrackRecord(quota=1), 32, 4) == 1
    assert trust.daily_limit(rules("daily_quota = 0"), trust.TrackRecord(quota=1), 32, 0) is None


def test_a_wrong_answer_that_exits_0_lowers_the_quota_and_nothing_unchecked_restores_it():
    found = record(rules(), "invalid", "invalid", "unchecked", "alone")
    assert found.quota_under(rules()) == 125
    assert record(rules(), "valid", before=found).quota_under(rules()) == 250


@given(st.lists(st.sampled_from(FINDINGS), max_size=60), st.sampled_from(FINDINGS[3:]))
def test_a_fault_never_raises_trust_or_quota(findings, fault):
    under = rules("daily_quota = 20\ntrust_after = 3")
    found = record(under, *findings)
    quota = found.quota_under(under)
    assert 1 <= quota <= 20
    assert record(under, fault, before=found).quota_under(under) < max(2, quota)
    assert trust.judge(under, found, "v") == (1, False, 1)


def test_each_nodes_day_begins_at_its_own_fixed_time():
    ends = {eligibility.end_of_day(f"u{n}", 1e9) for n in range(100)}
    assert len(ends) > 95
    assert all(1e9 < end <= 1e9 + 86400 for end in ends)
    assert eligibility.end_of_day("u1", end := eligibility.end_of_day("u1", 1e9)) == end + 86400


@pytest.mark.parametrize(
    ("seconds", "wait", "bound"),
    [
        (100, 50, 500),
        (300, 50, 600),
        (300, 400, 1000),
        (300, 800, None),
        (2000, 0, None),  # BOINC gives these two 500, which is a sure miss
        (700, 0, 1000),
    ],
)
def test_a_retry_gets_the_optimistic_deadline_then_the_pessimistic(seconds, wait, bound):
    assert deadlines.choose(1000, 0.5, seconds, wait) == bound


@given(*[st.floats(0, 1e6)] * 3, st.floats(0.02, 1))
def test_a_deadline_can_be_met_and_is_never_longer_than_asked(deadline, seconds, wait, part):
    bound = deadlines.choose(deadline, part, seconds, wait)
    assert wait + seconds > deadline if bound is None else wait + seconds <= bound <= deadline


def test_a_claim_is_capped_at_the_95th_percentile_and_a_tenth():
    stats, caps = fleet.survey([n * 1e9 for n in (*range(1, 40), 1000)], [])
    assert (stats.cap, caps.of_cpu(1e12)) == pytest.approx((42.9e9, 42.9e9))
    assert (caps.of_cpu(0), dict(stats.percentiles)[95]) == (21e9, 39e9)


@pytest.mark.parametrize("honest", [0, 1, 2, 5, 19, 20])
def test_a_cheat_does_not_set_the_cap_of_a_small_fleet(honest):
    assert fleet.survey([3e9] * honest + [1e12], [])[0].cap <= 1.1 * 3.3e9


@given(st.lists(st.floats(1e9, 5e9), min_size=3, max_size=40), st.data())
def test_no_minority_can_lift_the_cap_far(honest, data):
    liars = data.draw(st.integers(0, len(honest) - 1))
    assert fleet.survey(honest + [1e30] * liars, [])[0].cap <= 4.4001 * max(honest)


def test_big_tasks_suit_fast_nodes():
    entries = [WindowEntry(job=1, needs=needs(), count=1, flops=size) for size in (10, 20, 60)]
    hosts = (3, math.sqrt(3.5))  # of 1, 2, 3 and 6
    lost = [scores.mismatch(6, hosts, each.flops, window.task_sizes(entries)) for each in entries]
    assert lost == pytest.approx([6.398, 4.270, 0.046], abs=0.001)
    assert fleet.survey([1e9, 2e9, 3e9, 3e9], [])[0].deviation == pytest.approx(0.829e9, rel=1e-3)


@pytest.mark.parametrize(
    ("speeds", "sizes"), [((3, 0), (30, 5)), ((3, 1), (30, 0)), ((0, 0), (0, 0))]
)
def test_sizes_are_not_matched_where_all_are_alike(speeds, sizes):
    assert scores.mismatch(6, speeds, 60, sizes) == 0


def test_an_hour_at_5_gflops_is_41_667_credits():
    claim = credit.claim(3600 * 5e9, Pace(), Pace(), None, None)
    assert (credit.granted([claim]), claim.normal) == (pytest.approx(41.667, abs=0.001), False)


@pytest.mark.parametrize(
    ("claims", "low"), [([10, 100], 18.182), ([10, 12, 1000], 21.644), ([7], 7), ([0, 0], 0)]
)
def test_the_low_average(claims, low):
    assert credit.low_average(claims) == pytest.approx(low, abs=0.001)


def test_normal_claims_decide_and_otherwise_the_least():
    rough = [Claim(1, False), Claim(5, False)]
    assert credit.granted(rough) == credit.PER_OPERATION
    assert credit.granted([*rough, Claim(10, True)]) == 10 * credit.PER_OPERATION


def test_a_claim_is_scaled_by_its_version_and_its_node():
    cpu, gpu = Pace(100, 2.0), Pace(100, 20.0)
    least = credit.best_pace([(cpu, False), (gpu, True), (Pace(99, 0.1), False)])
    assert (least, credit.best_pace([(gpu, True)]), credit.best_pace([])) == (2, 2, None)
    assert credit.claim(4000, Pace(10, 40.0), gpu, least, 100) == (200, True)
    assert credit.claim(4000, Pace(9, 40.0), gpu, least, 100) == (400, False)
    assert credit.claim(1, Pace(10, 0.001), cpu, least, 100) == (10, True)
    assert credit.claim(1e9, Pace(), Pace(), None, 100) == (2400, False)


def test_the_recent_average_is_credit_a_day_and_halves_in_a_week():
    balance = Balance()
    for hour in range(24 * 70):
        balance = balance.plus(10, hour * 3600.0)
    assert balance[:2] == pytest.approx((16800, 240), rel=0.01)
    assert balance.as_of(balance.at + 7 * 86400).recent == pytest.approx(balance.recent / 2)


def test_kinds_of_machine():
    def kinds(homogeneous):
        cpus = ("Intel(R) Xeon(R) Gold 6338", "AMD EPYC 9B14", "AMD EPYC 7763", "Mystery")
        return [
            eligibility.machine_class(Host(platforms=("x86",), cpu=cpu), homogeneous)
            for cpu in cpus
        ]

    assert kinds("coarse") == ["x86"] * 4
    assert kinds("fine") == ["x86 Xeon", "x86 EPYC", "x86 EPYC", ""]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"quorum": 3, "target": 2}, "the target, 2, cannot be less than the quorum, 3"),
        ({"max_errors": 5, "max_total": 4}, "cannot be less than the most errors"),
        ({"max_successes": 5, "max_total": 4}, "cannot be less than the most successes"),
        ({"quorum": 2, "max_total": 1}, "cannot be less than the target"),
        ({"adaptive": True, "quorum": 1}, "needs a quorum of 2"),
        ({"validator": "v", "tolerance": 0.1}, "not both"),
    ],
)
def test_counts_that_cannot_work_are_refused(given, cause):
    with pytest.raises(BadInput, match=cause):
        completed(given)


@given(
    st.sampled_from(["quorum", "target", "max_errors", "max_total", "max_successes"]),
    st.integers(1, 100),
)
def test_any_one_count_is_completed_by_defaults_that_suit_it(name, count):
    found = completed({name: count})
    assert found[name] == count
    assert completed(found) == found


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[untrusted]\ndaily_quoat = 5", "line 2: unknown key daily_quoat.*daily_quota"),
        ("[untrusted]\npool = 'home'", "the pool home is not defined"),
        ("[untrusted]\nretry_deadline = 0", "not above 0.01"),
        ("[apps.a]\nquorum = 3\ntarget = 2", r"line 1: \[apps.a\]: the target"),
        ("[apps.a]\nhomogeneous = 'rough'", "line 2: homogeneous"),
        ("[queue]\nwindow = 0", "window is from 1 to"),
    ],
)
def test_bad_settings_name_their_line_and_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_config(text)


@pytest.mark.parametrize(
    ("app", "has_setup", "refusal"),
    [("model", False, None), ("model", True, "apps-only"), (None, False, "apps-only")],
)
def test_a_node_for_apps_only_is_sent_nothing_that_it_would_refuse(app, has_setup, refusal):
    (info,) = node("u1", volunteer=Volunteer(wishes=OwnerPreferences(apps_only=True))).nodes
    wanted = needs(app=app, reach=UntrustedNeeds(deadline=3600, has_setup=has_setup))
    assert eligibility.refusal(info, wanted) == refusal
