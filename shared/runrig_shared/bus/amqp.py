"""The bus on RabbitMQ: one topic exchange for a cluster, and an exclusive queue for each reader."""

import asyncio
import contextlib
import secrets
import ssl
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import aio_pika
import aiormq
from aio_pika.abc import AbstractChannel, AbstractIncomingMessage, AbstractQueue

from runrig_shared import routing_keys
from runrig_shared.bus import MAX_DEAD_LETTERS, Deliver, Notify, port_owner
from runrig_shared.bus.amqp_connection import CONNECT_TIMEOUT, Connection
from runrig_shared.bus.amqp_socket import NO_PROPERTIES, BrokerSocket
from runrig_shared.bus.broker_link import BrokerBus, BrokerLink, RenewLogin
from runrig_shared.messaging.codec import Message

PREFETCH = 512
ACK_EVERY = 64  # Deliveries are acknowledged this many at a time, or after a second.
MAX_QUEUE_BYTES = 256 << 20  # Past this the broker drops the oldest, and readers see a gap.
MAX_KEY_BYTES = 255
# Only after this much does publishing wait for the socket. aio-pika's own queue takes ten messages.
UNDRAINED_MESSAGES, UNDRAINED_BYTES = 8, 64 << 10
# A broker's default may be a quorum queue, which drops a letter once it has been read 21 times.
_DEAD_QUEUE: dict[str, Any] = {"x-queue-type": "classic", "x-max-length": MAX_DEAD_LETTERS}


class _NoProperties(aiormq.spec.Basic.Properties):
    def marshal(self) -> bytes:
        return NO_PROPERTIES


_PROPERTIES = _NoProperties(message_id="none")  # Otherwise aio-pika makes up an id each time.


@dataclass
class AmqpBus(BrokerBus):
    url: str
    cluster: str
    node: str | None = None  # Set for a node's login, which may not declare what is shared.
    tls: ssl.SSLContext | None = None
    renew: RenewLogin | None = None
    private: bool = False  # The broker runs under this process's own account.

    @property
    def exchange(self) -> str:
        return routing_keys.exchange(self.cluster)

    def link(self, name: str, deliver: Deliver, connected: Notify) -> "AmqpLink":
        return AmqpLink(self, f"node-{self.node}" if self.node else name, deliver, connected)

    async def new_connection(self, name: str) -> Connection:
        if self.private or self.renew:
            self.url = await port_owner.safe_url(self.url, self.renew)
        return Connection(self.url, name, self.tls)

    async def declare_shared(self, channel: AbstractChannel) -> AbstractQueue:
        """Declare the exchange and the dead-letter queue, which a wiped broker has lost."""
        await channel.declare_exchange(self.exchange, aio_pika.ExchangeType.TOPIC, durable=True)
        await _delete_if_not_classic(channel, name := f"{self.exchange}.dead")
        dead = await channel.declare_queue(name, durable=True, arguments=_DEAD_QUEUE)
        for pattern in routing_keys.DEAD_LETTERS:
            await dead.bind(self.exchange, pattern)
        return dead

    async def check(self) -> None:
        """Raise whatever would keep a service off this broker."""
        async with (await self.new_connection("check")).channel() as channel:
            await self.declare_shared(channel)

    async def dead_letters(self) -> list[Message]:
        # They are never acknowledged, so the broker puts them back. Fetching them one by one
        # could outlast its timeout for acknowledgements, so they come in one stream.
        letters: list[Message] = []
        incoming: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
        async with (await self.new_connection("dead letters")).channel() as channel:
            queue = await self.declare_shared(channel)
            await queue.consume(incoming.put)
            with contextlib.suppress(TimeoutError):  # Another reader has the rest.
                for _ in range(queue.declaration_result.message_count or 0):
                    letter = await asyncio.wait_for(incoming.get(), CONNECT_TIMEOUT / 2)
                    letters.append(Message(letter.routing_key or "", letter.body))
        return letters


