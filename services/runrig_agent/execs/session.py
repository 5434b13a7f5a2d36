"""Answers the gateway's call. For a command, which a runner starts, it copies the streams."""

import asyncio
import json
import logging
import signal
import socket
from contextlib import AsyncExitStack, closing, suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from runrig_agent.execs import outputs_so_far, ports
from runrig_agent.execs.streams import Streams
from runrig_agent.runner.messages import RunExec
from runrig_agent.supervisor.allocations import Allocations
from runrig_agent.system.threads import end, race
from runrig_shared.errors import Error, Refused
from runrig_shared.events.gateway import ExecOrdered
from runrig_shared.home import Login
from runrig_shared.net import exec_protocol

_SIGNALS = signal.Signals.__members__

log = logging.getLogger("runrig.agent")


async def serve(order: ExecOrdered, login: Login, allocations: Allocations) -> None:
    try:
        path = f"/execs/{order.ticket}"
        options = await asyncio.to_thread(exec_protocol.connect_options, login, path)
        async with connect(**options) as link:
            try:
                request = json.loads(await link.recv())
                if "port" in request:
                    allocation = await allocations.opened(order.allocation)
                    await ports.serve(link, allocation, request["port"], request["probe"])
                elif "outputs" in request:
                    allocation = await allocations.opened(order.allocation)
                    await link.send(await outputs_so_far.send(allocation, order.task))
                else:
                    await _run(link, request, order, allocations)
            except Refused as refusal:
                await link.send(exec_protocol.error(refusal.code, str(refusal)))
            except (OSError, LookupError) as error:
                await link.send(exec_protocol.error("conflict", f"its node cannot run it: {error}"))
    except (OSError, WebSocketException, Error) as error:
        log.info("a command in allocation %d lost the gateway: %r", order.allocation, error)


async def _run(
    link: ClientConnection, request: dict[str, Any], order: ExecOrdered, allocations: Allocations
) -> None:
    terminal = request["terminal"]
    async with AsyncExitStack() as stack:
        streams = stack.enter_context(closing(Streams(terminal)))
        control, far = map(stack.enter_context, socket.socketpair())
        control.setblocking(False)
        run = RunExec(order.task, request["command"], terminal["type"] if terminal else None)
        await allocations.admit(order.allocation, run, [far.fileno(), *streams.far])
        far.close()
        streams.close_far()
        stdin: asyncio.Queue[bytes] = asyncio.Queue(exec_protocol.STDIN_BLOCKS_AHEAD)
        feeding = asyncio.create_task(_feed(link, stdin, streams))
        stack.push_async_callback(end, feeding)
        await race(_listen(link, stdin, streams, control), _copy_to_the_end(link, streams, control))


async def _listen(
    link: ClientConnection, stdin: asyncio.Queue[bytes], streams: Streams, control: socket.socket
) -> None:
    with suppress(WebSocketException):
        try:
            async for message in link:
                if isinstance(message, bytes):
                    await stdin.put(message[1:])
                else:
                    _obey(json.loads(message), streams, control)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            await link.send(
                exec_protocol.error("invalid", f"a message was not understood: {error!r}")
            )


def _obey(message: dict[str, Any], streams: Streams, control: socket.socket) -> None:
    if "signal" in message:
        number = _SIGNALS[message["signal"]]
        with suppress(OSError):  # The command has just ended.
            control.send(bytes([number]))
    else:
        streams.resize(message["rows"], message["columns"])


async def _feed(link: ClientConnection, stdin: asyncio.Queue[bytes], streams: Streams) -> None:
    with suppress(OSError, WebSocketException):  # If it stops reading, ask for no more.
        while data := await stdin.get():
            await streams.write(data)
            await link.send('{"taken":true}')
        streams.end_input()


async def _copy_to_the_end(
    link: ClientConnection, streams: Streams, control: socket.socket
) -> None:
    async def copy(kind: bytes) -> None:
        with suppress(WebSocketException):
            while data := await streams.read(kind):
                await link.send(kind + data)

    copying = [asyncio.create_task(copy(kind)) for kind in streams.outputs]
    try:
        ending = b""
        with suppress(ConnectionError):
            while more := await asyncio.get_running_loop().sock_recv(control, exec_protocol.BLOCK):
                ending += more
        streams.finish_reading()
        await asyncio.wait(copying)
    finally:
        await end(*copying)
    with suppress(WebSocketException):
        await link.send(
            ending.decode() or exec_protocol.error("conflict", "its task's runner has died")
        )
