"""Resources, maintenance and pipelines in `top`, `doctor`, the metrics and the dashboard."""

import html
import re
from dataclasses import replace

import runrig
from runrig_slurm.commands import sinfo
from tests.e2e.jobs.test_waiting import configured
from tests.support.net import web
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED


def page(cluster, path):
    text = re.sub("<[^>]*>", " ", web.ask(cluster, path).text)
    return " ".join(html.unescape(text).split())


def findings(cluster, check):
    found = cluster.json("doctor", status=None)
    return [(each["verdict"], each["text"]) for each in found if each["check"] == check]


def test_a_counted_resource(cluster):
    body = {"command": ["sleep", "600"], "uses": {"db": 2}}
    with configured(cluster, "[resources]\ndb = 3"):
        jobs = [cluster.call("POST", "/jobs", body)["id"] for _ in range(2)]
        cluster.wait_running(jobs[0])
        assert "db 2/3 (1 waiting)" in cluster.run("top").out
        assert findings(cluster, "resources") == [("ok", "2 of 3 db in use; 1 job could use more.")]
        assert "db 2 / 3 1" in page(cluster, "/")
        until(lambda: web.metric(cluster, "runrig_resources", resource="db", use="used") == 2)
        assert web.metric(cluster, "runrig_resources", resource="db", use="free") == 1
        cluster.call("POST", "/jobs/cancel", {"jobs": jobs})
        until(lambda: not cluster.get("/load")["resources"][0]["used"])


def test_maintenance_that_is_to_come_and_under_way(cluster, monkeypatch, capsys):
    def sinfo_says(*words):
        sinfo.main(["--noheader", "--format", "%t", *words])
        return capsys.readouterr().out.split()

    (name,) = cluster.nodes()
    for variable, value in cluster.env.items():
        if variable.startswith("RUNRIG_"):
            monkeypatch.setenv(variable, value)
    later = int(cluster.run("reserve", "--maintenance", "--begin", "+3h", "--time", "1h").out)
    words = rf"maintenance begins in \w+, for 1h \(job {later}\)"
    assert re.search(words, cluster.run("nodes").out)
    assert sinfo_says() == ["idle"]

    now = int(cluster.run("reserve", "--maintenance", "--node", name, "--time", "1h").out)
    words = rf"in maintenance for \w+ more \(job {now}\)"
    texts = [cluster.run(command).out for command in ("nodes", "top")]
    for text in (*texts, *(page(cluster, path) for path in ("/", "/nodes", f"/nodes/{name}"))):
        assert re.search(words, text)
    assert (sinfo_says("--states", "maint"), sinfo_says("--states", "idle")) == (["maint"], ["n/a"])
    assert [verdict for verdict, _ in findings(cluster, "reserved")] == ["warning", "ok"]
    until(lambda: web.metric(cluster, "runrig_reservations", kind="maintenance", when="now") == 1)
    assert web.metric(cluster, "runrig_reservations", kind="maintenance", when="later") == 1
    cluster.call("POST", "/jobs/cancel", {"jobs": [now, later]})
    until(lambda: "reservation" not in cluster.nodes()[name])


def test_sinfo_shows_the_drain_of_a_node_that_is_lost(cluster):
    with runrig.Client(home=cluster.home.path) as client:
        lost = replace(client.nodes()[0], state="lost")
    assert [sinfo.state_of(replace(lost, drained=d)) for d in (False, True)] == [
        "down*",
        "drained*",
    ]


def test_a_pipeline(cluster):
    stages = {"a": {"command": ["true"]}, "b": {"command": ["true"], "after": ["a"], "hold": True}}
    made = cluster.call("POST", "/pipelines", {"name": "pair", "stages": stages})
    cluster.wait(ident := made["id"])
    assert f"p{ident} pair of {made['user']}: 1/2 stages ended, 1 held" in cluster.run("top").out
    assert findings(cluster, "pipelines") == [("warning", f"Pipeline p{ident} has 1 stage held.")]
    assert f"p{ident} pair {made['user']} 1 / 2" in page(cluster, "/")
    until(lambda: web.metric(cluster, "runrig_pipelines") == 1)
    cluster.call("POST", f"/pipelines/{ident}/release", {})
    with runrig.Client(home=cluster.home.path) as client:
        until(lambda: not client.load().pipelines)
