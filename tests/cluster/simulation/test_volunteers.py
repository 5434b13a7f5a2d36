"""Replication, trust, deadlines and assignment, on small fleets under the production cores."""

from collections import Counter
from dataclasses import replace

import pytest

from runrig_cluster.simulation.volunteers.desktop import Traits, right_answer
from runrig_cluster.simulation.volunteers.fleet import fleet
from runrig_cluster.simulation.volunteers.project import Project
from runrig_shared.errors import BadInput
from runrig_shared.events import gateway as asks
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.options import Replication
from tests.support.events import ADMIN, results

HOUR, DAY = 3600.0, 86400.0
AN_HOURS = 3e9 * HOUR  # of work, for a usual node
DEFAULT = Replication()
TWO = Replication(quorum=2)
ADAPTIVE = Replication(adaptive=True)
NO_SPARES = "untrusted.rerun_stragglers = false\n"
LIAR = Traits(honest_for=0)


class OneResultEach(Project):
    """Tests of deadlines, credit and the like follow one replica, unless they give a quorum."""

    def submit(self, *given, replication=DEFAULT, **more):
        for_each_node = "assign" in more and more["assign"].each
        if more.get("untrusted", True) and not (
            replication.quorum or replication.adaptive or for_each_node
        ):
            replication = replace(replication, quorum=1)
        return super().submit(*given, replication=replication, **more)


@pytest.fixture
def project():
    made = []

    def make(*traits, config="", kind=OneResultEach):
        made.append(it := kind(config))
        return it, *map(it.add, traits)

    yield make
    for each in made:
        each.close()


def tasks(it, job, **more):
    return it.ask(asks.ListTasks(caller=ADMIN, job=job, output=True, **more)).tasks


def summary(it, job):
    return it.ask(asks.ShowJob(caller=ADMIN, job=job))


def standing(it, desktop):
    return it.ask(asks.ListNodes()).standings[desktop.node]


def info(it, desktop):
    return next(each for each in it.ask(asks.ListNodes()).nodes if each.id == desktop.node)


def why(it, job):
    explained = it.ask(asks.ExplainJob(job=job))
    waiting = it.ask(asks.ExplainWait(job=job)).reasons if explained.wants_room else ()
    return {reason.code: reason.text for reason in (*explained.reasons, *waiting)}


def test_two_that_differ_raise_the_target_and_a_third_settles_it(project):
    it, honest, liar = project(Traits(), LIAR)
    job = it.submit(1, AN_HOURS, replication=TWO)
    it.run(3 * HOUR)
    (view,) = tasks(it, job)
    assert (view.state, view.attempts, view.shown, view.stdout) == ("waiting", 2, 0, b"")
    assert "another owner" in why(it, job)["replicas"]
    third = it.add(Traits())
    it.finish()
    (view,) = tasks(it, job)
    assert (view.attempts, view.validity, view.stdout) == (3, "valid", right_answer(1))
    each = {v.node_id: v.validity for n in (1, 2, 3) for v in tasks(it, job, attempt=n)}
    assert each == {honest.node: "valid", liar.node: "invalid", third.node: "valid"}
    assert standing(it, honest).credit == standing(it, third).credit > 0
    assert (standing(it, liar).credit, info(it, liar).volunteer.quota) == (0, 250)


def test_one_owners_nodes_never_check_each_other(project):
    it, *nodes = project(Traits(owner="eve", cpus=2), Traits(owner="eve"))
    job = it.submit(3, AN_HOURS, replication=TWO)
    it.run(DAY)
    assert (sum(node.started for node in nodes), it.outcomes.accepted[job]) == (3, 0)


def test_results_that_never_agree_end_as_no_consensus_and_nobody_is_blamed(project):
    it, *liars = project(*[LIAR] * 6)
    job = it.submit(1, AN_HOURS, replication=Replication(quorum=2, max_successes=4))
    it.finish()
    (view,) = tasks(it, job)
    assert (view.state, view.outcome, view.attempts, view.stdout) == (
        "failed",
        "no-consensus",
        4,
        b"",
    )
    assert {standing(it, each).invalid for each in liars} == {0}


@pytest.mark.parametrize(("asked", "attempts"), [({}, 3), ({"retries": 4}, 5)])
def test_no_attempt_is_sent_past_the_limit_on_errors(project, asked, attempts):
    it, *broken = project(*[Traits(errs=True)] * 6)
    job = it.submit(1, AN_HOURS, **asked)
    it.finish()
    (view,) = tasks(it, job)
    assert (view.outcome, view.attempts, f"{attempts} errors" in view.detail) == (
        "exit",
        attempts,
        True,
    )
    assert Counter(each.started for each in broken) == {1: attempts, 0: 6 - attempts}


