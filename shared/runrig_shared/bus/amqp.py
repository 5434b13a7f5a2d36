"""The bus on RabbitMQ: one topic exchange for a cluster, and an exclusive queue for each reader."""

import asyncio
import contextlib
import logging
import random
import secrets
import ssl
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aiormq import Channel as WireChannel
from aiormq.abc import DeliveredMessage

from runrig_shared import keys
from runrig_shared.bus import MAX_DEAD_LETTERS, parts
from runrig_shared.codec import Message

PREFETCH = 512
ACK_EVERY = 64  # deliveries, or a second, whichever comes first
MAX_QUEUE_BYTES = 256 << 20  # past this the broker drops the oldest, and readers see a gap
MAX_WAITING = 20_000  # messages not yet written, while the broker is slow
CONNECT_TIMEOUT = 10.0
LONGEST_PAUSE = 3.0

log = logging.getLogger("runrig.bus")


@dataclass
class AmqpBus:
    url: str
    cluster: str
    node: str | None = None  # set for a node's login, which may not declare what is shared
    tls: ssl.SSLContext | None = None
    renew: Callable[[], Awaitable[str | None]] | None = None  # gets a URL that works again

    @property
    def exchange(self) -> str:
        return keys.exchange(self.cluster)

    @property
    def address(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]  # never log the password

    def link(
        self, name: str, deliver: Callable[[Message], None], connected: Callable[[], None]
    ) -> "AmqpLink":
        return AmqpLink(self, f"node-{self.node}" if self.node else name, deliver, connected)

    async def connect(self, name: str) -> AbstractConnection:
        url = self.url
        if "heartbeat=" not in url:
            url += ("&" if "?" in url else "?") + "heartbeat=10"
        return await aio_pika.connect(
            url,
            ssl_context=self.tls if url.startswith("amqps:") else None,
            timeout=CONNECT_TIMEOUT,
            client_properties={"connection_name": f"runrig {name}"},
        )

    async def declare(self, channel: AbstractChannel) -> AbstractQueue:
        """Declare what all readers share, which a wiped broker has lost."""
        await channel.declare_exchange(self.exchange, aio_pika.ExchangeType.TOPIC, durable=True)
        dead = await channel.declare_queue(
            f"{self.exchange}.dead", durable=True, arguments={"x-max-length": MAX_DEAD_LETTERS}
        )
        for pattern in keys.DEAD_LETTERS:
            await dead.bind(self.exchange, pattern)
        return dead

    async def check(self) -> None:
        """Raises whatever would keep a service off this broker."""
        async with await self.connect("check") as connection:
            await self.declare(await connection.channel())

    async def dead_letters(self) -> list[Message]:
        """They are never acknowledged, so they are put back. A round trip for each could
        outlast the broker's patience with that, so they come in one stream."""
        letters: list[Message] = []
        coming: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()
        async with await self.connect("dead letters") as connection:
            dead = await self.declare(await connection.channel())
            await dead.consume(coming.put)
            with contextlib.suppress(TimeoutError):  # another reader has the rest
                for _ in range(dead.declaration_result.message_count or 0):
                    letter = await asyncio.wait_for(coming.get(), CONNECT_TIMEOUT / 2)
                    letters.append(Message(letter.routing_key or "", letter.body))
        return letters


