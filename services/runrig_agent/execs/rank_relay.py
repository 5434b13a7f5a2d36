"""Passes on what a rank's `rsh` asks for, as an exec in the room of another rank."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from runrig_agent.runner.mpi import rsh
from runrig_agent.system.threads import race
from runrig_shared.errors import Error
from runrig_shared.home import Login
from runrig_shared.net import exec_protocol
from runrig_shared.net.exec_protocol import BLOCK, MAX_MESSAGE, STDIN, connect_options

REQUEST_TIMEOUT = 10.0

log = logging.getLogger("runrig.agent")


async def serve(
    name: str, login: Callable[[], Login | None], job_with_key: Callable[[str], int | None]
) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            line = await asyncio.wait_for(reader.readline(), REQUEST_TIMEOUT)
            request: rsh.Request = json.loads(line)
            if (job := job_with_key(request["key"])) is None or not (found := login()):
                return
            await race(_relay(found, job, request, writer), reader.read(1))

    try:
        server = await asyncio.start_unix_server(answer, f"\0{name}", limit=MAX_MESSAGE)
    except OSError as error:
        log.error("ranks here cannot start processes on other nodes: %s", error)
        return
    with closing(server):
        await asyncio.Event().wait()


async def _relay(
    login: Login, job: int, request: "rsh.Request", writer: asyncio.StreamWriter
) -> None:
    async def tell(kind: int, data: bytes) -> None:
        writer.write(rsh.HEAD.pack(kind, len(data)) + data)
        with suppress(OSError):
            await writer.drain()

    data = os.fsencode(request.get("input", ""))  # The last release's ranks send none.
    asked = {name: value for name, value in request.items() if name not in ("key", "input")}
    deadline = time.monotonic() + rsh.TIMEOUT
    while True:
        started, ending = False, exec_protocol.error("unavailable", "the gateway cannot be reached")
        with suppress(OSError, WebSocketException, Error):
            options = await asyncio.to_thread(connect_options, login, f"/jobs/{job}/exec")
            async with connect(**options) as link:
                await link.send(json.dumps(asked))
                async for message in link:
                    if isinstance(message, bytes):
                        await tell(message[0], message[1:])
                    elif json.loads(message).get("connected"):
                        started, ending = True, ""
                        await tell(rsh.CONNECTED, b"")
                        for at in range(0, len(data), BLOCK):
                            await link.send(STDIN + data[at : at + BLOCK])
                        await link.send(STDIN)
                    else:
                        ending = message
        if not ending:
            return None
        may_pass = json.loads(ending).get("error", {}).get("code") == "unavailable"
        if started or not may_pass or time.monotonic() > deadline:
            return await tell(rsh.END, ending.encode())
        await asyncio.sleep(1)