def test_a_broken_node_cannot_use_up_a_tasks_errors(project):
    it, *_ = project(Traits(errs=True, speed=1e10), Traits())
    job = it.submit(20, AN_HOURS)
    it.finish()
    assert it.outcomes.accepted[job] == 20


def test_a_job_whose_tasks_all_fail_is_held_early(project):
    it, *nodes = project(*[Traits(errs=True, cpus=4)] * 4)
    job = it.submit(100_000, AN_HOURS / 20)
    it.run(DAY)
    assert summary(it, job).job.state == "held"
    assert sum(each.started for each in nodes) < 400


def test_missed_deadlines_count_toward_the_total_only(project):
    it, *gone = project(*[Traits(leaves_at=60)] * 2, config=NO_SPARES)
    job = it.submit(1, AN_HOURS, replication=Replication(target=2, max_total=2, deadline=DAY))
    it.run(DAY - HOUR)
    assert "next deadline is in 1h" in why(it, job)["away"]
    it.finish()
    (view,) = tasks(it, job)
    assert (view.outcome, "missed its deadline of 1d" in view.detail) == ("lost", True)
    assert [(standing(it, each).missed, standing(it, each).errors) for each in gone] == [(1, 0)] * 2


@pytest.mark.parametrize(("away", "paid"), [(1.5 * DAY, True), (2.5 * DAY, False)])
def test_a_late_result_that_matches_earns_the_same_credit(project, away, paid):
    it, sleeper = project(Traits(), config=NO_SPARES)
    job = it.submit(1, AN_HOURS, replication=Replication(deadline=DAY))
    sleeper.switch(False)
    other = it.add(Traits())
    it.run(away)
    assert tasks(it, job)[0].node_id == other.node
    sleeper.switch(True)
    it.run(2 * HOUR)
    assert standing(it, sleeper).credit == standing(it, other).credit * paid
    assert (tasks(it, job)[0].node_id, info(it, sleeper).state) == (other.node, "up")


def test_a_late_result_counts_where_nothing_has_come_since(project):
    it, sleeper = project(Traits())
    job = it.submit(1, AN_HOURS, replication=Replication(deadline=DAY))
    sleeper.switch(False)
    it.run(1.5 * DAY)
    sleeper.switch(True)
    it.finish()
    assert (it.outcomes.accepted[job], sleeper.started) == (1, 1)


def test_a_sure_miss_is_not_sent_and_the_job_says_so(project):
    it, slow = project(Traits(availability=1, speed=1e9))
    job = it.submit(1, AN_HOURS, replication=Replication(deadline=2 * HOUR))
    it.run(DAY)
    assert (slow.started, "too slow" in why(it, job)["deadline"]) == (0, True)


def test_a_buffer_grows_with_trust_up_to_what_was_asked_and_fits_its_deadline(project):
    it, new = project(Traits(cpus=4, buffer=10 * HOUR))
    job = it.submit(10_000, AN_HOURS)
    assert new.in_progress == 4
    held = []
    it.run(DAY, lambda: held.append(new.in_progress))
    assert 30 < max(held) <= 44
    it.ask(asks.ControlJobs(caller=ADMIN, action="cancel", jobs=(job,)))
    it.submit(10_000, AN_HOURS, replication=Replication(deadline=3.5 * HOUR))
    held.clear()
    it.run(DAY, lambda: held.append(new.in_progress))
    assert 4 < max(held) <= 12


def test_tasks_that_are_queued_on_a_volunteer_do_not_count_as_running(project):
    it, desktop = project(Traits(cpus=2, buffer=10 * HOUR))
    job = it.submit(1000, AN_HOURS)
    it.run(DAY)
    for _ in range(3):
        listed, counts = tasks(it, job), summary(it, job).job.tasks
        queued = [each for each in listed if each.cause == "queued"]
        assert {(each.state, each.node) for each in queued} == {("waiting", desktop.node)}
        assert len(queued) == desktop.in_progress - 2 > 2
        assert counts.running == sum(each.state == "running" for each in listed) == 2
        assert it.ask(asks.ShowLoad()).load.tasks["running"] == 2
        assert f"It has {len(queued)} tasks queued" in why(it, job)["queued"]
        it.run(HOUR)


