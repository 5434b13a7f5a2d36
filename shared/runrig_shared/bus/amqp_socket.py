"""The socket under an aio-pika connection, which screens what the broker sends.

aio-pika drops the connection if it cannot parse a message's properties or key. A sender chooses
those, so one node could cut a service off. Runrig uses no properties, and removes them here.
aio-pika also keeps to itself why the broker has an alarm, or refuses a virtual host.
"""

import asyncio
import logging
import ssl
import struct
from typing import Any

import aiormq

_FRAME_HEAD = struct.Struct(">BHI")  # The frame's kind, its channel and the size of its payload.
_METHOD, _CONTENT_HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_BEFORE_PROPERTIES = 12  # Bytes of a content header: its class, weight and the size of the body.
_BODY_SIZE = slice(4, _BEFORE_PROPERTIES)
_DELIVER = aiormq.spec.Basic.Deliver.index.to_bytes(4)
NO_PROPERTIES = b"\0\0"
_FRAME_END = b"\xce"

log = logging.getLogger("runrig.bus")


class BrokerSocket(aiormq.TransportFactory, asyncio.StreamReader):
    """Opens one connection for aio-pika, and is the stream that aio-pika reads from it."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        asyncio.StreamReader.__init__(self)
        self.alarm = ""  # Why the broker takes no messages for now, in its own words.
        self.close_reason = ""  # Why the broker closed the connection, in its own words.
        self.deliveries = 0  # The messages that have arrived whole.
        self._body_left = 0
        self._tls = tls
        self._connection: asyncio.Transport | None = None
        self._partial_frame = b""

    async def create(
        self, url: Any, **kwargs: Any
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(self)
        options: dict[str, Any] = {}
        if url.scheme == "amqps":
            options = {"ssl": self._tls or ssl.create_default_context(), "ssl_shutdown_timeout": 1}
        self._connection, _ = await loop.create_connection(
            lambda: protocol, url.host, url.port, **options
        )
        return self, asyncio.StreamWriter(self._connection, protocol, self, loop)

    def abort(self) -> None:
        """Drop the connection now. aio-pika would wait for a broker that is not reading."""
        if self._connection:
            self._connection.abort()

    def feed_data(self, data: Any) -> None:
        data, start, frames = self._partial_frame + data, 0, list[bytes]()
        while len(data) - start >= _FRAME_HEAD.size:
            kind, channel, size = _FRAME_HEAD.unpack_from(data, start)
            if kind not in (_METHOD, _CONTENT_HEADER, _BODY, _HEARTBEAT):
                self.close_reason = "it does not speak AMQP 0-9-1"
                self.abort()
                return
            payload = start + _FRAME_HEAD.size
            if (end := payload + size + len(_FRAME_END)) > len(data):
                break
            if kind == _CONTENT_HEADER:
                bare = data[payload : payload + _BEFORE_PROPERTIES] + NO_PROPERTIES
                frames += _FRAME_HEAD.pack(kind, channel, len(bare)), bare, _FRAME_END
                self._expect(int.from_bytes(bare[_BODY_SIZE]))
            elif kind == _METHOD and data.startswith(_DELIVER, payload):
                frames += data[start:payload], _with_valid_key(data[payload : end - 1]), _FRAME_END
            else:
                frames.append(data[start:end])
            if kind == _BODY:
                self._expect(self._body_left - size)
            elif kind == _METHOD and channel == 0:
                self._remember_reason(data[payload : payload + size])
            start = end
        self._partial_frame = data[start:]
        super().feed_data(b"".join(frames))

    def _expect(self, body_left: int) -> None:
        self._body_left = body_left
        self.deliveries += not body_left

    def _remember_reason(self, method: bytes) -> None:
        index, arguments = int.from_bytes(method[:4]), method[4:]
        blocked, close = aiormq.spec.Connection.Blocked(), aiormq.spec.Connection.Close()
        if index == blocked.index:
            blocked.unmarshal(arguments)
            self.alarm = blocked.reason or "no reason given"
            log.warning("the broker has an alarm, and takes no messages: %s", self.alarm)
        elif index == aiormq.spec.Connection.Unblocked.index:
            self.alarm = ""
            log.info("the broker's alarm has cleared")
        elif index == close.index:
            close.unmarshal(arguments)
            self.close_reason = close.reply_text or ""


def _with_valid_key(method: bytes) -> bytes:
    """Put a ? for each byte of a delivery's key that is not UTF-8. Its reader will refuse it."""
    at = len(_DELIVER)
    at += 1 + method[at] + 9  # Skip the consumer's tag, the delivery's tag and a flag.
    at += 1 + method[at] + 1  # Skip the exchange, and the key's length.
    return method[:at] + method[at:].decode(errors="surrogateescape").encode(errors="replace")
