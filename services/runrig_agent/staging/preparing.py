"""Before an attempt's command: its inputs, its setup and its checkpoint, and space for them."""

import asyncio
import logging
import time

from runrig_agent import journal
from runrig_agent.runner.launch import StartFailed
from runrig_agent.staging import checkpoints
from runrig_agent.staging.context import Context
from runrig_agent.staging.disk import FULL, NoSpace
from runrig_agent.staging.inputs import Unavailable
from runrig_agent.staging.record import Record
from runrig_agent.staging.threads import in_thread
from runrig_shared.errors import Refusal
from runrig_shared.manifest import Entry

log = logging.getLogger("runrig.agent")


class Preparation:
    def __init__(self, context: Context, record: Record) -> None:
        self._context, self._record = context, record
        self._setup_lock: asyncio.Lock | None = None  # held while the runner may be running it

    async def run(self) -> str | None:
        """Returns why the attempt cannot start, if it cannot. Raises `NoSpace`."""
        context, job = self._context, self._context.grant.job
        try:
            failure = await self._try_patiently()
        except NoSpace as lack:
            log.warning("short of disk for the files of job %d: %s", job, lack)
            context.stores.cramped.refuse(job, str(lack), time.monotonic())
            await context.clear_slot(self._record)
            context.inputs.release()
            raise
        context.stores.cramped.note_fit(job)
        return failure

    def tell_runner(self, set_up: bool = False, failure: str = "") -> None:
        record = self._record
        word = {"position": record.position, "slot": record.slot, "setup": record.setup}
        word |= {"checkpoint": record.checkpoint, "set_up": set_up, "failure": failure}
        self._context.send("slot", word)

    async def end_setup(self, succeeded: bool = False) -> None:
        """Call it when the setup's processes are gone, if there were any."""
        lock, self._setup_lock = self._setup_lock, None
        if lock:
            try:
                await self._context.stores.setups.end(self._record.setup_key, succeeded)
            finally:
                lock.release()

    async def _try_patiently(self) -> str | None:
        """Outputs that wait for the gateway will make room as they go."""
        while True:
            try:
                return await self._try()
            except NoSpace:
                if not (sending := self._context.stores.sending):
                    raise
                await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)

    async def _try(self) -> str | None:
        context, record = self._context, self._record
        try:
            record.checkpoint = checkpoints.path_of(context.grant, record)
            entries = await context.inputs.of_task(record.task, record.item)
            if context.grant.setup:
                await self._set_up(context.grant.setup, entries)
            if not (record.checkpoint and await self._restore(entries)):
                await self._fill(entries)
            record.given = True
            record.save(context.folder)
        except (OSError, StartFailed) as error:
            record.given = False
            if error.errno in FULL:
                raise NoSpace("the disk is full") from None
            return f"cannot fill its slot folder: {error}"
        except (Unavailable, Refusal) as error:
            return str(error)
        return None

    async def _fill(self, entries: list[Entry]) -> None:
        await self._context.clear_slot(self._record)
        self._context.make_slot(self._record)
        await self._context.inputs.place(entries, self._record.slot)

    async def _restore(self, entries: list[Entry]) -> bool:
        """A checkpoint that is lost costs the work that it held, and no more."""
        context, record, grant = self._context, self._record, self._context.grant
        try:
            found = await checkpoints.latest(
                context.stores.gateway, grant, record.task, record.attempt
            )
            if found:
                await self._fill(checkpoints.over(entries, record.checkpoint, found))
        except (Unavailable, Refusal) as error:
            log.warning(
                "job %d, task %d: checkpoint not restored: %s", grant.job, record.task, error
            )
            return False
        return bool(found)

    async def _set_up(self, command: str, entries: list[Entry]) -> None:
        context, record, setups = self._context, self._record, self._context.stores.setups
        if not record.setup_key:
            whose = (context.grant.identity.user, context.account)
            record.setup_key = await in_thread(lambda _: setups.key(*whose, command, entries))
            setups.lasting.in_use[record.setup_key] += 1
        await (lock := setups.lock(record.setup_key)).acquire()
        self._setup_lock = lock
        try:
            if made := setups.made(record.setup_key, context.account):
                record.setup = made
                await self.end_setup()
                return
            await self._fill(entries)
            record.setup = await setups.begin(record.setup_key, context.account)
        except Exception:
            await self.end_setup()
            raise
        self.tell_runner(set_up=True)
        while (journal.set_up(record.setup), record.position) not in context.reader.notes:
            context.noted.clear()  # if it fails, the attempt ends, and this is cancelled
            await context.noted.wait()
        await self.end_setup(succeeded=True)