def test_a_node_is_sent_its_daily_quota_and_no_more(project):
    it, node = project(Traits(cpus=16), config="untrusted.daily_quota = 5")
    job = it.submit(1000, AN_HOURS / 10)
    it.run(HOUR)
    assert (node.started, "no quota left" in why(it, job)["quota"]) == (40, True)
    it.run(2 * DAY)
    assert node.started == 120


def test_a_retry_goes_to_a_reliable_node_with_a_shorter_deadline(project):
    it, proven = project(Traits(speed=2.9e9), config=NO_SPARES)
    it.submit(12, AN_HOURS)
    it.finish()
    assert (standing(it, proven).reliable, standing(it, proven).quota) == (["model 1 any"], 500)
    _, newcomer = it.add(Traits(errs=True, speed=3.1e9)), it.add(Traits())
    job = it.submit(1, AN_HOURS, replication=Replication(deadline=DAY))
    it.run(DAY, lambda: proven.in_progress)
    assert (proven.in_progress, newcomer.started) == (1, 0)
    proven.switch(False)
    it.run(DAY / 2 + 3 * HOUR)
    assert (standing(it, proven).missed, it.outcomes.accepted[job]) == (1, 1)


def test_the_last_tasks_are_run_again_on_fast_idle_nodes(project):
    def finishing_time(config):
        it, *nodes = project(
            Traits(speed=1e8), Traits(), Traits(), Traits(speed=1e9), config=config
        )
        job = it.submit(20, AN_HOURS)
        it.finish()
        it.close()
        return it.outcomes.ended_at[job] / HOUR, nodes[-1].started

    (without, slower), (with_spares, slower_too) = finishing_time(NO_SPARES), finishing_time("")
    assert with_spares < 14 < 22 < without
    assert slower == slower_too


def test_replicas_stay_on_one_kind_of_machine(project):
    cpus = ("AMD Ryzen 9", "Intel Xeon", "AMD Ryzen 5", "Intel Xeon", "Mystery")
    it, *nodes = project(*(Traits(cpu=cpu, speed=3e9 - n * 1e8) for n, cpu in enumerate(cpus)))
    job = it.submit(30, AN_HOURS, replication=Replication(quorum=2, homogeneous="fine"))
    it.finish()
    pairs = zip(tasks(it, job, attempt=1), tasks(it, job, attempt=2), strict=True)
    assert {frozenset((a.node_id, b.node_id)) for a, b in pairs} == {
        frozenset(("u0", "u2")),
        frozenset(("u1", "u3")),
    }
    assert nodes[-1].started == 0


def test_a_task_is_not_committed_for_ever_to_a_kind_that_has_one_node(project):
    it, rare, *_ = project(Traits(cpu="Intel Atom", speed=3.1e9), Traits(), Traits())
    job = it.submit(
        1, AN_HOURS, replication=Replication(quorum=2, homogeneous="fine", deadline=DAY)
    )
    it.finish(3 * DAY)
    assert (rare.started, it.outcomes.accepted[job]) == (1, 1)


def test_big_tasks_go_to_fast_nodes(project):
    it, *nodes = project(*(Traits(speed=speed * 1e9) for speed in (1, 1.1, 1.2, 5, 5.1, 5.2)))
    it.submit(30, AN_HOURS / 10)
    it.finish()
    it.run(HOUR)
    for node in nodes:
        node.switch(False)
    small, big = it.submit(3, AN_HOURS), it.submit(3, 10 * AN_HOURS, user="bob")
    for node in nodes:
        node.switch(True)
    it.run(600)
    assert [{view.node_id for view in tasks(it, job)} for job in (small, big)] == [
        {"u0", "u1", "u2"},
        {"u3", "u4", "u5"},
    ]


def test_adaptive_replication_saves_attempts_and_accepts_nothing_wrong(project):
    it, *_ = project()
    nodes = [it.add(traits) for traits in fleet(it.random, 20, cheating=0.1)]
    job = it.submit(2500, AN_HOURS / 4, replication=ADAPTIVE)
    it.finish()
    assert (it.outcomes.accepted[job], it.outcomes.wrong) == (2500, set())
    assert sum(node.started for node in nodes) < 1.3 * 2500


