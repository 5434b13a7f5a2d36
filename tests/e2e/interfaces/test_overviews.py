"""Each feature's place in `top`, `doctor`, the metrics and the dashboard."""

import html
import re
from dataclasses import replace

import runrig
from runrig_slurm.commands import sinfo
from tests.e2e.jobs.test_waiting import configured
from tests.support.cluster import GATE
from tests.support.net import web
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED


def page(cluster, path, **how):
    text = re.sub("<[^>]*>", " ", web.ask(cluster, path, **how).text)
    return " ".join(html.unescape(text).split())


def findings(cluster, check, env=None):
    found = cluster.json("doctor", status=None, env=env)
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
    assert cluster.get("/load")["tasks"] == {"waiting": 0, "running": 0}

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


def submit(cluster, env, script, **body):
    body["command"] = ["sh", "-c", script, str(cluster.cwd / "gate")]
    return cluster.call("POST", "/jobs", body, env["RUNRIG_TOKEN"])["id"]


def test_top_shows_the_latest_result_of_a_running_sweep_only_to_its_owner(cluster, new_user):
    _, env = new_user()
    script = r"""printf '{"loss": 0.{index}, "note": "\\u001b[2Jown"}'; """
    script += f"test {{index}} -lt 60 || {GATE}"
    spread = submit(cluster, env, script, array="1-9:2,21-61:2")
    script = f"""echo '{{"score": {{index}}}}'; test {{lr}} != 3 || {GATE}"""
    grid = submit(cluster, env, script, grid={"lr": [1, 2, 3]})
    until(lambda: [cluster.job(job)["tasks"]["succeeded"] for job in (spread, grid)] == [25, 2])
    assert [line for line in cluster.run("top", env=env).out.split("\n") if "Result" in line] == [
        f"Result    job {grid}, task 2 (lr=2): score=2",
        rf"Result    job {spread}, task 59: loss=0.59 note=\x1b[2Jown",
    ]
    assert "Result" not in cluster.run("top").out


def test_results_that_cannot_be_read_are_counted_and_their_owner_is_warned(cluster, new_user):
    def counts():
        read = [web.metric(cluster, "runrig_results_read_total", outcome=o) for o in outcomes]
        return [web.metric(cluster, "runrig_result_tables_total"), *read]

    (_, env), outcomes = new_user(), ("ok", "unreadable")
    scripts = {
        "plain": "echo done",
        "good": """echo '{"secret": 1}'; test {index} != 2""",
        "dict": """echo "{'secret': 1}" """,
        "mixed": """echo '{"secret": 1}'; test {index} != 2 || echo bye""",
    }
    jobs = {name: submit(cluster, env, script, array="1-3") for name, script in scripts.items()}
    for job in jobs.values():
        cluster.wait(job)
    before = counts()
    tables = {name: cluster.get(f"/jobs/{job}/table") for name, job in jobs.items()}
    assert [each["unreadable"] for each in tables.values()] == [0, 0, 3, 1]
    assert "looks like JSON, but is not valid" in tables["dict"]["notices"][0]
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [4, 4, 4]
    assert "secret" not in web.ask(cluster, "/metrics").text

    text = "Job {} has no readable result for {} of the latest 3 tasks that succeeded."
    assert findings(cluster, "results", env) == [
        ("warning", text.format(jobs["mixed"], 1)),
        ("warning", text.format(jobs["dict"], 3)),
    ]
    assert f"Job {jobs['dict']} " not in str(findings(cluster, "results"))


def test_the_page_of_storage_shows_a_user_only_their_own(cluster, new_user):
    (name, env), (other, others_env) = new_user(), new_user()
    token, others = env["RUNRIG_TOKEN"], others_env["RUNRIG_TOKEN"]
    cluster.wait(job := submit(cluster, env, "head -c 2M /dev/zero", name="<b>big"))
    cluster.call("POST", "/jobs/keep", {"jobs": [job]})
    row = f"{job} <b>big {name} succeeded kept 2M 2M 0"
    for text in (page(cluster, "/storage", token=token), page(cluster, "/storage")):
        assert f"{name} 2M 2M 0 0" in text
        assert row in text
        assert "There is no cap" in text
    with configured(cluster, '[storage]\nper_user = "5G"'):
        until(lambda: f"{name} 2M / 5G" in page(cluster, "/storage", token=token))
    for text in (page(cluster, "/storage", token=others), page(cluster, f"/storage?user={other}")):
        assert name not in text
        assert "No job has stored anything" in text
    assert web.ask(cluster, f"/storage?user={name}", token=others).status == 403
