"""What a node's login allows."""

import asyncio
import secrets

import aio_pika
import pytest

from runrig_agent.membership import Membership
from runrig_shared import routing_keys
from runrig_shared.messaging import codec
from runrig_shared.messaging.codec import Envelope
from tests.conftest import WITH_BROKER
from tests.support.cluster import GATE
from tests.support.events import results
from tests.support.waiting import until


async def attempt(member, action):
    """The broker's refusal, if it refuses."""
    exchange = routing_keys.exchange(member.cluster)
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
@pytest.mark.long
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

    assert not refusal(bind(routing_keys.to_node(prying.node)))
    for key in (routing_keys.to_node(honest.node), "to.*", "#", "inbox.orchestrator", "reply.#"):
        assert "ACCESS_REFUSED" in refusal(bind(key))
    dead = f"{routing_keys.exchange(prying.cluster)}.dead"
    assert "ACCESS_REFUSED" in refusal(
        lambda channel, *_: channel.declare_queue(dead, durable=True)
    )

    forged = results(honest.node, 1, {0: "ok"}, end="closed")
    own_key = routing_keys.from_node(prying.node, "orchestrator")
    for key in (forged.key, "inbox.orchestrator", routing_keys.to_node(honest.node)):
        assert "ACCESS_REFUSED" in refusal(publish(key, forged))
    assert not refusal(publish(own_key, results(prying.node, 1, {0: "ok"}, end="closed")))
    assert not refusal(publish(own_key, forged))
    until(lambda: "belongs under" in cluster.run("events", "--dead-letters").out)
    assert "token" in cluster.refused("jobs", env={"RUNRIG_TOKEN": prying.secret})
    (tmp_path / "go").touch()
    assert (cluster.wait(job), cluster.tasks(job)[0]["exit_code"]) == ("failed", 3)

    cluster.run("node", "remove", "prying")
    assert "ACCESS_REFUSED" in refusal(bind(routing_keys.to_node(prying.node)))
