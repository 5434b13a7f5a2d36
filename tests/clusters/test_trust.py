"""What a node's login allows, and TLS between machines."""

import asyncio
import contextlib
import json
import secrets
import shutil
import subprocess

import aio_pika
import pytest

from runrig_agent.membership import Membership
from runrig_shared import codec, keys
from runrig_shared.codec import Envelope
from runrig_shared.tokens import JoinToken
from tests.conftest import WITH_BROKER
from tests.support.cluster import GATE, Cluster
from tests.support.events import results
from tests.support.waiting import until


async def attempt(member, action):
    """The broker's refusal, if it refuses."""
    exchange = keys.exchange(member.cluster)
    try:
        async with await aio_pika.connect(member.broker) as connection:
            channel = await connection.channel()
            queue = await channel.declare_queue(
                f"{exchange}.node-{member.node}.{secrets.token_hex(4)}", exclusive=True
            )
            await action(channel, queue, await channel.get_exchange(exchange, ensure=False))
    except aio_pika.exceptions.AMQPError as error:
        return str(error)
    return ""


def publish(key, event):
    message = aio_pika.Message(codec.encode(Envelope(event)).body)
    return lambda channel, queue, exchange: exchange.publish(message, key, mandatory=False)


@WITH_BROKER
def test_one_nodes_login_can_neither_read_nor_report_anothers_work(on_broker, tmp_path):
    cluster = on_broker()
    cluster.join("honest")
    job = cluster.submit("--", "sh", "-c", f"{GATE}; exit 3", "go")
    cluster.wait_running(job)
    cluster.join("prying")
    honest, prying = (Membership.load(tmp_path / name) for name in ("honest", "prying"))

    def refusal(action):
        return asyncio.run(attempt(prying, action))

    def bind(key):
        return lambda channel, queue, exchange: queue.bind(exchange, key)

    assert not refusal(bind(keys.to_node(prying.node)))
    for key in (keys.to_node(honest.node), "to.*", "#", "inbox.orchestrator", "reply.#"):
        assert "ACCESS_REFUSED" in refusal(bind(key))
    dead = f"{keys.exchange(prying.cluster)}.dead"
    assert "ACCESS_REFUSED" in refusal(
        lambda channel, *_: channel.declare_queue(dead, durable=True)
    )

    forged = results(honest.node, 1, {0: "ok"}, end="closed")
    own_key = keys.from_node(prying.node, "orchestrator")
    for key in (forged.key, "inbox.orchestrator", keys.to_node(honest.node)):
        assert "ACCESS_REFUSED" in refusal(publish(key, forged))
    assert not refusal(publish(own_key, results(prying.node, 1, {0: "ok"}, end="closed")))
    assert not refusal(publish(own_key, forged))
    until(lambda: "belongs under" in cluster.run("events", "--dead-letters").out)
    assert "token" in cluster.refused("jobs", env={"RUNRIG_TOKEN": prying.secret})
    (tmp_path / "go").touch()
    assert (cluster.wait(job), cluster.tasks(job)[0]["exit_code"]) == ("failed", 3)

    cluster.run("node", "remove", "prying")
    assert "ACCESS_REFUSED" in refusal(bind(keys.to_node(prying.node)))


@contextlib.contextmanager
def two_machines():
    """Two network namespaces, joined by a cable. Gives the prefix that runs a command in each."""
    holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [stack.enter_context(subprocess.Popen(holder, **pipes)) for _ in range(2)]
        if not shutil.which("ip") or not all(each.stdout.readline() for each in holders):
            pytest.skip("network namespaces need iproute2, and the right to make them")
        a, b = (each.pid for each in holders)
        prefixes = [["nsenter", "--net", "--target", str(pid)] for pid in (a, b)]
        subprocess.run(
            f"ip link add eth0 netns {a} type veth peer name eth0 netns {b}".split(), check=True
        )
        for number, prefix in enumerate(prefixes, 1):
            script = f"ip address add 192.0.2.{number}/24 dev eth0; "
            script += "ip link set eth0 up; ip link set lo up"
            subprocess.run([*prefix, "sh", "-ec", script], check=True)
        yield prefixes


@pytest.mark.root
def test_another_machine_joins_and_submits_over_tls_and_nothing_is_open_without_it(
    tmp_path_factory,
):
    with (
        two_machines() as prefixes,
        Cluster(tmp_path_factory.mktemp("server")) as server,
        Cluster(tmp_path_factory.mktemp("remote")) as remote,
    ):
        server.prefix, remote.prefix = prefixes
        server.run(
            "up",
            "--broker",
            "local",
            "--listen",
            "0.0.0.0",
            "--advertise",
            "192.0.2.1",
            "--no-agent",
        )
        url, ports = (
            server.json("status")["url"],
            json.loads(server.home.settings.read_text())["ports"],
        )
        assert url == f"https://192.0.2.1:{ports['gateway']}"
        listening = subprocess.run(
            [*server.prefix, "ss", "-Hltn"], capture_output=True, text=True
        ).stdout
        addresses = {line.split()[3] for line in listening.splitlines()}
        beyond = {each for each in addresses if not each.startswith(("127.0.0.1:", "[::1]:"))}
        assert beyond == {f"0.0.0.0:{ports[name]}" for name in ("gateway", "amqps", "mqtt")}

        token = JoinToken.parse(server.run("node", "invite").out)
        assert "its authority differs" in remote.refused(
            "agent", "--join", token._replace(fingerprint="0" * 64)
        )
        remote.start("agent", "--join", token, "--name", "far", "--work-dir", "work")
        user = server.run("user", "add", "alice").out.strip()
        done = remote.run(
            "run",
            "--sandbox",
            "--",
            "printenv",
            "RUNRIG_NODE",
            env={"RUNRIG_URL": url, "RUNRIG_TOKEN": user},
        )
        assert done.out == "far\n"
        assert Membership.load(remote.folder / "work").broker.startswith("amqps://")

        public = server.run("node", "invite", "--public").out
        remote.start("agent", "--join", public, "--name", "desk", "--work-dir", "desk")
        until(lambda: ("desk", True) in [(n["name"], n["connected"]) for n in server.json("nodes")])
        assert Membership.load(remote.folder / "desk").broker.startswith("mqtts://")

        assert "in the clear" in remote.refused(
            "login", url.replace("https", "http"), "--token", user
        )
        bare, _, fingerprint = user.partition(".")
        assert "certificate" in remote.run("login", url, "--token", bare, status=3).err
        remote.run("login", url, "--token", bare, "--fingerprint", fingerprint)
        assert remote.run("logs", "last").out == "far\n"
        assert not server.faults()
