from tests.support.cluster import GATE
from tests.support.transports import ON_EMBEDDED, ON_RABBITMQ
from tests.support.waiting import until

ENDLESS = ("--sandbox", "--array", "1-1000000", "--", "sleep", "0.1")


def running(cluster, *jobs):
    return [cluster.job(job)["tasks"]["running"] for job in jobs]


@ON_RABBITMQ
def test_room_is_shared_among_users_and_then_among_their_jobs(cluster, new_user):
    (_, alice), (_, bob) = new_user(), new_user()
    first = cluster.submit(*ENDLESS, env=alice)
    until(lambda: running(cluster, first) == [4])
    second = cluster.submit(*ENDLESS, env=alice)
    until(lambda: running(cluster, first, second) == [2, 2])
    third = cluster.submit(*ENDLESS, env=bob)
    until(lambda: running(cluster, first, second, third) == [1, 1, 2])  # once usage is even
    assert {"busy", "share"} <= set(until(lambda: "share" in (r := cluster.reasons(third)) and r))
    cluster.run("cancel", "all", env=alice)
    until(lambda: running(cluster, third) == [4])


def test_why_names_the_jobs_that_hold_the_room(cluster, new_user):
    name, alice = new_user()
    words = ("--sandbox", "--name", "private", "--", "sleep", 600)
    large = cluster.submit("--cpus", 2, *words, env=alice)
    small = cluster.submit("--array", "1-2", "--cpus", 0.75, *words, env=alice)
    until(lambda: running(cluster, large, small) == [1, 2])
    waiting = cluster.submit("--", "true")
    until(lambda: cluster.reasons(waiting)[0] in ("busy", "earmark"))
    said = cluster.run("why", waiting).out
    assert f"held by job {large} of {name}, job {small} of {name}." in said
    assert "private" not in said


@ON_RABBITMQ
def test_more_users_than_cpus_take_turns(cluster, new_user):
    jobs = [cluster.submit("--cpus", 2, *ENDLESS, env=new_user()[1]) for _ in range(3)]
    before = {job: cluster.job(job)["tasks"]["succeeded"] for job in jobs}
    until(lambda: all(cluster.job(job)["tasks"]["succeeded"] > before[job] + 15 for job in jobs))


@ON_EMBEDDED
def test_a_sweep_cannot_starve_a_task_that_needs_a_whole_node(cluster, new_user):
    whole = max(node["cpus"] for node in cluster.nodes().values())
    sweeps = [cluster.submit(*ENDLESS, env=new_user()[1]), cluster.submit(*ENDLESS)]
    until(lambda: sum(running(cluster, *sweeps)) == 4)
    assert cluster.wait(cluster.submit("--cpus", whole, "--", "true")) == "succeeded"
    until(lambda: sum(running(cluster, *sweeps)) == 4)


def test_an_earmark_keeps_room_from_later_small_jobs(cluster, new_user):
    # All are hers, since another user would soon be due the room. With no history, nothing is
    # known of how long her tasks take.
    _, alice = new_user()
    whole = max(node["cpus"] for node in cluster.nodes().values())
    words = ("--array", f"1-{4 // whole}", "--cpus", whole - 0.5, "--", "sh", "-c", GATE)
    blockers = cluster.submit("--sandbox", *words, gate := cluster.commons / "earmark", env=alice)
    cluster.wait_running(blockers, 4 // whole)
    big = cluster.submit("--sandbox", "--cpus", whole, "--", "true", env=alice)
    until(lambda: cluster.reasons(big)[0] == "earmark")
    words = ("--cpus", 0.5, "--array", "1-2", "--", "sleep", 600)
    small = cluster.submit("--sandbox", *words, env=alice)
    until(lambda: cluster.reasons(small)[0] == "earmarked")
    gate.touch()
    assert cluster.wait(big) == "succeeded"
    cluster.wait_running(small, 2)


def test_memory_limits_how_many_run_at_once(cluster, tmp_path):
    words = ("--array", "1-9", "--cpus", 0.1, "--memory", "1.5G", "--", "sh", "-c", GATE, "go")
    job = cluster.submit(*words)
    until(lambda: cluster.reasons(job)[0] in ("busy", "earmark"))
    assert running(cluster, job) == [2]


def test_a_job_that_no_node_can_hold_waits_says_so_and_blocks_nobody(cluster):
    largest = min(cluster.nodes().values(), key=lambda node: (-node["cpus"], node["name"]))
    submitted = cluster.run("submit", "--cpus", 64, "--memory", "1T", "--", "true")
    why = cluster.json("why", "last")
    for text in (submitted.err, why["summary"]):
        assert "64 CPUs and 1T" in text
        assert f"largest node, {largest['name']}, has {largest['cpus']} CPUs" in text
    assert why["reasons"][0]["code"] == "too-big"
    cluster.run("run", "--array", "1-8", "--", "true")
    assert cluster.job(int(submitted.out))["state"] == "waiting"


def test_a_drained_node_finishes_its_tasks_and_takes_no_more(cluster, tmp_path):
    job = cluster.submit("--array", "1-6", "--", "sh", "-c", GATE, tmp_path / "go")
    cluster.wait_running(job, 4)
    try:
        for name in cluster.nodes():
            cluster.run("node", "drain", name, "--reason", "new disk")
        assert {(n["state"], n["reason"][-8:]) for n in cluster.json("nodes")} == {
            ("draining", "new disk")
        }
        (tmp_path / "go").touch()
        cluster.wait_running(job, 0)
        assert cluster.job(job)["tasks"]["succeeded"] == 4
        until(lambda: cluster.reasons(job) == ["draining"])
    finally:
        for name in cluster.nodes():
            cluster.run("node", "resume", name)
    assert cluster.wait(job) == "succeeded"
