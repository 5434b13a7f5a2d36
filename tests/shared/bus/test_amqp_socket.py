"""What aio-pika is given of the broker's bytes."""

import asyncio
import itertools

from aiormq import spec
from aiormq.abc import ChannelFrame, ContentBody, ContentHeader, Heartbeat
from hypothesis import given
from hypothesis import strategies as st

from runrig_shared.bus.amqp_socket import BrokerSocket

PROPERTIES = spec.Basic.Properties(headers={"a": 1}, message_id="m")


def frames(*each, channel=1):
    return ChannelFrame.marshall(channel, each).payload


def delivery(body, properties):
    method = spec.Basic.Deliver("tag", 1, False, "exchange", "key")
    return frames(method, ContentHeader(0, len(body), properties), ContentBody(body), Heartbeat())


@given(st.lists(st.binary(min_size=1, max_size=300), max_size=5), st.data())
def test_only_properties_are_removed_however_the_bytes_are_cut(bodies, data):
    stream = b"".join(delivery(body, PROPERTIES) for body in bodies)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=20)))

    async def read():
        socket = BrokerSocket(None)
        for start, end in itertools.pairwise([0, *cuts, len(stream)]):
            socket.feed_data(stream[start:end])
        socket.feed_eof()
        return await socket.read()

    assert asyncio.run(read()) == b"".join(delivery(body, None) for body in bodies)


async def test_a_message_counts_as_delivered_once_all_its_body_has_come():
    socket, method = BrokerSocket(None), spec.Basic.Deliver("tag", 1, False, "exchange", "key")
    socket.feed_data(frames(method, ContentHeader(0, 0)))
    assert socket.deliveries == 1
    socket.feed_data(frames(method, ContentHeader(0, 4), ContentBody(b"ab"), Heartbeat()))
    assert socket.deliveries == 1
    socket.feed_data(frames(ContentBody(b"cd")))
    assert socket.deliveries == 2


async def test_a_key_that_is_not_utf8_is_made_readable():
    socket, sound = BrokerSocket(None), delivery(b"body", None)
    socket.feed_data(sound.replace(b"key", b"\xff\xc3\xa9"))
    socket.feed_eof()
    assert await socket.read() == sound.replace(b"key", "?é".encode())


async def test_an_alarm_has_the_brokers_reason_until_it_clears():
    socket = BrokerSocket(None)
    socket.feed_data(frames(spec.Connection.Blocked("low on disk"), channel=0))
    assert socket.alarm == "low on disk"
    socket.feed_data(frames(spec.Connection.Unblocked(), channel=0))
    assert not socket.alarm
