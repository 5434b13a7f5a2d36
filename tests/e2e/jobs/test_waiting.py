"""Counted resources, chosen nodes, times, conditions, bookings and notifications."""

import contextlib
import itertools
import json
import queue
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.cluster import GATE
from tests.support.terminal import Terminal
from tests.support.transports import ON_EMBEDDED, ON_RABBITMQ
from tests.support.waiting import lines_of, until


@contextlib.contextmanager
def configured(cluster, text):
    before = cluster.get("/config")["text"]
    cluster.call("PUT", "/config", {"text": f"{before}\n{text}"})
    try:
        yield
    finally:
        cluster.call("PUT", "/config", {"text": before})


def gated(cluster, gate, *options, **more):
    return cluster.submit(*options, "--", "sh", "-c", GATE, gate, **more)


def why(cluster, job):
    return " ".join(each["text"] for each in cluster.get(f"/jobs/{job}/why")["reasons"])


@ON_RABBITMQ
def test_a_licence_is_never_overbooked_and_why_names_its_holder(cluster, new_user, tmp_path):
    name, theirs = new_user()
    with configured(cluster, "[resources]\ndb = 2"):
        assert "did you mean db" in cluster.refused("submit", "--uses", "dbb", "--", "true")
        assert "the cluster has 2" in cluster.refused("submit", "--uses", "db=3", "--", "true")
        holder = gated(cluster, tmp_path / "go", "--uses", "db=2")
        cluster.wait_running(holder)
        script = "echo + >> log; sleep 0.02; echo - >> log"
        sweep = cluster.submit("--uses", "db", "--array", "1-20", "--", "sh", "-c", script)
        other = cluster.submit("--uses", "db", "--chdir", "/", "--", "true", env=theirs)
        assert f"job {holder} of {cluster.job(holder)['user']} holds 2" in why(cluster, other)
        assert cluster.job(other)["user"] == name
        (tmp_path / "go").touch()
        assert (cluster.wait(sweep), cluster.wait(other)) == ("succeeded", "succeeded")
    log = lines_of(tmp_path / "log")
    assert max(log[:n].count("+") - log[:n].count("-") for n in range(41)) == 2


@ON_RABBITMQ
def test_jobs_go_to_the_nodes_that_they_name_or_whose_label_is_new(cluster):
    where = ("--", "printenv", "RUNRIG_NODE")
    assert cluster.run("run", "--on", "two", "--array", "1-4", *where).out.split() == ["two"] * 4
    assert (
        cluster.run("run", "--not-on", "two", "--array", "1-4", *where).out.split() == ["one"] * 4
    )
    assert "did you mean two" in cluster.refused("submit", "--on", "twoo", *where)
    job = cluster.submit("--require", "disk=ssd", *where)
    cluster.run("node", "label", "two", "disk=ssd")
    assert cluster.run("logs", job, "--follow").out == "two\n"
    assert "has no labels" in cluster.run("node", "label", "two", "--remove", "disk").err


@ON_EMBEDDED
def test_an_exclusive_task_has_its_node_and_is_not_starved(cluster, tmp_path):
    stream = cluster.submit("--array", "1-100000", "--", "sleep", "0.05")
    cluster.wait_running(stream, 4)
    script = f"echo $RUNRIG_CPUS > cpus; {GATE}"
    whole = cluster.submit("--exclusive", "--", "sh", "-c", script, tmp_path / "go")
    until(lambda: lines_of(tmp_path / "cpus") == ["4"])
    assert cluster.job(stream)["tasks"]["running"] == 0
    (tmp_path / "go").touch()
    assert cluster.wait(whole) == "succeeded"


@ON_EMBEDDED
def test_a_job_begins_no_sooner_than_it_asked(cluster):
    late = cluster.submit("--begin", "2090-01-01", "--", "true")
    soon = cluster.submit("--begin", "+1s", "--", "true")
    assert cluster.wait(soon) == "succeeded"
    assert cluster.job(soon)["started"] >= cluster.job(soon)["begin"]
    assert cluster.reasons(late) == ["begin"]
    cluster.run("cancel", late)
    assert cluster.reasons(int(cluster.run("retry", late).out)) == ["begin"]


