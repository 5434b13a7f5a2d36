"""The life of an embedded cluster."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.cluster import GATE, Cluster
from tests.support.waiting import is_running, lines_of, until

COUNTED = ("--", "sh", "-c", f"echo $$ >> starts; {GATE}; echo done", "go")


@pytest.mark.long
def test_up_is_one_process_that_remembers_and_down_leaves_none(own_cluster):
    cluster = own_cluster
    cluster.run("up", "--cpus", 3, "--memory", "2G", "--label", "room=b12")
    status = cluster.json("status")
    names = {"orchestrator", "feeder", "scheduler", "census", "monitor", "gateway", "agent"}
    assert {each["name"] for each in status["services"] if each["healthy"]} == names
    (pid,) = {each["pid"] for each in status["services"]}
    cluster.run("up")
    assert cluster.pids("gateway") == [pid]
    assert "runrig up --broker local" in cluster.refused("node", "invite")
    cluster.run("run", "--", "echo", "kept")

    cluster.run("down")
    assert not cluster.processes()
    cluster.run("jobs", status=3)
    cluster.run("down")
    cluster.run("up")
    assert cluster.json("status")["url"] == status["url"]
    (node,) = cluster.json("nodes")
    assert (node["cpus"], node["memory"], node["labels"]) == (3, 2 << 30, {"room": "b12"})
    assert node["enforcement"] in cluster.run("nodes").out
    assert cluster.run("logs", 1).out == "kept\n"


def test_two_homes_are_two_clusters(own_cluster, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("other")) as other:
        for cluster, word in ((own_cluster, "one"), (other, "two")):
            cluster.run("up")
            cluster.run("run", "--", "echo", word)
        assert [each.run("logs", 1).out for each in (own_cluster, other)] == ["one\n", "two\n"]


@pytest.mark.long
def test_down_asks_what_to_do_with_running_tasks(own_cluster, tmp_path):
    cluster = own_cluster
    cluster.run("up", "--cpus", 1)
    job = cluster.submit("--array", "1-2", *COUNTED)
    (first,) = until(lambda: lines_of(tmp_path / "starts"))
    assert "--drain" in cluster.refused("down")

    cluster.run("down", "--requeue")
    assert not is_running(int(first))
    assert not cluster.processes()
    cluster.run("up")
    until(lambda: len(lines_of(tmp_path / "starts")) == 2)

    draining = cluster.start("down", "--drain")
    assert b"Waiting for 1 task" in draining.stderr.readline()
    (tmp_path / "go").touch()
    assert draining.wait() == 0
    assert len(lines_of(tmp_path / "starts")) == 2
    cluster.run("up")
    assert cluster.wait(job) == "succeeded"
    assert [task["attempts"] for task in cluster.tasks(job)] == [2, 1]


def test_tasks_and_their_clients_outlive_a_restart_and_a_kill(own_cluster, tmp_path):
    cluster = own_cluster
    cluster.run("up")
    running = cluster.start("run", *COUNTED)
    until(lambda: lines_of(tmp_path / "starts"))
    cluster.run("restart")
    (pid,) = cluster.pids("orchestrator")
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_running(pid))
    assert "--requeue" in cluster.refused("down")
    cluster.run("up")
    (tmp_path / "go").touch()
    assert (running.communicate()[0], running.returncode) == (b"done\n", 0)
    assert len(lines_of(tmp_path / "starts")) == 1


def test_in_the_foreground_with_a_configuration_and_no_agent(own_cluster, tmp_path):
    cluster = own_cluster
    (tmp_path / "runrig.toml").write_text('[cluster]\nnode_timeout = "7s"\n')
    with open(tmp_path / "foreground.log", "wb") as log:
        main = cluster.start(
            "up", "--foreground", "--no-agent", "--config", "runrig.toml", stderr=log
        )
    until(cluster.home.owner_login.exists)
    assert cluster.get("/config")["config"]["cluster"]["node_timeout"] == "7s"
    assert "No node is up" in cluster.run("submit", "--", "true").err
    assert cluster.reasons(1) == ["no-nodes"]
    cluster.call("PUT", "/config", {"text": ""})

    cluster.run("up", "--agent")
    assert cluster.wait(1) == "succeeded"
    assert cluster.pids("gateway") == [main.pid]
    assert cluster.get("/config")["config"]["cluster"]["node_timeout"] == "60s"
    main.send_signal(signal.SIGINT)
    assert main.wait() == 0
    assert not cluster.processes()


@pytest.mark.long
def test_old_jobs_and_their_output_are_deleted(own_cluster):
    cluster = own_cluster
    cluster.run("up")
    cluster.run("run", "--", "head", "-c", 100_000, "/dev/zero")
    assert list(cluster.home.output.glob("*/1/*"))
    cluster.call("PUT", "/config", {"text": 'cluster.keep_finished = "1s"'})
    until(lambda: not list(cluster.home.output.glob("*/1")))
    assert cluster.json("jobs") == []


def test_a_restart_from_another_installation_runs_that_one_and_tasks_go_on(own_cluster, tmp_path):
    cluster = own_cluster
    cluster.run("up")
    cluster.wait_running(job := cluster.submit(*COUNTED))
    (tmp_path / "newer").symlink_to(sys.prefix)
    python = str(tmp_path / "newer/bin/python")
    subprocess.run([python, "-m", "runrig", "restart"], env=cluster.env, check=True)
    assert psutil.Process(*cluster.pids("gateway")).cmdline()[0] == python
    (tmp_path / "go").touch()
    assert cluster.wait(job) == "succeeded"
    assert len(lines_of(tmp_path / "starts")) == 1