class AmqpLink(BrokerLink[AmqpBus]):
    """Messages go by aio-pika's underlay channel, which saves a quarter of their cost here."""

    def __init__(self, bus: AmqpBus, name: str, deliver: Deliver, connected: Notify) -> None:
        super().__init__(bus, deliver, connected)
        self._name = name
        self._connection: Connection | None = None
        self._bound: frozenset[str] = frozenset()
        self._burst: list[Message] = []
        self._delivered = self._ack_up_to = 0  # These are delivery tags, which count from 1.
        self._acknowledged_at = 0.0
        self._undrained_messages = self._undrained_bytes = 0

    @property
    def alarm(self) -> str:
        return self._connection.socket.alarm if self._connection and self.up else ""

    def acknowledge(self) -> None:
        owed, now = self._delivered - self._ack_up_to, time.monotonic()
        if owed >= ACK_EVERY or (owed and now - self._acknowledged_at > 1):
            self._ack_up_to, self._acknowledged_at = self._delivered, now
            self._has_work.set()

    async def _connect_and_serve(self) -> None:
        self._bound, self._burst = frozenset(), []
        self._delivered = self._ack_up_to = acknowledged = 0
        connection = self._connection = await self._bus.new_connection(self._name)
        async with connection.channel(on_failure=self._has_work.set) as channel:
            await channel.set_qos(prefetch_count=PREFETCH)
            if not self._bus.node:
                await self._bus.declare_shared(channel)
            underlay = cast(aiormq.Channel, await channel.get_underlay_channel())
            queue = await channel.declare_queue(
                f"{self._bus.exchange}.{self._name}.{secrets.token_hex(4)}",
                exclusive=True,
                arguments={"x-max-length-bytes": MAX_QUEUE_BYTES},
            )
            await self._rebind(underlay, queue)
            await underlay.basic_consume(queue.name, partial(self._on_message, connection.socket))
            self._mark_up()
            while self._waiting or not self._closing:
                if connection.failure:
                    raise connection.failure
                if self._bound is not self._patterns:
                    await self._rebind(underlay, queue)
                elif self._waiting:
                    await self._publish(underlay, self._waiting.popleft())
                elif acknowledged < self._ack_up_to:  # Last, so that a slow sender is sent no more.
                    acknowledged = self._ack_up_to
                    await underlay.basic_ack(acknowledged, multiple=True)
                else:
                    await self._wait_for_work()

    async def _rebind(self, underlay: aiormq.Channel, queue: AbstractQueue) -> None:
        wanted = self._patterns
        for pattern in (*(wanted - self._bound), *(self._bound - wanted)):
            await (queue.bind if pattern in wanted else queue.unbind)(self._bus.exchange, pattern)
            # Hundreds of keys take seconds. A scheduler that fell silent for that long would be
            # given up, its shards would move, and the other schedulers would fall silent in turn.
            while self.up and (heartbeat := next(filter(_is_heartbeat, self._waiting), None)):
                self._waiting.remove(heartbeat)
                await self._publish(underlay, heartbeat)
        self._bound = wanted

    async def _publish(self, underlay: aiormq.Channel, message: Message) -> None:
        self._undrained_messages += 1
        self._undrained_bytes += len(message.body)
        wait = (
            self._undrained_messages >= UNDRAINED_MESSAGES
            or self._undrained_bytes >= UNDRAINED_BYTES
        )
        if wait:
            self._undrained_messages = self._undrained_bytes = 0
        # Only `runrig inject` can give a key that AMQP cannot carry. Its reader will refuse it.
        key = message.key.encode(errors="replace")[:MAX_KEY_BYTES].decode(errors="ignore")
        await underlay.basic_publish(
            message.body,
            exchange=self._bus.exchange,
            routing_key=key,
            properties=_PROPERTIES,
            wait=wait,
        )

    async def _on_message(self, socket: BrokerSocket, got: aiormq.abc.DeliveredMessage) -> None:
        """Deliver messages that arrived together at once, so that they share a commit.

        aio-pika runs this in a task for each message, in order. The last of a burst delivers it.
        """
        self._burst.append(Message(got.routing_key or "", got.body))
        if (tag := got.delivery_tag or 0) >= socket.deliveries:
            burst, self._burst, self._delivered = self._burst, [], tag
            for each in burst:
                self._receive(each)


async def _delete_if_not_classic(channel: AbstractChannel, name: str) -> None:
    """An earlier release left the type to the broker. A refusal closes the channel that asked."""
    trial = await (await channel.get_underlay_channel()).connection.channel()
    try:
        await trial.queue_declare(name, durable=True, arguments=_DEAD_QUEUE)
    except aiormq.ChannelPreconditionFailed as refusal:
        if "x-queue-type" in str(refusal):
            await channel.queue_delete(name)
    else:
        await trial.close()


def _is_heartbeat(message: Message) -> bool:
    return message.key.startswith(routing_keys.heartbeat(""))