@ON_EMBEDDED
def test_a_waiting_job_with_a_terminal_is_cancelled_when_that_hangs_up(cluster):
    with Terminal(cluster, "run", "--pty", "--begin", "+1h", "--", "sh") as terminal:
        terminal.expect("It begins in")
        (job,) = cluster.get("/jobs", state=["waiting"])["jobs"]
        terminal.process.send_signal(signal.SIGHUP)
        assert cluster.wait(job["id"]) == "cancelled"


@ON_EMBEDDED
def test_why_says_what_else_a_job_with_a_free_resource_lacks(cluster):
    with configured(cluster, "[resources]\ndb = 1"):
        job = cluster.submit("--uses", "db", "--require", "disk=ssd", "--", "true")
        assert "disk=ssd" in why(cluster, job)
        cluster.run("cancel", job)


@ON_EMBEDDED
def test_an_executor_has_no_more_workers_than_its_resource_allows(cluster):
    program = """import os, runrig
with runrig.Executor(4, uses={"db": 1}) as pool:
    print(len(set(pool.map(lambda _: os.getpid(), range(200)))))"""
    with configured(cluster, "[resources]\ndb = 1"):
        assert subprocess.check_output([sys.executable, "-c", program], env=cluster.env) == b"1\n"


@ON_EMBEDDED
def test_a_recurring_job_outlives_a_failure_and_any_of_its_runs_cancels_it(cluster, tmp_path):
    first = cluster.submit("--every", "1s", "--", "sh", "-c", "echo $RUNRIG_JOB_ID >> ran; false")
    until(lambda: len(lines_of(tmp_path / "ran")) >= 3)
    assert "a later run of a recurring job" in cluster.run("cancel", first).err
    assert not cluster.get("/jobs", state=["waiting", "running"])["jobs"]
    runs = [cluster.job(int(each)) for each in lines_of(tmp_path / "ran")]
    assert [each["recurs"] for each in runs[:3]] == [None, first, first]
    assert all(a["ended"] <= b["begin"] for a, b in itertools.pairwise(runs))


@ON_EMBEDDED
def test_a_cron_expression_is_read_in_the_submitters_zone(cluster):
    job = cluster.submit("--every", "0 9 * * *", "--", "true", env={"TZ": "Asia/Kolkata"})
    assert cluster.job(job)["timezone"] == "Asia/Kolkata"
    assert time.gmtime(cluster.job(job)["begin"])[3:6] == (3, 30, 0)


@ON_EMBEDDED
def test_each_kind_of_condition(cluster, tmp_path):
    script = f"case $RUNRIG_TASK_INDEX in 2) exit 1;; 3) {GATE};; esac"
    parent = cluster.submit("--hold", "--array", "1-3", "--", "sh", "-c", script, tmp_path / "go")
    ends = {
        ("--after-start", parent): "succeeded",
        ("--after", f"{parent}:1"): "succeeded",
        ("--after", f"{parent}:2"): "cancelled",
        ("--after-any", f"{parent}:2"): "succeeded",
        ("--after-failure", f"{parent}:1"): "cancelled",
        ("--after-failure", f"{parent}:2"): "succeeded",
    }
    early = {options: cluster.submit(*options, "--", "true") for options in ends}
    rescue = cluster.submit("--after-failure", parent, "--", "true")
    assert f"task 1 of job {parent} to succeed" in why(cluster, early["--after", f"{parent}:1"])
    assert "has 1-3" in cluster.refused("submit", "--after", f"{parent}:4", "--", "true")
    cluster.run("release", parent)
    assert {options: cluster.wait(job) for options, job in early.items()} == ends
    late = {options: cluster.submit(*options, "--", "true") for options in ends}
    assert {options: cluster.wait(job) for options, job in late.items()} == ends
    assert cluster.reasons(rescue) == ["dependency"]
    (tmp_path / "go").touch()
    assert cluster.wait(rescue) == "succeeded"
    assert cluster.wait(cluster.submit("--after-failure", rescue, "--", "true")) == "cancelled"


