"""Before an attempt's command: its inputs, its setup and its checkpoint, and space for them."""

import asyncio
import logging
import time
from contextlib import suppress

from runrig_agent.runner.messages import SlotReady
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.staging import checkpoints
from runrig_agent.staging.context import Context
from runrig_agent.staging.inputs import Unavailable
from runrig_agent.staging.record import Record
from runrig_agent.staging.set_up import SetUp
from runrig_agent.staging.stage_out import is_little
from runrig_agent.staging.storage.disk import FULL, NoSpace
from runrig_agent.staging.storage.setups import CANNOT_RUN
from runrig_shared.errors import Refused
from runrig_shared.files.manifest import Entry

TELL_STAGING_AFTER = 1.0

log = logging.getLogger("runrig.agent")


class Preparation:
    def __init__(self, context: Context, record: Record) -> None:
        self._context, self._record = context, record
        self.set_up = SetUp(context, record)
        self.has_little = False  # Its inputs are few and small.

    async def run_early(self) -> bool:
        """Fill the slot if that takes little. Any trouble is left for the attempt's own turn."""
        with suppress(NoSpace):
            async with self._context.filling:
                await self._try(only_little=True)
        return self._record.given

    async def run(self) -> str | None:
        """Fill the slot, or return why that failed. Raises `NoSpace` or `SetupFailed`."""
        context, stores = self._context, self._context.stores
        job, _ = context.grant.task_of(self._record.task)
        while True:
            try:
                failure = await self._try_and_tell()
            except NoSpace as lack:
                if stores.sending:  # Outputs that wait for the gateway will make room as they go.
                    await asyncio.wait(stores.sending, return_when=asyncio.FIRST_COMPLETED)
                    continue
                log.warning("short of disk for the files of job %d: %s", job, lack)
                stores.disk_backoff.refuse(job, str(lack), time.monotonic())
                await context.clear_slot(self._record)
                context.inputs.release()
                raise
            stores.disk_backoff.note_fit(job)
            return failure

    def tell_runner(self, failure: str = "", exit_code: int = CANNOT_RUN) -> None:
        record = self._record
        place = (record.position, record.slot, record.setup, record.checkpoint)
        self._context.send(SlotReady(*place, False, failure, exit_code, record.variables))

    async def _try_and_tell(self) -> str | None:
        """Most slots are filled too soon for it to be worth telling the cluster."""

        def tell() -> None:
            self.set_up.tell(self.set_up.step or "staging")

        timer = asyncio.get_running_loop().call_later(TELL_STAGING_AFTER, tell)
        try:
            async with self._context.filling:
                return await self._try()
        finally:
            timer.cancel()
            self.set_up.tell("")

    async def _try(self, only_little: bool = False) -> str | None:
        context, record = self._context, self._record
        try:
            record.checkpoint = checkpoints.path_of(context.grant, record)
            entries = await context.inputs.of_attempt(record.position, record.task, record.item)
            self.has_little = is_little(entries)
            if only_little and not self.has_little:
                return None
            await self.set_up.run()
            if not (record.checkpoint and await self._restore(entries)):
                await context.fill_slot(record, entries)
            record.given = True
            record.save(context.folder)
        except (OSError, StartFailed) as error:
            record.given = False
            if error.errno in FULL:
                raise NoSpace("the disk is full") from None
            return f"cannot fill its slot folder: {error}"
        except (Unavailable, Refused) as error:
            return str(error)
        return None

    async def _restore(self, entries: list[Entry]) -> bool:
        """Restore the checkpoint, if there is one. A lost one costs only the work that it held."""
        context, record, job = self._context, self._record, self._context.grant.job
        try:
            if found := await checkpoints.latest(context, record):
                await context.fill_slot(record, checkpoints.over(entries, record.checkpoint, found))
        except (Unavailable, Refused) as error:
            log.warning("job %d, task %d: checkpoint not restored: %s", job, record.task, error)
            return False
        return bool(found)
