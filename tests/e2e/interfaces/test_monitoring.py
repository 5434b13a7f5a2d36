"""top, a job's timeline, metrics and logs."""

import json
import signal

import runrig
from runrig_gateway.core import SERVICES
from tests.support.cluster import GATE
from tests.support.net import web
from tests.support.terminal import Terminal
from tests.support.waiting import lines_of, until


def test_top_shows_what_runs_and_whose_it_is(cluster, new_user):
    name, env = new_user()
    options = ("--sandbox", "--name", "[red]hog", "--array", "1-9", "--memory", "100M")
    job = cluster.submit(*options, "--", "sleep", 600, env=env)
    cluster.wait_running(job, 4)
    with runrig.Client(home=cluster.home.path) as client:
        load = client.load()
        assert [each.id for each in client.jobs(search="]HO")] == [job]
    assert load.used == load.users[0].used == runrig.answers.Amounts(4, 400 << 20, 0)
    assert load.pools[0].used == load.used
    nodes = cluster.call("GET", "/nodes", load=True)["nodes"]
    held = [each for node in nodes for each in node["jobs"]]
    assert ({each["job"] for each in held}, sum(each["tasks"] for each in held)) == ({job}, 4)
    cpus = [load.used.cpus, sum(n["used"]["cpus"] for n in nodes), sum(e["cpus"] for e in held)]
    assert json.dumps(cpus) == "[4, 4, 4]"  # Whole numbers have no fraction.
    assert (load.users[0].name, load.tasks) == (name, {"running": 4, "waiting": 5})
    assert f"{name} 4 400M 0 4 5" in " ".join(cluster.run("top").out.split())

    with Terminal(cluster, "top", "--interval", "200ms") as terminal:
        terminal.expect("[red]hog")
        cluster.call("POST", "/jobs/cancel", {"jobs": [job]})
        terminal.expect(" 0/4")
        terminal.process.send_signal(signal.SIGINT)
        terminal.expect("\x1b[?1049l")  # the screen is given back


def test_a_story_is_told_in_order_as_it_goes_on(cluster, tmp_path, new_user):
    script = f"test -e tried || {{ touch tried; exit 7; }}; {GATE}"
    job = cluster.submit("--hold", "--retries", 1, "--", "sh", "-c", script, "gate", "\x1b[2J")
    following = cluster.start("events", "--job", job, "--follow")
    cluster.call("POST", "/jobs/update", {"jobs": [job], "priority": 3})
    cluster.call("POST", "/jobs/release", {"jobs": [job]})
    followed = []
    while not followed or followed[-1]["attempt"] != 2:
        followed.append(json.loads(following.stdout.readline()))
    (tmp_path / "gate").touch()
    followed += map(json.loads, following.stdout)

    told = [
        *map(json.loads, cluster.run("events", "--job", job, env=new_user()[1]).out.splitlines())
    ]
    types = ["submitted", "held", "updated", "released", *["attempt-started", "attempt-ended"] * 2]
    assert [e["type"] for e in told] == [e["type"] for e in followed] == [*types, "ended"]
    assert [e["at"] for e in told] == sorted(e["at"] for e in told)
    assert "status 7" in told[5]["text"]
    with Terminal(cluster, "events", "--job", "last") as terminal:
        terminal.expect("\\x1b[2J")
        terminal.expect("  It succeeded")
    assert "has no task 9" in cluster.refused("events", "--job", job, "--task", 9)


def test_metrics_count_the_work_and_name_none_of_it(cluster):
    def ended(outcome):
        return web.metric(cluster, "runrig_attempts_ended_total", outcome=outcome)

    until(lambda: web.metric(cluster, "runrig_cpus", use="free") == 4)
    before = ended("timeout")
    job = cluster.submit("--name", "zebra", "--time", "100ms", "--array", "1-3", "--", "sleep", 60)
    web.ask(cluster, "/v1/zebra")
    until(lambda: ended("timeout") == before + 3)
    text = web.ask(cluster, "/metrics").text
    healthy = {
        s.labels["service"] for s in web.samples(text) if s.name == "runrig_healthy" and s.value
    }
    assert healthy >= set(SERVICES)
    assert "zebra" not in text
    assert web.metric(cluster, "runrig_nodes", state="up") == len(cluster.nodes())

    cluster.wait(job)
    logs = [path for path in cluster.home.logs.glob("*.log") if path.stem in ("main", *SERVICES)]

    def records():
        return [json.loads(line) for path in logs for line in lines_of(path) if line[-1:] == "}"]

    until(
        lambda: (
            [r["message"] for r in records() if r.get("job") == job]
            == ["job accepted", "job ended"]
        )
    )
    assert {r["logger"] for r in records()} >= {f"runrig.{name}" for name in SERVICES}