def test_a_node_that_turns_is_caught_and_what_it_gave_alone_is_rechecked(project):
    it, turncoat, *_ = project(Traits(honest_for=30), Traits(), Traits(), Traits())
    job = it.submit(600, AN_HOURS / 4, replication=ADAPTIVE)
    it.finish()
    wrong, shown = {task for _, task in it.outcomes.wrong}, summary(it, job)
    assert wrong, "it never got one past"
    assert {view.task for view in tasks(it, job) if view.validity == "refuted"} == wrong
    assert (shown.refuted, shown.suspect, it.outcomes.unflagged) == (len(wrong), 0, set())
    (recheck,) = shown.rechecked_by
    assert all(view.stdout == right_answer(view.task) for view in tasks(it, recheck))
    assert wrong < {view.task for view in tasks(it, recheck)}

    turncoat.switch(False)
    again = it.ask(asks.RetryJob(caller=ADMIN, job=job, job_key="again")).jobs[0]
    assert again.tasks.succeeded == 600 - len(wrong)
    it.finish()
    assert all(view.stdout == right_answer(view.task) for view in tasks(it, again.id))
    assert summary(it, again.id).refuted == 0


def test_two_users_share_a_fleet_and_a_wide_task_gets_room(project):
    it, *_ = project(*[Traits(cpus=4, buffer=2 * HOUR)] * 4)
    first = it.submit(100_000, AN_HOURS)
    it.run(6 * HOUR)
    second = it.submit(100_000, AN_HOURS, user="bob", millicpus=4000)
    it.run(DAY / 2)
    running = [summary(it, job).job.tasks.running for job in (first, second)]
    assert it.outcomes.accepted[second] > 10
    assert min(running) > 0


def test_work_that_no_node_can_take_does_not_clog_a_small_window(project):
    it, *_ = project(Traits(speed=1e9), config="queue = { window = 2, refill = 1 }")
    for _ in range(3):
        it.submit(1, AN_HOURS / 10, replication=TWO)  # there is no second owner
        it.submit(5, AN_HOURS, replication=Replication(deadline=HOUR))
        it.submit(5, AN_HOURS, gpus=1)
    jobs = [it.submit(1, AN_HOURS / 10) for _ in range(5)]
    it.run(DAY)
    assert [it.outcomes.accepted[job] for job in jobs] == [1] * 5


@pytest.mark.parametrize(
    ("config", "asked"),
    [
        ("", {}),
        ("", {"app": None}),
        ("apps.model.untrusted = true", {"untrusted": False}),
        ("apps.model.deadline = '3d'", {"untrusted": False}),
        ("untrusted.assign = true", {"assign": AssignTarget(scope="team", name="red")}),
    ],
)
def test_by_default_one_strangers_answer_is_not_accepted(project, config, asked):
    it, liar = project(Traits(honest_for=0, team="red"), config=config, kind=Project)
    job = it.submit(1, AN_HOURS, **asked)
    it.run(DAY)
    assert (liar.started, it.outcomes.accepted[job], standing(it, liar).valid) == (1, 0, 0)
    for _ in range(2):
        it.add(Traits(team="red"))
    it.finish()
    assert [(v.stdout, v.validity) for v in tasks(it, job)] == [(right_answer(1), "valid")]


@pytest.mark.parametrize(
    "asked",
    [
        {"replication": Replication(quorum=1)},
        {"replication": Replication(target=1)},
        {"assign": AssignTarget(scope="node", name="u0")},
    ],
)
def test_a_lone_answer_that_was_asked_for_is_never_called_valid(project, asked):
    it, liar = project(LIAR, config="untrusted.assign = true", kind=Project)
    job = it.submit(1, AN_HOURS, **asked)
    it.finish()
    assert [view.validity for view in tasks(it, job)] == ["unchecked"]
    assert (standing(it, liar).valid, standing(it, liar).unchecked) == (0, 1)


def test_only_jobs_that_ask_reach_an_untrusted_node(project):
    it, node = project(Traits())
    job = it.submit(1, AN_HOURS, untrusted=False)
    it.run(HOUR)
    assert (node.started, "only jobs with --untrusted" in why(it, job)["untrusted"]) == (0, True)


@pytest.mark.parametrize(
    ("more", "reaches"),
    [({}, 1), ({"inherits_env": True}, 0), ({"stdout": "/a/file"}, 0)],
)
def test_an_app_may_ask_for_its_jobs_but_only_with_fields_that_are_allowed(project, more, reaches):
    it, node = project(Traits(), config="apps.model = { untrusted = true, quorum = 1 }")
    it.submit(1, AN_HOURS, untrusted=False, **more)
    assert node.started == reaches


