"""Staging on an untrusted node. Outputs wait in an outbox, and the next attempt does not."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from runrig_agent.core.messages import Journalled
from runrig_agent.ipc.entry import Entry
from runrig_agent.staging import record, stage_out
from runrig_agent.staging.attempt import lost
from runrig_agent.staging.context import Context
from runrig_agent.staging.manager import StagingManager
from runrig_agent.staging.outbox import Outbox
from runrig_agent.staging.record import Record
from runrig_agent.system.threads import end, in_thread
from runrig_shared.errors import Refused
from runrig_shared.net.transfer import Changed


class OutboxManager(StagingManager):
    def __init__(self, context: Context, post: Callable[[Journalled], None]) -> None:
        super().__init__(context, post)
        self._unsent: deque[Entry] = deque()  # They are settled, and wait in order.
        self._sending: asyncio.Task[None] | None = None
        self._abandoned = False

    def abandon(self) -> None:
        super().abandon()
        self._abandoned = True
        if self._sending:
            self._sending.cancel()

    async def close(self) -> None:
        await asyncio.gather(super().close(), end(self._sending))

    def _release(self, entry: Entry) -> None:
        self._unsent.append(entry)
        if not self._abandoned and (not self._sending or self._sending.done()):
            self._sending = asyncio.create_task(self._send_all())
            self.context.stores.sending.add(self._sending)
            self._sending.add_done_callback(self.context.stores.sending.discard)

    async def _finish(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        await super()._finish()

    async def _send_all(self) -> None:
        while self._unsent:
            entry = self._unsent[0]
            if (found := record.read(self.context.folder, entry.position)) and found.unsent:
                await self._send(entry, found)
                entry = entry._replace(**found.changes)
            self._unsent.popleft()
            super()._release(entry)

    async def _send(self, entry: Entry, found: Record) -> None:
        context, user = self.context, self.context.grant.identity.user
        outbox = Outbox(context.folder, entry.position)
        try:
            sources = await in_thread(lambda _: outbox.get())
            await context.stores.gateway.use(partial(stage_out.upload, sources=sources), user)
        except (OSError, Changed):
            found.changes |= {"outputs": "", **lost("its outputs were damaged on its node's disk")}
        except Refused as refusal:
            found.changes["outputs"] = ""
            found.fail(entry, f"its outputs cannot be stored: {refusal}")
        found.unsent = False
        with suppress(OSError):  # If this fails, a restart sends them again.
            await in_thread(lambda _: found.save(context.folder, durably=True))
            await in_thread(lambda _: outbox.remove())
