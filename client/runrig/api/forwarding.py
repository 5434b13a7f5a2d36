"""Listens on this machine's loopback, and carries each connection to a port of a running task."""

import asyncio
import contextlib
import json
import math
import os
import socket
import threading
import time
from collections.abc import AsyncIterator
from typing import Self

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from runrig.api.connection import Api
from runrig.api.remote_exec import parse_reply
from runrig_shared.errors import BadInput, Error, Refused
from runrig_shared.job.states import ENDED
from runrig_shared.net import exec_protocol, forwarding, tcp_table
from runrig_shared.net.http import TooFast, Unreachable

HOST = "127.0.0.1"
AT_ONCE = 200  # More wait their turn, and leave some of the gateway's limit for `exec`.
DIALLED_AT_ONCE = 8  # In a larger burst, the node could answer none in time.
TO_LISTEN = 5.0  # A task that has just started gets this long before its port is said to be shut.
LOOK_AGAIN = 0.2
TELL_AGAIN = 30.0


class Forward:
    """A `port` on this machine that leads to one of a task's, until it is closed."""

    def __init__(
        self,
        api: Api,
        job: int,
        port: int,
        *,
        local_port: int | None,
        task: int | None,
        rank: int,
        timeout: float | None,
    ) -> None:
        """Wait for the task to start, and then serve from a thread."""
        api.summary(job)  # This also finds the cluster's certificate authority.
        self._login = api.login._replace(authority=api.connection.authority)
        self._job, self._tell, self.task = job, api.tell, task
        self._request = {"port": port, "rank": rank}
        self._told: dict[str, float] = {}
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._dialling = asyncio.Semaphore(DIALLED_AT_ONCE)
        self._thread = threading.Thread(target=self._run, name="runrig-forward", daemon=True)
        self._thread.start()
        try:
            is_open = self._wait(api, time.monotonic() + (math.inf if timeout is None else timeout))
            # The task may be on this machine, and must then find its port free.
            self._listener = _listen(local_port, port if is_open else 0)
        except BaseException:
            self.close()
            raise
        self.port: int = self._listener.getsockname()[1]
        asyncio.run_coroutine_threadsafe(self._accept(), self._loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def close(self) -> None:
        """Stop listening, and drop the connections."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _wait(self, api: Api, deadline: float) -> bool:
        """Say whether the task listens on the port yet."""
        waiting = f"Waiting for job {self._job} to start. `runrig why {self._job}` says why."
        give_up = math.inf
        while True:
            is_waiting = _is_waiting(api, self._job, self.task)
            try:
                asyncio.run_coroutine_threadsafe(self._probe(), self._loop).result()
            except Refused as refusal:
                if refusal.code == "not-found":
                    give_up = min(give_up, deadline, time.monotonic() + TO_LISTEN)
                    if time.monotonic() >= give_up:
                        self._tell(f"So far, {refusal}.")
                        return False
                elif refusal.code != "conflict" or not is_waiting:
                    raise
                elif time.monotonic() >= deadline:
                    raise TimeoutError(f"the time is up, and {refusal}") from None
                else:
                    self._tell_once(waiting, math.inf)
            else:
                return True
            time.sleep(LOOK_AGAIN)

    async def _probe(self) -> None:
        async with self._dial(probe=True):
            pass

    async def _accept(self) -> None:
        turns, serving = asyncio.Semaphore(AT_ONCE), set[asyncio.Task[None]]()
        with self._listener:
            while await turns.acquire():
                try:
                    local, _ = await self._loop.sock_accept(self._listener)
                except OSError as error:  # It may have run out of file descriptors.
                    self._tell_once(f"A connection is waiting: {error.strerror}.")
                    turns.release()
                    await asyncio.sleep(LOOK_AGAIN)
                    continue
                serving.add(each := asyncio.create_task(self._serve(local)))
                each.add_done_callback(serving.remove)
                each.add_done_callback(lambda _: turns.release())

    async def _serve(self, local: socket.socket) -> None:
        with local, contextlib.suppress(OSError):  # It may have hung up already.
            try:
                if not await asyncio.to_thread(is_this_accounts, local):
                    raise Refused("forbidden", "it came from another account on this machine")
                while True:
                    with contextlib.suppress(TooFast):
                        async with self._dial(probe=False) as link:
                            return await forwarding.carry(link, local)
                    await asyncio.sleep(LOOK_AGAIN)
            except Error as error:
                forwarding.reset_on_close(local)
                self._tell_once(f"A connection was dropped: {error}.")

    @contextlib.asynccontextmanager
    async def _dial(self, probe: bool) -> AsyncIterator[ClientConnection]:
        path, login = f"/jobs/{self._job}/forward", self._login
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with self._dialling:
                    options = await asyncio.to_thread(exec_protocol.connect_options, login, path)
                    link = await stack.enter_async_context(connect(**options))
                    await link.send(json.dumps(self._request | {"task": self.task, "probe": probe}))
                    self.task = parse_reply(await link.recv())["task"]
                    parse_reply(await link.recv())
                yield link
        except (OSError, WebSocketException) as error:
            too_fast = isinstance(error, InvalidStatus) and error.response.status_code == 429
            kind = TooFast if too_fast else Unreachable
            raise kind(f"cannot reach the cluster at {login.url}: {error}") from None

    def _tell_once(self, text: str, again: float = TELL_AGAIN) -> None:
        now = time.monotonic()
        self._told = {each: until for each, until in self._told.items() if until > now}
        if text not in self._told:
            self._told[text] = now + again
            self._tell(text)


def task_state(api: Api, job: int, task: int) -> str | None:
    found = api.page_of_tasks(job, task, limit=1).tasks
    return found[0].state if found and found[0].index == task else None


def _is_waiting(api: Api, job: int, task: int | None) -> bool:
    if task is not None:
        return task_state(api, job, task) in ("waiting", "held")
    summary = api.summary(job)
    return summary.state not in ENDED and not summary.tasks.running


def _listen(port: int | None, preferred: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, preferred if port is None else port), backlog=1024)
    except OSError as error:
        if port is None:
            return _listen(0, 0)
        cause = os.strerror(error.errno or 0)
        raise BadInput(
            f"cannot listen on port {port} ({cause}): give another --local-port"
        ) from None
    listener.setblocking(False)
    return listener


def is_this_accounts(link: socket.socket) -> bool:
    """Whether this account, or root, made a connection. Any account can reach loopback."""
    if (peer := tcp_table.other_end(link)) and peer.inode:
        return peer.uid in (0, os.geteuid())
    return not peer and _is_of_own_process(link)


def _is_of_own_process(link: socket.socket) -> bool:
    """Other systems have no table, but let an account look into its own processes."""
    import psutil

    ends, user = (link.getpeername(), link.getsockname()), psutil.Process().username()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            for each in process.net_connections("tcp") if process.username() == user else ():
                if each.raddr and tuple(map(tcp_table.plain_end, (each.laddr, each.raddr))) == ends:
                    return True
    return False
