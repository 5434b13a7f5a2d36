"""The doctor, and the dashboard, on a cluster with things wrong."""

import os
import signal

import pytest

from tests.conftest import WITH_BROKER
from tests.support.net import web
from tests.support.waiting import until


def wrong(cluster, status, **options):
    found = cluster.json("doctor", status=status, **options)
    assert all(each["fix"] for each in found if each["verdict"] != "ok")
    # The others are about the machine that the tests run on.
    ours = (each for each in found if each["check"] not in ("home", "disk", "gpus"))
    return {each["check"]: each["text"] for each in ours if each["verdict"] != "ok"}


@pytest.mark.long
def test_it_names_each_fault(own_cluster):
    cluster = own_cluster
    assert "no cluster" in wrong(cluster, 3)["gateway"]
    cluster.run("up", "--cpus", 1)
    assert wrong(cluster, 0) == {}
    assert "wrong" in wrong(cluster, 1, env={"RUNRIG_TOKEN": "stale"})["login"]

    job = cluster.submit("--gpus", 1000, "--no-check", "--", "true")
    until(lambda: cluster.reasons(job)[0] == "gpus")
    assert wrong(cluster, 0)["jobs"].startswith(f"Job {job} cannot start")

    cluster.call("POST", f"/nodes/{min(cluster.nodes())}/drain", {"reason": "new disk"})
    cluster.home.path.chmod(0o755)
    cluster.home.owner_login.chmod(0o644)
    text = cluster.run("doctor", status=1).out
    for words in ("No node can take work", "new disk", f"chmod 600 {cluster.home.owner_login}"):
        assert words in text

    until(lambda: cluster.get("/history", span="10m")["points"])
    earliest = cluster.get("/history", span="10m")["points"][0]["at"]
    cluster.run("down")
    assert "cannot reach" in wrong(cluster, 3)["gateway"].lower()
    cluster.run("up")
    assert "No node is up" in web.Reader(cluster).get("/").text
    assert cluster.get("/history", span="10m")["points"][0]["at"] == earliest


@WITH_BROKER
@pytest.mark.long
def test_a_service_that_hangs_shows_everywhere(on_broker, tmp_path):
    cluster, metrics = on_broker(), tmp_path / "agent.prom"
    agent = cluster.join("one", "--metrics-file", metrics)
    until(metrics.exists)
    assert {s.labels["service"] for s in web.samples(metrics.read_text())} == {"agent"}

    (pid,) = cluster.pids("orchestrator")
    os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: not web.metric(cluster, "runrig_healthy", service="orchestrator"))
        assert "orchestrator" in wrong(cluster, 1)["services"]
        page = web.ask(cluster, "/")
        assert page.status == 200
        assert "The orchestrator is not answering" in page.text
    finally:
        os.kill(pid, signal.SIGCONT)
    agent.terminate()
    until(lambda: not metrics.exists())
