"""Providers that run a command for each node, and nodes with a lifetime."""

import json
import os
import signal
import sys

import pytest

from tests.support.cluster import GATE, RUNRIG
from tests.support.net import web
from tests.support.waiting import is_running, lines_of, until

pytestmark = pytest.mark.long

START = """echo "$0" >> "$2/started"
[ ! -e "$2/broken" ] || { echo "quota of hunter2 exceeded" >&2; exit 1; }
"$1" agent >> "$2/$0.log" 2>&1 &
echo $!"""


def provide(cluster, start=START, **more):
    folder = str(cluster.folder)
    keys = {
        "kind": "command",
        "cpus": 1,
        "memory": "1G",
        "max_nodes": 2,
        "idle_exit": "2s",
        "start": ["sh", "-c", start, "{name}", str(RUNRIG), folder],
        "stop": ["sh", "-c", 'echo "$0" >> "$1/stopped"; kill "$2"; true', "{name}", folder],
    } | more
    keys["stop"] = [*keys["stop"], "{handle}"]
    lines = (f"{key} = {json.dumps(value)}" for key, value in keys.items())
    text = "\n".join(["[providers.cloud]", *lines, 'labels = { made = "here" }'])
    cluster.call("PUT", "/config", {"text": text})


def provided(cluster):
    (only,) = cluster.get("/providers")["providers"]
    return only


def test_nodes_come_for_the_work_that_fits_them_and_go_when_it_is_done(on_broker, tmp_path):
    cluster = on_broker()
    provide(cluster)
    too_big = cluster.submit("--cpus", 2, "--", "true")
    script = f"echo $RUNRIG_NODE >> ran; {GATE}"
    options = ("--array", "1-5", "--require", "made=here")
    job = cluster.submit(*options, "--", "sh", "-c", script, tmp_path / "go")
    cluster.wait_running(job, 2)
    until(lambda: "provider-full" in cluster.reasons(job))
    assert not any(code.startswith("provider") for code in cluster.reasons(too_big))
    assert "cloud" in cluster.run("providers").out
    until(lambda: web.metric(cluster, "runrig_provider_nodes", phase="running") == 2)
    assert web.metric(cluster, "runrig_provider_healthy", provider="cloud") == 1
    assert "cloud: 2 running, of at most 2" in cluster.run("top").out

    os.kill(cluster.pids("gateway")[0], signal.SIGKILL)
    until(lambda: [each["phase"] for each in provided(cluster)["nodes"]] == ["running"] * 2)
    (tmp_path / "go").touch()
    assert cluster.wait(job) == "succeeded"
    until(lambda: not provided(cluster)["nodes"])
    assert sorted(lines_of(tmp_path / "started")) == ["cloud-1", "cloud-2"]
    assert set(lines_of(tmp_path / "stopped")) == set(lines_of(tmp_path / "ran"))
    assert not cluster.nodes()
    until(lambda: not list(cluster.home.path.glob("agents/*")))


def test_a_failed_start_is_explained_and_tried_again(on_broker, tmp_path):
    cluster = on_broker()
    theirs = {"RUNRIG_TOKEN": cluster.call("POST", "/users", {"name": "ann"})["token"]}
    (tmp_path / "broken").touch()
    provide(cluster, shared_account=True, idle_exit="1h")
    assert "a provider can start one" in cluster.run("doctor", status=None).out
    job = cluster.submit("--chdir", "/", "--", "true", env=theirs)
    until(lambda: "provider-failed" in cluster.reasons(job))
    assert "quota of hunter2 exceeded" in cluster.run("why", job).out
    for words in (("why", job), ("providers", "--json"), ("config", "show"), ["top"], ["doctor"]):
        assert "hunter2" not in cluster.run(*words, env=theirs, status=None).out
    assert "The provider cloud is failing" in cluster.run("doctor", status=1).out
    assert "hunter2" in cluster.run("top").out
    assert "The provider cloud is failing" in web.ask(cluster, "/").text
    assert 'runrig_provider_healthy{provider="cloud"' in web.ask(cluster, "/metrics").text
    assert web.metric(cluster, "runrig_provider_healthy") == 0
    assert "could not be started" in cluster.run("why", job, env=theirs).out
    (tmp_path / "broken").unlink()
    assert cluster.wait(job) == "succeeded"
    until(lambda: not provided(cluster)["problem"])
    cluster.run("down")
    assert lines_of(tmp_path / "started")[-1] in lines_of(tmp_path / "stopped")


def test_a_node_that_never_joins_is_stopped_and_its_invitation_is_spent(on_broker, tmp_path):
    cluster = on_broker()
    start = 'echo "$RUNRIG_JOIN" >> "$2/tokens"; sleep 600 > /dev/null & echo $! | tee -a "$2/pids"'
    provide(cluster, start, join_timeout="2s")
    job = cluster.submit("--", "true")
    until(lambda: "did not join" in provided(cluster)["problem"])
    cluster.run("cancel", job)
    until(lambda: not provided(cluster)["nodes"])
    until(lambda: not any(is_running(int(pid)) for pid in lines_of(tmp_path / "pids")))
    late = cluster.run("agent", env={"RUNRIG_JOIN": lines_of(tmp_path / "tokens")[0]}, status=None)
    assert late.returncode
    assert not cluster.nodes()


def test_a_node_takes_only_what_its_lifetime_allows_and_hands_on_the_rest(on_broker, tmp_path):
    cluster = on_broker()
    program = """import os, pathlib, signal, sys, time
saved = pathlib.Path("saved")
if saved.exists():
    sys.exit(print(saved.read_text(), os.environ["RUNRIG_NODE"]))
def save(*_):
    saved.write_text(os.environ["RUNRIG_NODE"])
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
time.sleep(600)"""
    endless = cluster.submit("--checkpoint", "saved", "--", sys.executable, "-c", program)
    too_long = cluster.submit("--time", "1m", "--", "printenv", "RUNRIG_NODE")
    brief = cluster.join("brief", "--cpus", 2, "--lifetime", "10s")
    cluster.wait_running(endless)
    assert "lifetime" in cluster.run("why", too_long).out
    assert brief.wait(60) == 0
    until(lambda: not cluster.nodes())
    cluster.join("lasting")
    assert (cluster.wait(endless), cluster.wait(too_long)) == ("succeeded", "succeeded")
    assert cluster.run("logs", endless).out == "brief lasting\n"
    assert cluster.run("logs", too_long).out == "lasting\n"
