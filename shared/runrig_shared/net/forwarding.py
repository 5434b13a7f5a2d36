"""Carries one TCP connection over a WebSocket, at either end of `runrig forward`.

A binary message is data, and an empty one ends its direction. Whoever gets that after having sent
it says `done`, so that neither end hangs up while data is still on its way.
"""

import asyncio
import socket
import struct
from contextlib import suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

BLOCK = 256 << 10

_DONE = '{"done":true}'


async def carry(link: ClientConnection, local: socket.socket) -> None:
    """Copy both ways. If either is cut short, closing `local` will reset it, to show that."""
    loop, sent_all, received_all = asyncio.get_running_loop(), False, False

    async def send() -> None:
        nonlocal sent_all
        with suppress(WebSocketException):
            try:
                while data := await loop.sock_recv(local, BLOCK):
                    await link.send(data)
                    await asyncio.sleep(0)  # A fast stream must not starve the event loop.
            except OSError:
                await link.close()
            else:
                sent_all = True
                await link.send(b"")

    local.setblocking(False)
    sending = asyncio.create_task(send())
    try:
        with suppress(OSError, WebSocketException):
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while isinstance(message := await link.recv(), bytes):
                if message:
                    await loop.sock_sendall(local, message)
                    continue
                received_all = True
                local.shutdown(socket.SHUT_WR)
                if sent_all:
                    await link.send(_DONE)
    finally:
        if not received_all:
            reset_on_close(local)
        sending.cancel()
        await asyncio.wait([sending])


def reset_on_close(local: socket.socket) -> None:
    with suppress(OSError):
        local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
