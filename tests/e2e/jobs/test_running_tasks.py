"""A running task's ports and outputs. With RabbitMQ, the task is on another agent."""

import http.client
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import runrig
from runrig.api import forwarding
from runrig_shared.home import read_login
from runrig_shared.net import tcp_table
from tests.e2e.interfaces.test_client import client  # noqa: F401
from tests.e2e.jobs.test_exec import dialled
from tests.support.cluster import GATE, free_port
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import TIMEOUT, until

NOBODY = 65534

# It answers only once its input has ended, or hangs up part-way if that is `cut`.
ECHO = """
import socket, socketserver, struct, sys

class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(data := self.rfile.read())
        if data == b"cut":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.request.close()

socketserver.ThreadingTCPServer.request_queue_size = 100
socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""


def serving(client, *command):  # noqa: F811
    port = free_port()
    job = client.submit([sys.executable, *command, port])
    until(lambda: any(tcp_table.listeners(port)))
    return job, port


def echoed(port, data, uid=None):
    with socket.socket() as link:
        if uid:
            os.fchown(link.fileno(), uid, -1)
        link.settimeout(TIMEOUT)
        link.connect(("127.0.0.1", port))
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        with link.makefile("rb") as answer:
            return answer.read()


def test_a_tasks_http_server_is_reached_by_its_owner_and_nobody_else(cluster, client, new_user):  # noqa: F811
    (cluster.cwd / "page").write_text("from the task")
    job, port = serving(client, "-m", "http.server", "--bind", "127.0.0.1")
    forward = cluster.start("forward", job.id, port)
    local = int(forward.stdout.readline().decode().removeprefix("http://127.0.0.1:"))
    assert [each.local for each in tcp_table.listeners(local)] == [("127.0.0.1", local)]
    link = http.client.HTTPConnection("127.0.0.1", local, timeout=TIMEOUT)
    link.request("GET", "/page")
    with link.getresponse() as answer:
        assert (local != port, answer.read()) == (True, b"from the task")

    for _, env in (new_user(), new_user(admin=True)):
        with dialled(cluster, f"/jobs/{job.id}/forward", env["RUNRIG_TOKEN"]) as other:
            other.send(json.dumps({"port": port}))
            assert [json.loads(each)["error"]["code"] for each in other] == ["forbidden"]
    assert "nobody else may reach it" in cluster.refused("forward", job.id, port, env=env)
    job.cancel()
    assert forward.wait(TIMEOUT) == 0


@ON_EMBEDDED
@pytest.mark.long
def test_many_connections_are_carried_whole_and_one_that_is_cut_is_reset(client, monkeypatch):  # noqa: F811
    monkeypatch.setattr(forwarding, "AT_ONCE", 8)
    job, port = serving(client, "-c", ECHO)
    sent = [os.urandom(size) for size in (20 << 20, 0, *range(1, 200_000, 10_000))]
    with job.forward(port) as opened, ThreadPoolExecutor(len(sent)) as pool:
        assert list(pool.map(echoed, [opened.port] * len(sent), sent)) == sent
        with pytest.raises(ConnectionResetError):
            echoed(opened.port, b"cut")
    assert not any(tcp_table.listeners(opened.port))


@ON_EMBEDDED
@pytest.mark.root
def test_another_account_on_this_machine_is_not_let_through(client, caplog):  # noqa: F811
    job, port = serving(client, "-c", ECHO)
    with job.forward(port) as opened:
        with pytest.raises(OSError, match=r"reset|not connected|Broken pipe"):
            echoed(opened.port, b"stranger", uid=NOBODY)
        assert echoed(opened.port, b"owner") == b"owner"
    assert "it came from another account" in caplog.text


@pytest.mark.long
def test_a_system_with_no_table_of_sockets_knows_its_own_connections(monkeypatch):
    monkeypatch.setattr(tcp_table, "other_end", lambda link: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        own = socket.create_connection(listener.getsockname())
        with own, listener.accept()[0] as accepted:
            assert forwarding.is_this_accounts(accepted)
            own.close()
            assert not forwarding.is_this_accounts(accepted)


@ON_EMBEDDED
def test_only_the_tasks_own_ports_are_reached(cluster, client, new_user, caplog):  # noqa: F811
    job, port = serving(client, "-c", ECHO)
    with socket.create_server(("127.0.0.1", 0)) as others:
        taken = others.getsockname()[1]
        with pytest.raises(runrig.Refused, match=f"not the task's own. The task listens on {port}"):
            job.forward(taken)
        with pytest.raises(runrig.BadInput, match="give another --local-port"):
            job.forward(port, local_port=taken)
    with job.forward(taken, timeout=0) as opened:
        assert opened.port != taken
    assert f"nothing in the task listens on port {taken}" in caplog.text

    url, token = read_login(cluster.home.owner_login).url, new_user()[1]["RUNRIG_TOKEN"]
    with runrig.Client(url, token) as neighbour:
        beside = neighbour.submit(["sleep", 600], sandbox=True, hold=True)
        with pytest.raises(TimeoutError, match="it is held"):
            beside.forward(port, timeout=0)
        cluster.run(
            "forward", beside.id, port, "--timeout", "0s", env={"RUNRIG_TOKEN": token}, status=124
        )
        with pytest.raises(runrig.Refused, match="not the task's own"):
            beside.release().forward(port)


def test_outputs_so_far_are_marked_and_give_way_to_the_final_ones(cluster, client, new_user):  # noqa: F811
    script = f"""mkdir out; cd out; echo 1 | tee closed edited; exec 3> log 4> model
        echo 1 >&3; printf 'a\\0' >&4; touch "$0.ready"; {GATE}
        echo 2 | tee -a closed edited >&3; printf b >&4"""
    gate, to = cluster.cwd / "gate", cluster.cwd / "to"
    job = client.submit(["sh", "-c", script, gate], array="7", output="out")
    until(gate.with_suffix(".ready").exists)

    def here():
        return {
            str(p.relative_to(to)): p.read_text()
            for p in to.rglob("*")
            if p.name[0] != "." and p.is_file()
        }

    done = cluster.run("fetch", job.id, "--running", "--to", to)
    assert "still writing out/log, out/model.runrig-partial" in done.err
    assert "only the outputs so far" in done.err
    early = {f"7/out/{name}": "1\n" for name in ("closed", "edited", "log")}
    assert here() == (early := early | {"7/out/model.runrig-partial": "a\0"})

    (to / "7/out/edited").write_text("mine")
    assert job.fetch(to, running=True).running == [7]
    assert here() == early | {"7/out/edited": "mine", f"7/out/edited.job-{job.id}": "1\n"}
    token = new_user()[1]["RUNRIG_TOKEN"]
    with pytest.raises(runrig.Refused, match="belongs to"):
        cluster.call("POST", f"/jobs/{job.id}/running-outputs", {}, token)

    gate.touch()
    assert job.wait(check=True).fetch(to, running=True).running is None
    final = {f"7/out/{name}": "1\n2\n" for name in ("closed", "edited", "log")}
    assert here() == final | {"7/out/model": "a\0b", "7/out/edited.~1~": "mine"}
    assert os.listdir(to) == ["7"]


@pytest.mark.long
def test_an_early_copy_is_replaced_when_the_task_puts_its_input_back(cluster, tmp_path):
    (project := tmp_path / "project").mkdir()
    cluster.cwd = project
    (project / "config").write_text("as sent")
    script = f'cp config old; printf changed > config; touch "$1"; {GATE}; mv old config'
    gate, began = tmp_path / "go", tmp_path / "began"
    job = cluster.run("submit", "--ship", "sh", "-c", script, gate, began).out.strip()
    until(began.exists)
    cluster.run("fetch", job, "--running")
    assert (project / "config").read_text() == "changed"
    gate.touch()
    cluster.run("wait", job)
    cluster.run("fetch", job)
    assert (project / "config").read_text() == "as sent"
