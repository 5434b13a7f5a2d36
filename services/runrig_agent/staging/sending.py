"""Passes an allocation's results on in order, each once its outputs are at the gateway.

The next attempt does not wait for this. Brief attempts share a request, a sync and a report.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runrig_agent.ipc.entry import Entry
from runrig_agent.staging import stage_out
from runrig_agent.staging.attempt import NOT_SENT, Attempt, lost
from runrig_agent.staging.context import Context
from runrig_agent.staging.storage.gateway import GaveUp
from runrig_agent.system.threads import end, race
from runrig_shared.errors import Refused
from runrig_shared.net.transfer import Changed, Transfer

LINGER = 0.1  # A result waits this long for others, while its allocation has enough to go on with.

log = logging.getLogger("runrig.agent")


class _Waiting(NamedTuple):
    entry: Entry
    attempt: Attempt | None


class Sender:
    def __init__(self, context: Context, release: Callable[[list[Entry]], None]) -> None:
        self._context, self._release = context, release
        self._waiting: deque[_Waiting] = deque()
        self._due = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None
        self._abandoned = False

    def put(self, entry: Entry, attempt: Attempt | None, is_busy: bool) -> None:
        context = self._context
        if self._abandoned:
            return
        if not (self._waiting or (attempt and (attempt.is_brief or attempt.record.unsent))):
            self._release([entry])
            return
        self._waiting.append(_Waiting(entry, attempt))
        if context.offline or not (is_busy and attempt and attempt.is_brief):
            self._due.set()
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
            if context.offline:
                context.stores.sending.add(self._sending)
                self._sending.add_done_callback(context.stores.sending.discard)

    def attempts(self) -> dict[int, Attempt]:
        return {entry.position: attempt for entry, attempt in self._waiting if attempt}

    def abandon(self) -> None:
        self._abandoned = True
        if self._sending:
            self._sending.cancel()

    async def finish(self) -> None:
        self._due.set()
        if self._sending:
            await asyncio.wait([self._sending])

    async def close(self) -> None:
        await end(self._sending)

    async def _send_all(self) -> None:
        context = self._context
        while self._waiting:
            oldest = self._waiting[0].entry
            waited = max(0, time.time() - oldest.started - oldest.duration)  # The runner waits too.
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER - waited):
                    await self._due.wait()
            # The gateway limits an untrusted node's uploads task by task.
            batch = [self._waiting[0]] if context.offline else list(self._waiting)
            if len(batch) == len(self._waiting):
                self._due.clear()
            await context.remove_old_slots()  # Until then their records must name them.
            await self._send(batch)
            for _ in batch:
                self._waiting.popleft()
            self._release([_amended(each) for each in batch])

    async def _send(self, batch: list[_Waiting]) -> None:
        while unsent := [(entry, each) for entry, each in batch if each and each.record.unsent]:
            attempts = [attempt for _, attempt in unsent]
            try:
                await self._upload(attempts)
            except GaveUp:
                attempts = [each for each in attempts if each.will_not_wait()]
                for each in attempts:
                    each.record.changes |= NOT_SENT
            except Exception as error:
                if len(unsent) > 1:  # Only the attempt that is at fault may fail.
                    for pair in unsent:
                        await self._send([_Waiting(*pair)])
                    return
                self._fail(*unsent[0], error)
            for each in attempts:
                await each.mark_sent()

    async def _upload(self, attempts: list[Attempt]) -> None:
        def upload(transfer: Transfer) -> None:
            if all(each.record.outputs for each in attempts):
                transfer.upload(sources, {each.digest: 0 for each in sources})
            else:
                stage_out.upload(transfer, sources)

        def give_up() -> bool:
            return any(each.will_not_wait() for each in attempts)

        context, user = self._context, self._context.grant.identity.user
        sources = [source for each in attempts for source in await each.unsent()]
        if context.offline:
            await context.stores.gateway.use(upload, user)
            return
        uploading = context.stores.gateway.use(upload, user, give_up=give_up)
        uploaded, _ = await race(uploading, attempts[0].outputs_unwanted.wait())
        if uploaded.cancelled():
            raise GaveUp
        uploaded.result()

    def _fail(self, entry: Entry, attempt: Attempt, error: Exception) -> None:
        record = attempt.record
        record.changes["outputs"] = ""
        if isinstance(error, OSError | Changed):
            record.changes |= lost("its outputs were damaged on its node's disk")
        elif isinstance(error, Refused):
            record.fail(entry, f"its outputs cannot be stored: {error}")
        else:
            log.error("cannot send outputs of allocation %d", self._context.id, exc_info=error)
            record.changes |= lost(f"its node could not send its files: {error!r}"[:1000])


def _amended(waiting: _Waiting) -> Entry:
    entry, attempt = waiting
    return entry._replace(**attempt.record.changes) if attempt else entry
