"""Holds a worker's results back, in order, until their large values are at the gateway.

Those go by HTTP, which costs a fraction of what the bus does. If that fails, the result is passed
on as it is, and its value is then sent as any output is, by what can wait out any fault.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from runrig_agent.ipc.entry import Entry, spool_name
from runrig_agent.staging.context import Context
from runrig_agent.staging.storage.gateway import GaveUp
from runrig_agent.system.threads import end
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.files.trees import Source
from runrig_shared.net import values

GATHER = 0.05  # While more calls are queued, a value waits this long for others to share its syncs.

log = logging.getLogger("runrig.agent")


class Results:
    def __init__(self, context: Context, release: Callable[[list[Entry]], None]) -> None:
        self._context, self._release = context, release
        self._waiting: deque[Entry] = deque()
        self._sending: asyncio.Task[None] | None = None
        self._last_position = -1
        self._is_due = asyncio.Event()

    def expect(self, positions: Sequence[int]) -> None:
        self._last_position = max([self._last_position, *positions])

    def put(self, entries: list[Entry]) -> None:
        context, spooled = self._context, [each for each in entries if "stdout" in each.spooled]
        for each in spooled:
            if each.outcome == "ok":
                name = values.name(context.grant.job, each.task, each.attempt, each.started)
                context.stores.cache.keep_value(name, self._spool(each), each.stdout_size)
        is_sending = self._sending and not self._sending.done()
        if not (is_sending or any(map(_is_large, spooled))):
            self._release(entries)
            return
        self._waiting += entries
        if (
            entries[-1].position >= self._last_position
            or entries[-1].stdout_size >= limits.RUN_BYTES
        ):
            self._is_due.set()
        if not is_sending:
            self._sending = asyncio.create_task(self._send_all())

    def confirm(self, entry: Entry) -> None:
        """The spool is kept until now, as a restarted agent would send it again."""
        if entry.stdout_size >= values.LARGE and "stdout" not in entry.spooled:
            with suppress(OSError):
                self._spool(entry).unlink()

    async def finish(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])

    async def close(self) -> None:
        await end(self._sending)

    async def _send_all(self) -> None:
        while self._waiting:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), GATHER)
            batch, large, room = list[Entry](), list[Entry](), limits.RUN_BYTES
            while self._waiting:
                if _is_large(entry := self._waiting[0]):
                    if (batch and entry.stdout_size > room) or len(large) == limits.RUN_FILES:
                        break
                    large.append(entry)
                    room -= entry.stdout_size
                batch.append(self._waiting.popleft())
            if self._waiting:
                self._is_due.set()
            else:
                self._is_due.clear()
            is_sent = bool(large) and await self._send(large)
            self._release([_sent(each) if is_sent and _is_large(each) else each for each in batch])

    async def _send(self, entries: list[Entry]) -> bool:
        stores, job = self._context.stores, self._context.grant.job
        stdouts = {
            (each.task, each.attempt): Source("", each.stdout_size, partial(self._open, each))
            for each in entries
        }
        try:
            await stores.gateway.use(
                lambda transfer: transfer.put_values(stores.node, job, stdouts),
                give_up=lambda: True,
            )
        except (GaveUp, Refused, OSError) as error:
            log.info("values of job %d go over the bus: %s", job, error)
            return False
        return True

    def _spool(self, entry: Entry) -> Path:
        return self._context.folder / spool_name(entry.task, entry.attempt, "stdout")

    def _open(self, entry: Entry) -> BinaryIO:
        return open(self._spool(entry), "rb")


def _is_large(entry: Entry) -> bool:
    return entry.stdout_size >= values.LARGE and "stdout" in entry.spooled


def _sent(entry: Entry) -> Entry:
    return entry._replace(spooled=tuple(each for each in entry.spooled if each != "stdout"))