def test_an_absurd_speed_or_run_time_or_a_result_not_held_is_refused_and_counted(project):
    it, honest, boaster = project(Traits(), Traits(claim=1e15))
    assert info(it, boaster).host.flops == pytest.approx(3.63e9)
    job = it.submit(2, AN_HOURS)
    it.run(600)
    (report,) = results(boaster.node, 1, {0: "ok"}).results
    own = report.model_copy(update={"durations": (1e9,)})
    for each in (own, *(report.model_copy(update={"allocation": n}) for n in (2, 99))):
        it.publish(results(boaster.node, 1, {}).model_copy(update={"results": (each,)}))
    assert standing(it, boaster).offences == {"speed": 1, "run-time": 1, "not-held": 2}
    assert [(v.state, v.duration) for v in tasks(it, job)] == [
        ("succeeded", 600),
        ("running", None),
    ]
    assert standing(it, boaster).credit < 6
    it.finish()
    assert tasks(it, job)[1].node_id == honest.node


def test_credit_is_totalled_by_node_user_and_team(project):
    it, *_ = project(*(Traits(owner=o, team=t) for o, t in (("a", "red"), ("a", "red"), ("b", ""))))
    it.submit(30, AN_HOURS)
    it.finish()
    by = {kind: it.ask(asks.ShowCredit(by=kind)).rows for kind in ("node", "user", "team")}
    nodes = {row.name: row.total for row in by["node"]}
    assert sum(nodes.values()) == pytest.approx(30 * 25, rel=0.1)
    assert [(row.name, row.total) for row in by["user"]] == [
        ("a", pytest.approx(nodes["u0"] + nodes["u1"])),
        ("b", nodes["u2"]),
    ]
    assert [vars(row) for row in by["team"]] == [vars(by["user"][0]) | {"name": "red"}]


def test_an_app_that_is_not_cpu_intensive_runs_once_on_each_node_however_full(project):
    it, full, idle = project(
        Traits(),
        Traits(cpus=8),
        config="untrusted.assign = true\napps.model.non_cpu_intensive = true",
    )
    it.submit(100, 100 * AN_HOURS, app=None, assign=AssignTarget(scope="node", name=full.node))
    jobs = [
        it.submit(10, AN_HOURS, replication=Replication(deadline=2 * HOUR), flops=1e20)
        for _ in range(2)
    ]
    seen = set()
    it.run(DAY, lambda: seen.add((full.in_progress, idle.in_progress)))
    assert (max(seen), max(on_idle for _, on_idle in seen)) == ((2, 1), 1)
    assert [it.outcomes.accepted[job] for job in jobs] == [10, 10]


def test_assignment_is_off_until_it_is_configured(project):
    it, _ = project(Traits())
    with pytest.raises(BadInput, match="assign = true"):
        it.submit(1, AN_HOURS, assign=AssignTarget(scope="node", name="u0"))


TEAMS = (Traits(owner="a", team="red"), Traits(owner="a"), Traits(owner="b", team="red"))


@pytest.mark.parametrize(
    ("scope", "name", "used"),
    [("node", "u1", {"u1"}), ("user", "a", {"u0", "u1"}), ("team", "red", {"u0", "u2"})],
)
def test_assigned_work_goes_only_to_its_nodes_even_when_they_are_busy(project, scope, name, used):
    it, *_ = project(*TEAMS, config="untrusted.assign = true")
    it.submit(100_000, AN_HOURS, user="bob")
    it.run(HOUR)
    job = it.submit(20, AN_HOURS, assign=AssignTarget(scope=scope, name=name))
    it.run(5 * DAY, lambda: job not in it.outcomes.live)
    assert it.outcomes.accepted[job] == 20
    assert {view.node_id for view in tasks(it, job)} <= used


@pytest.mark.parametrize(
    ("scope", "name", "names"),
    [("all", "", ["u0", "u1", "u2", "late"]), ("team", "red", ["u0", "u2", "late"])],
)
def test_a_broadcast_runs_once_on_each_node_that_can_now_or_later(project, scope, name, names):
    big = [Traits(**vars(traits) | {"cpus": 4}) for traits in TEAMS]
    it, *_ = project(*big, Traits(team="red"), config="untrusted.assign = true")
    job = it.submit(
        0,
        AN_HOURS,
        millicpus=2000,
        close_after=HOUR,
        assign=AssignTarget(scope=scope, name=name, each=True),
    )
    it.run(DAY)
    it.add(Traits(cpus=2, team="red"), "late")
    it.run(3 * HOUR)
    assert "none for 1 node that could not" in why(it, job)["open"]
    it.ask(asks.AddItems(caller=ADMIN, job=job, items_key="", close=True))
    views = it.ask(asks.ListTasks(caller=ADMIN, job=job)).tasks
    assert [(v.item, v.node, v.attempts, v.state) for v in views] == [
        (n, n, 1, "succeeded") for n in names
    ]
    assert summary(it, job).job.state == "succeeded"