class AmqpLink:
    def __init__(
        self,
        bus: AmqpBus,
        name: str,
        deliver: Callable[[Message], None],
        connected: Callable[[], None],
    ) -> None:
        self._bus = bus
        self._name = name
        self._deliver = deliver
        self._connected = connected
        self._patterns: frozenset[str] = frozenset()
        self._waiting: deque[Message] = deque(maxlen=MAX_WAITING)
        self._joiner = parts.Joiner()
        self._work = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._up = self._closing = False
        self._delivered = self._handled = self._acknowledged = 0
        self._acknowledged_at = 0.0

    @property
    def up(self) -> bool:
        return self._up

    def open(self) -> None:
        self._task = asyncio.create_task(self._stay_connected())

    def bind(self, patterns: frozenset[str]) -> None:
        if patterns is not self._patterns:
            self._patterns = patterns
            self._work.set()

    def publish(self, message: Message) -> None:
        if self._up:
            self._waiting.extend(parts.split(message))
            self._work.set()

    def acknowledge(self) -> None:
        owed, now = self._delivered - self._handled, time.monotonic()
        if owed >= ACK_EVERY or (owed and now - self._acknowledged_at > 1):
            self._handled, self._acknowledged_at = self._delivered, now
            self._work.set()

    async def close(self) -> None:
        self._closing = True
        self._work.set()
        if self._task:
            await asyncio.wait([self._task], timeout=2 if self._up else 0)
            self._task.cancel()
            await asyncio.wait([self._task], timeout=2)

    async def _stay_connected(self) -> None:
        pause, problem = 0.1, ""
        while not self._closing:
            try:
                connection = await self._bus.connect(self._name)
                try:
                    await self._serve(connection)
                finally:
                    if self._up:
                        pause, problem, self._up = 0.1, "", False
                    with contextlib.suppress(Exception):
                        await asyncio.wait_for(connection.close(), 1)
            except (Exception, asyncio.CancelledError) as error:
                # aiormq reports a lost connection by cancelling whatever waits on it.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                if problem != (problem := repr(error)):
                    log.warning("no link to the broker at %s: %s", self._bus.address, problem)
                if self._bus.renew and ("ACCESS_REFUSED" in problem or pause == LONGEST_PAUSE):
                    self._bus.url = await self._bus.renew() or self._bus.url
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, LONGEST_PAUSE)

    async def _serve(self, connection: AbstractConnection) -> None:
        exchange = self._bus.exchange
        channel = await connection.channel(publisher_confirms=False)
        channel.close_callbacks.add(lambda *_: self._work.set())
        await channel.set_qos(prefetch_count=PREFETCH)
        if not self._bus.node:
            await self._bus.declare(channel)
        queue = await channel.declare_queue(
            f"{exchange}.{self._name}.{secrets.token_hex(4)}",
            exclusive=True,
            arguments={"x-max-length-bytes": MAX_QUEUE_BYTES},
        )
        # Deliveries and publishing skip aio-pika's message objects, which double their cost.
        wire = await channel.get_underlay_channel()
        assert isinstance(wire, WireChannel)
        self._delivered = self._handled = self._acknowledged = 0
        self._waiting.clear()
        bound = await self._rebind(queue, wire, frozenset())
        await wire.basic_consume(queue.name, self._on_delivery)
        log.info("connected to the broker at %s", self._bus.address)
        self._up = True
        self._connected()
        while True:
            self._work.clear()
            if wire.is_closed:
                raise ConnectionError("the broker closed the channel")
            if bound is not self._patterns:
                bound = await self._rebind(queue, wire, bound)
            elif self._waiting or self._handled > self._acknowledged:
                await self._send(wire)
            elif self._closing:
                return
            else:
                await self._work.wait()

    async def _rebind(
        self, queue: AbstractQueue, wire: WireChannel, bound: frozenset[str]
    ) -> frozenset[str]:
        wanted, exchange = self._patterns, self._bus.exchange
        for pattern in (*(wanted - bound), *(bound - wanted)):
            await (queue.bind if pattern in wanted else queue.unbind)(exchange, pattern)
            # Hundreds of keys take seconds. A scheduler that fell silent for that long would be
            # given up, its shards would move, and the other schedulers would fall silent in turn.
            for beat in [each for each in self._waiting if each.key.startswith(keys.heartbeat(""))]:
                self._waiting.remove(beat)
                await wire.basic_publish(
                    beat.body, exchange=exchange, routing_key=beat.key, wait=False
                )
        return wanted

    async def _send(self, wire: WireChannel) -> None:
        if self._waiting:
            key, body = self._waiting.popleft()
            await wire.basic_publish(body, exchange=self._bus.exchange, routing_key=key, wait=False)
        else:
            self._acknowledged = self._handled
            await wire.basic_ack(self._acknowledged, multiple=True, wait=False)

    async def _on_delivery(self, message: DeliveredMessage) -> None:
        self._delivered = message.delivery_tag or self._delivered
        if whole := self._joiner.take(Message(message.routing_key or "", message.body)):
            self._deliver(whole)
