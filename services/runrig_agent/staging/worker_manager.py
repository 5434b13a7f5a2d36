"""Stages a worker's allocation. Its slot is the worker's, so no result waits for that."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from runrig_agent.core.messages import Journalled
from runrig_agent.ipc.entry import Entry
from runrig_agent.runner.messages import BlobReady
from runrig_agent.staging import record
from runrig_agent.staging.calls.blobs import Blobs
from runrig_agent.staging.calls.results import Results
from runrig_agent.staging.context import Context
from runrig_agent.staging.inputs import Unavailable
from runrig_agent.staging.manager import StagingManager
from runrig_agent.staging.storage.disk import NoSpace
from runrig_agent.system.threads import end
from runrig_shared.events.orchestrator import Order

log = logging.getLogger("runrig.agent")


class WorkerManager(StagingManager):
    def __init__(self, context: Context, post: Callable[[Journalled], None]) -> None:
        super().__init__(context, post)
        self._blob: str | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._blobs = Blobs(context.grant.identity.user, context.stores)
        self._results = Results(context, self._release)

    def adopt(self, entries: list[Entry], ending: str | None) -> None:
        self._adopt_records()
        self._settled += entries
        super().take([], ending)

    def take(self, entries: list[Entry], ending: str | None) -> None:
        if entries and self.context.grant.spec.tasks.function:
            self._results.put(entries)
        elif entries:
            self._release(entries)
        super().take([], ending)

    def obey(self, order: Order) -> None:
        super().obey(order)
        if self.context.grant.spec.tasks.function and not self._end:
            self._blobs.expect(order.items)
            self._results.expect(order.positions)

    def trim(self, confirmed: int) -> None:
        for _ in range(min(len(self._settled), confirmed - self._first)):
            self._results.confirm(self._settled.popleft())
            self._first += 1

    def want(self, blob: str | None) -> None:
        """The runner keeps asking for a blob until it has the file open, and then asks for None."""
        if not self.context.grant.spec.tasks.function or self._end:
            return
        fetching = self._fetching if self._fetching and not self._fetching.done() else None
        if blob == self._blob and (fetching or not blob):
            return
        if fetching:
            fetching.cancel()
        self._blobs.release()
        self._blob = blob
        if blob:
            self._fetching = asyncio.create_task(self._fetch_blob(blob))

    async def close(self) -> None:
        await super().close()
        await self._results.close()
        await self._drop_blob()

    async def _fetch_blob(self, digest: str) -> None:
        path, size, error = "", 0, ""
        try:
            path, size = await self._blobs.get(digest)
        except Unavailable as problem:
            error = str(problem)
        except NoSpace as lack:
            error = f"its node is short of disk for its blobs: {lack}"
        except Exception as problem:
            log.exception("cannot fetch a blob for allocation %d", self.context.id)
            error = f"its node could not fetch a blob: {problem!r}"
        self.context.send(BlobReady(digest, path, size, error))

    async def _drop_blob(self) -> None:
        await end(self._fetching)
        await self._blobs.close()
        self._blobs.release()

    async def _serve(self) -> None:
        while not self._end:
            self._wake.clear()
            if waiting := self.context.reader.waiting:  # The workers before that one are gone.
                for position in [each for each in self._attempts if each > waiting.position]:
                    await self._empty(position)
            self._fill_slot_if_asked()
            await self._wake.wait()
        await self._drop_blob()
        for position in list(self._attempts):
            await self._empty(position)
        await self._results.finish()
        await self._finish()

    async def _empty(self, position: int) -> None:
        given = self._attempts[position].record.given
        await self._settle(Entry(0, 0, (), position, "ok" if given else "returned"))
        await self.context.remove_old_slots()
        with suppress(OSError):
            record.erase(self.context.folder, position)
