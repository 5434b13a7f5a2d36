"""`runrig agent` by MQTT, as a trusted node and as a volunteer's."""

import contextlib
import signal

import psutil
import pytest

from runrig_agent.membership import Membership
from tests.conftest import WITH_BROKER
from tests.support.cluster import GATE
from tests.support.net import web
from tests.support.waiting import is_running, is_suspended, until

pytestmark = WITH_BROKER


@pytest.mark.long
def test_a_trusted_node_stays_trusted_on_either_transport(on_broker, tmp_path):
    cluster = on_broker()
    agent = cluster.join("lab", "--transport", "mqtt")
    assert cluster.nodes()["lab"]["trusted"]
    assert "lab is a trusted node" in (tmp_path / "lab.log").read_text()
    assert cluster.run("run", "--", "head", "-c", "3M", "/dev/zero").stdout == bytes(3 << 20)
    assert "only an untrusted node" in cluster.refused("agent", "--work-dir", "lab", "--pause")
    agent.terminate()
    agent.wait()
    assert "for untrusted ones" in cluster.refused("agent", "--work-dir", "lab", "--apps-only")
    cluster.start_agent("lab", "--transport", "amqp")
    assert cluster.run("run", "--", "echo", "again").out == "again\n"
    assert Membership.load(tmp_path / "lab").broker.startswith("amqp://")


@pytest.mark.long
def test_a_volunteer_is_shown_as_it_awaits_approval_earns_credit_and_is_lost(on_broker):
    cluster = on_broker()
    token = cluster.call("POST", "/invites", {"public": True, "approve": True})["token"]
    agent = cluster.volunteer("desk", token=token)
    until(lambda: cluster.nodes().get("desk", {}).get("state") == "unapproved")
    reader = web.Reader(cluster)
    assert "No node needs attention" not in reader.get("/").text
    for path in ("/", "/credit", "/nodes"):
        assert 'action="/nodes/desk/approve"' in reader.get(path).text
    assert "Not approved: desk" in cluster.run("doctor", status=None).out
    job = cluster.submit("--untrusted", "--quorum", "1", "--", "true")
    until(lambda: cluster.reasons(job) == ["unapproved"])
    reader.post("/nodes/desk/approve")
    assert cluster.wait(job) == "succeeded"
    until(lambda: cluster.nodes()["desk"]["standing"]["longest_streak"] == 1)
    by_team = reader.get("/credit?by=team").text
    assert "No credit has been earned" not in by_team
    assert "Only nodes with a team" in by_team

    cluster.call("PUT", "/config", {"text": 'cluster.node_timeout = "1s"'})
    agent.kill()
    until(lambda: cluster.nodes()["desk"]["state"] == "lost")
    assert 'action="/nodes/desk/drain"' in reader.get("/nodes/desk").text
    assert "lost, and drained" in cluster.run("node", "drain", "desk", "--reason", "dust").err
    shown = reader.get("/nodes/desk").text
    assert "dust; silent for" in shown
    assert 'action="/nodes/desk/resume"' in shown


@pytest.mark.long
def test_a_volunteer_joins_pauses_stops_goes_on_and_is_removed(on_broker, tmp_path):
    cluster = on_broker()
    token = cluster.call("POST", "/invites", {"public": True})["token"]
    refusal = cluster.refused("agent", "--work-dir", "desk", "--join", token, "--transport", "amqp")
    assert "only MQTT" in refusal
    agent = cluster.volunteer("desk", "--owner", "ada", "--buffer", "1h", token=token)
    assert not cluster.nodes()["desk"]["trusted"]
    log = (tmp_path / "desk.log").read_text()
    assert "desk is an untrusted node" in log
    assert "owned by ada~" in log

    gate = cluster.commons / "go"
    job = cluster.submit("--untrusted", "--quorum", "1", "--", "sh", "-c", f"{GATE}; echo 42", gate)

    def task():
        with contextlib.suppress(psutil.NoSuchProcess):
            family = psutil.Process(agent.pid).children(recursive=True)
            return next((each for each in family if each.name() == "sh"), None)

    running = until(task)
    cluster.run("agent", "--work-dir", "desk", "--pause")
    until(lambda: is_suspended(running))
    until(lambda: "paused" in cluster.nodes()["desk"]["reason"])
    agent.send_signal(signal.SIGINT)
    assert agent.wait() == 0
    assert not is_running(running.pid)

    cluster.run("agent", "--work-dir", "desk", "--resume")
    agent = cluster.start_agent("desk")
    running = until(task)
    agent.kill()
    until(lambda: not is_running(running.pid))
    gate.touch()
    agent = cluster.start_agent("desk")
    assert cluster.wait(job) == "succeeded"
    assert (cluster.run("logs", job).out, cluster.tasks(job)[0]["attempts"]) == ("42\n", 1)
    assert Membership.load(tmp_path / "desk").offer["buffer"] == 3600

    cluster.run("node", "remove", "desk")
    assert agent.wait(60) == 0
    assert Membership.load(tmp_path / "desk") is None
