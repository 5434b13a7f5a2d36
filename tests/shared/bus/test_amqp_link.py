"""What the link to RabbitMQ does when things go wrong."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import aio_pika
import pytest

from runrig_shared.bus import broker_link
from runrig_shared.bus.amqp import AmqpBus
from runrig_shared.messaging.codec import Message
from tests.conftest import WITH_BROKER
from tests.support.net.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = WITH_BROKER


class Reader:
    def __init__(self, url, cluster=None):
        self.bus = AmqpBus(url, cluster or secrets.token_hex(4))
        self.heard, self.connections = [], 0
        self.link = self.bus.link("reader", self._hear, self._connected)

    async def __aenter__(self):
        self.link.bind(frozenset({"key"}))
        self.link.open()
        await eventually(lambda: self.connections)
        return self

    async def __aexit__(self, *_):
        await self.link.close()

    def _hear(self, message):
        self.heard.append(message)
        self.link.acknowledge()

    def _connected(self):
        self.connections += 1

    async def hears_itself(self):
        self.link.publish(message := Message("key", secrets.token_bytes(8)))
        await eventually(lambda: message in self.heard)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda url: url._replace(netloc=url.netloc.replace("@", "x@")), "ACCESS_REFUSED"),
        (lambda url: url._replace(path="/elsewhere"), "elsewhere"),
    ],
)
async def test_a_refusal_is_given_in_the_brokers_words(broker, change, words):
    with pytest.raises(ConnectionError, match=words):
        await AmqpBus(change(urlsplit(broker.broker_url)).geturl(), "c").check()


async def test_a_port_with_something_else_on_it_is_named_as_such():
    def answer(_, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writers.append(writer)

    writers = []
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        with pytest.raises(ConnectionError, match="does not speak AMQP"):
            await AmqpBus(f"amqp://127.0.0.1:{server.sockets[0].getsockname()[1]}", "c").check()
        writers[0].close()


async def test_each_failure_is_logged_once_and_in_plain_words(broker, caplog):
    with Proxy(broker.broker_url) as proxy:
        async with Reader(proxy.before(broker.broker_url)) as reader:
            proxy.cut()
            await eventually(lambda: caplog.records)
            assert caplog.messages[0].endswith(f"{proxy.address}: the connection was lost")
            proxy.restore()
            await eventually(lambda: reader.connections == 2)
    assert {record.name for record in caplog.records} == {"runrig.bus"}


async def test_heartbeats_keep_an_idle_link_and_give_up_a_silent_one(broker):
    url = f"{broker.broker_url}?heartbeat=1"
    with Proxy(url) as proxy:
        async with Reader(url) as idle, Reader(proxy.before(url)) as silenced:
            proxy.silence()
            # This takes longer than either end waits for a heartbeat.
            await eventually(lambda: silenced.connections == 2)
            await silenced.hears_itself()
            await idle.hears_itself()
            assert idle.connections == 1


async def test_a_channel_that_the_broker_closes_is_opened_again(broker):
    async with Reader(broker.broker_url) as reader:
        async with await aio_pika.connect(broker.broker_url) as connection:
            await (await connection.channel()).exchange_delete(reader.bus.exchange)
        reader.link.publish(Message("key", b"to an exchange that is gone"))
        await eventually(lambda: reader.connections == 2)
        await reader.hears_itself()


async def test_a_queue_that_is_deleted_is_made_again(broker, caplog, monkeypatch):
    queues, declare = [], aio_pika.Queue.declare

    def remember(queue, **options):  # Only its own connection may delete an exclusive queue.
        queues.append(queue)
        return declare(queue, **options)

    monkeypatch.setattr(aio_pika.Queue, "declare", remember)
    async with Reader(broker.broker_url) as reader:
        await queues[-1].delete(if_unused=False, if_empty=False)
        await eventually(lambda: reader.connections == 2)
        await reader.hears_itself()
    assert "its queue was deleted" in caplog.text


async def test_closing_does_not_wait_for_a_broker_that_is_silent(broker):
    with Proxy(broker.broker_url) as proxy:
        async with Reader(proxy.before(broker.broker_url)) as reader:
            proxy.silence()
    assert not reader.link.up
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_node_whose_login_is_refused_asks_for_another_at_once(broker, caplog):
    reader, asked = Reader(broker.broker_url.replace("@", "x@")), []

    async def renew():
        asked.append(caplog.text.count("ACCESS_REFUSED"))
        return broker.broker_url

    reader.bus.renew = renew
    async with asyncio.timeout(broker_link.LONGEST_PAUSE / 2), reader:
        assert asked == [1]
    assert broker.broker_password not in caplog.text


async def test_messages_that_arrive_together_are_delivered_together(broker):
    """Otherwise a busy service would commit after every few messages."""
    async with Reader(broker.broker_url) as reader:
        sender = Reader(broker.broker_url, reader.bus.cluster)

        async def send():
            async with sender:
                for _ in range(100):
                    sender.link.publish(Message("key", b""))
                await sender.hears_itself()

        with ThreadPoolExecutor() as thread:  # The reader's loop is held up meanwhile.
            thread.submit(asyncio.run, send()).result()
        counts = set()
        while len(reader.heard) < 101:
            await asyncio.sleep(0)
            counts.add(len(reader.heard))
        assert len(counts) < 10


async def test_a_key_that_amqp_cannot_carry_does_not_cut_the_link(broker):
    async with Reader(broker.broker_url) as reader:
        reader.link.publish(Message("\udcff" + "é" * 200, b""))
        await reader.hears_itself()
        assert reader.connections == 1


@pytest.mark.parametrize(
    ("query", "words"),
    [("no_verify_ssl=1", "option no_verify_ssl"), ("heartbeat=soon", "from 1 to 3600")],
)
async def test_no_option_of_a_url_is_passed_over(broker, query, words):
    with pytest.raises(ValueError, match=words):
        await AmqpBus(f"{broker.broker_url}?{query}", "c").check()


async def test_it_exchanges_messages_with_another_client(broker):
    body = secrets.token_bytes(300_000)
    async with Reader(broker.broker_url) as reader, await aio_pika.connect(reader.bus.url) as other:
        channel = await other.channel()
        exchange = await channel.get_exchange(reader.bus.exchange)
        queue, heard = await channel.declare_queue(exclusive=True), asyncio.Queue()
        await queue.bind(exchange, "back")
        await queue.consume(heard.put)
        await exchange.publish(aio_pika.Message(body, headers={"a": [1, {"b": 2.5}]}), "key")
        await eventually(lambda: reader.heard == [Message("key", body)])
        reader.link.publish(Message("back", body))
        assert (await heard.get()).body == body
