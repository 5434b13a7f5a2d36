"""A broker whose default queue type is quorum, which drops a message at its 21st redelivery."""

import asyncio
import base64
import json
import secrets
import urllib.request

import pytest

from runrig_shared import routing_keys
from runrig_shared.bus import MAX_DEAD_LETTERS
from runrig_shared.bus.amqp import AmqpBus
from runrig_shared.messaging.codec import Message
from tests.conftest import WITH_BROKER
from tests.support.waiting import eventually

pytestmark = WITH_BROKER


@pytest.fixture
def bus(broker):
    host, login = secrets.token_hex(4), f"runrig:{broker.broker_password}".encode()
    request = urllib.request.Request(
        f"{broker.broker_api_url}/api/vhosts/{host}",
        json.dumps({"default_queue_type": "quorum"}).encode(),
        {"Authorization": b"Basic " + base64.b64encode(login), "Content-Type": "application/json"},
        method="PUT",
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    return AmqpBus(broker.broker_url + host, secrets.token_hex(4))


@pytest.mark.parametrize("made_by_an_earlier_release", [False, True])
async def test_dead_letters_outlast_many_readings(bus, made_by_an_earlier_release):
    if made_by_an_earlier_release:
        async with (await bus.new_connection("earlier")).channel() as channel:
            limit = {"x-max-length": MAX_DEAD_LETTERS}
            await channel.declare_queue(f"{bus.exchange}.dead", durable=True, arguments=limit)
    await bus.check()
    connected, letter = asyncio.Event(), Message(routing_keys.DEAD, b"a letter")
    heard = []
    link = bus.link("sender", heard.append, connected.set)
    link.bind(frozenset({letter.key}))
    link.open()
    await connected.wait()
    link.publish(letter)
    await eventually(lambda: heard)
    await link.close()
    for _ in range(25):
        assert await bus.dead_letters() == [letter]