@ON_EMBEDDED
def test_a_singleton_waits_for_all_its_namesakes(cluster, tmp_path):
    first = gated(cluster, tmp_path / "go", "--name", "sync")
    second, third = (cluster.submit("--name", "sync", "--singleton", "--", "true") for _ in "ab")
    cluster.run("cancel", second)
    assert f"job {first}, of the same name" in why(cluster, third)
    (tmp_path / "go").touch()
    assert cluster.wait(third) == "succeeded"


@ON_EMBEDDED
def test_only_tasks_that_end_in_time_start_before_maintenance(cluster, new_user):
    assert "administrator" in cluster.refused("reserve", "--maintenance", env=new_user()[1])
    booking = int(cluster.run("reserve", "--maintenance", "--begin", "+1h", "--time", "1h").out)
    cluster.run("hold", booking)
    long, unlimited = (cluster.submit(*limit, "--", "true") for limit in (("--time", "2h"), ()))
    assert cluster.wait(cluster.submit("--time", "30m", "--", "true")) == "succeeded"
    assert f"Job {booking} reserves" in why(cluster, long)
    assert "no --time" in why(cluster, unlimited)
    cluster.run("cancel", booking)
    assert (cluster.wait(long), cluster.wait(unlimited)) == ("succeeded", "succeeded")
    brief = int(cluster.run("reserve", "--maintenance", "--time", "1s").out)
    after = cluster.submit("--time", "1s", "--", "true")
    assert (cluster.wait(brief), cluster.wait(after)) == ("succeeded", "succeeded")
    assert cluster.job(after)["started"] >= cluster.job(brief)["begin"] + 1


@ON_RABBITMQ
def test_a_booking_gives_its_user_a_node_for_its_time(cluster):
    with configured(cluster, '[classes.whole]\npolicy = "reserve"'):
        when = ("--begin", "+1s", "--time", "1h")
        booking = int(cluster.run("reserve", *when).out)
        (node,) = cluster.job(booking)["on"]
        assert f"job {booking} reserves" in cluster.refused("reserve", "--node", node, *when)
        assert "only 1 node" in cluster.refused("reserve", "--count", 2, *when)
        assert cluster.run("run", "--reserved", "--", "printenv", "RUNRIG_NODE").out == f"{node}\n"
        assert cluster.job(booking)["started"] >= cluster.job(booking)["begin"]
        brief = int(cluster.run("reserve", "--begin", "+0s", "--time", "3s").out)
        assert cluster.wait(brief) == "succeeded"
        cluster.run("cancel", booking)


@pytest.fixture
def webhook():
    heard = queue.Queue()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.put((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"127.0.0.1:{server.server_port}", heard
        server.shutdown()


@ON_RABBITMQ
def test_only_a_configured_destination_is_told_and_only_what_is_public(cluster, new_user, webhook):
    (address, heard), (name, theirs) = webhook, new_user()
    assert "has none" in cluster.refused("submit", "--notify", "lab", "--", "true")
    with configured(cluster, f'[notify]\nlab = "json://me:hunter2@{address}/{{user}}"'):
        assert "hunter2" not in cluster.run("config", "show", env=theirs).out
        cluster.refused("submit", "--notify", f"json://{address}/", "--", "true")
        options = ("--notify", "lab", "--notify-on", "failure", "--chdir", "/", "--name", "fit")
        cluster.wait(cluster.submit(*options, "--", "true", env=theirs))
        job = cluster.submit(*options, "--", "sh", "-c", "exit 1 # private", env=theirs)
        path, message = heard.get(timeout=60)
    assert (path, message["title"]) == (f"/{name}", f"Runrig job {job} failed")
    assert f"Job {job} (fit) of {name}: failed." in message["message"]
    assert "private" not in str(message)


@ON_EMBEDDED
def test_a_destination_that_apprise_does_not_know_is_refused(cluster, tmp_path):
    (tmp_path / "new.toml").write_text('[notify]\nlab = "pigeon://hunter2@loft"')
    said = cluster.refused("config", "apply", "new.toml")
    assert "lab is not a URL that Apprise knows" in said
    assert "hunter2" not in said
