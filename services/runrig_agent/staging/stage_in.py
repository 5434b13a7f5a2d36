"""Before an attempt's command: its inputs, its setup and its checkpoint, and space for them."""

import asyncio
import logging
import time
from contextlib import closing

from runrig_agent.ipc import entry, journal
from runrig_agent.runner.messages import SettingUp, SlotReady
from runrig_agent.runner.process.launch import StartFailed
from runrig_agent.staging import checkpoints
from runrig_agent.staging.context import Context
from runrig_agent.staging.inputs import Unavailable
from runrig_agent.staging.read_tracker import ReadTracker
from runrig_agent.staging.record import Record
from runrig_agent.staging.storage.disk import FULL, NoSpace
from runrig_agent.staging.storage.setups import SetupFailed
from runrig_agent.system.threads import in_thread
from runrig_shared.errors import Refused
from runrig_shared.files.manifest import Entry

CANNOT_RUN = 126  # A shell gives the same status.
OWN_FILES = b".runrig-worker/"  # An Executor sends these, and each one's differ.

log = logging.getLogger("runrig.agent")


class Preparation:
    def __init__(self, context: Context, record: Record) -> None:
        self._context, self._record = context, record
        self._setup_lock: asyncio.Lock | None = None  # It is held while the setup may run.
        self._key = ""

    async def run(self) -> str | None:
        """Fill the slot, or return why that failed. Raises `NoSpace` or `SetupFailed`."""
        context, stores, job = self._context, self._context.stores, self._context.grant.job
        while True:
            try:
                failure = await self._try()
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

    def tell_runner(
        self, set_up: bool = False, failure: str = "", exit_code: int = CANNOT_RUN
    ) -> None:
        record = self._record
        place = (record.position, record.slot, record.setup, record.checkpoint)
        self._context.send(SlotReady(*place, set_up=set_up, failure=failure, exit_code=exit_code))

    def note_failure(self, result: entry.Entry) -> None:
        """If this attempt was running the setup, spare the job's other tasks from running it."""
        if self._setup_lock:
            detail = f"{result.detail}; its output is in the stderr of task {result.task}"
            failure = SetupFailed(result.attempt, detail, result.exit_code or CANNOT_RUN)
            self._context.stores.setups.note_failure(self._context.grant.job, self._key, failure)

    async def end_setup(self) -> None:
        """Call this when the setup's processes are gone, if there were any."""
        lock, self._setup_lock = self._setup_lock, None
        if lock:
            try:
                await self._context.stores.setups.end(self._key)
            finally:
                lock.release()

    async def _try(self) -> str | None:
        context, record = self._context, self._record
        try:
            record.checkpoint = checkpoints.path_of(context.grant, record)
            entries = await context.inputs.of_attempt(record.position, record.task, record.item)
            if context.grant.spec.files.setup:
                await self._set_up()
            if not (record.checkpoint and await self._restore(entries)):
                await self._fill(entries)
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

    async def _fill(self, entries: list[Entry]) -> None:
        await self._context.clear_slot(self._record)
        self._context.make_slot(self._record)
        await self._context.inputs.place(entries, self._record.slot)

    async def _restore(self, entries: list[Entry]) -> bool:
        """Restore the checkpoint, if there is one. A lost one costs only the work that it held."""
        context, record, job = self._context, self._record, self._context.grant.job
        try:
            if found := await checkpoints.latest(context, record):
                await self._fill(checkpoints.over(entries, record.checkpoint, found))
        except (Unavailable, Refused) as error:
            log.warning("job %d, task %d: checkpoint not restored: %s", job, record.task, error)
            return False
        return bool(found)

    async def _set_up(self) -> None:
        """A setup serves all the job's tasks, so it sees only the inputs that they share."""
        context, record, setups = self._context, self._record, self._context.stores.setups
        if record.setup_key:  # An earlier try got this far.
            return
        entries = [e for e in await context.inputs.shared() if not e.path.startswith(OWN_FILES)]
        key = self._key = await in_thread(
            lambda _: setups.key(context.grant, context.account, entries)
        )
        if found := setups.find(key, entries, context.account):
            record.setup_key, record.setup = found
            return
        setups.check_failure(context.grant.job, key, record.attempt)
        context.send(SettingUp(True))
        try:
            await (lock := setups.lock(key)).acquire()
            self._setup_lock = lock
            setups.check_failure(context.grant.job, key, record.attempt)
            found = setups.find(key, entries, context.account)
            record.setup_key, record.setup = found or await self._run_setup(key, entries)
        except Exception:
            await self.end_setup()
            raise
        finally:
            context.send(SettingUp(False))
        await self.end_setup()

    async def _run_setup(self, key: str, entries: list[Entry]) -> tuple[str, str]:
        """Return the setup's name and folder. If it fails, the attempt ends and cancels this."""
        context, record, setups = self._context, self._record, self._context.stores.setups
        await self._fill(entries)
        files = (each.path for each in entries if each.kind == "file")
        with closing(ReadTracker(record.slot, files)) as reads:
            await in_thread(lambda _: reads.watch())
            record.setup = await setups.begin(key, context.account)
            self.tell_runner(set_up=True)
            while (journal.set_up(record.setup), record.position) not in context.reader.notes:
                context.noted.clear()
                await context.noted.wait()
            read = await in_thread(lambda _: reads.used())
        return await setups.keep(key, entries, read), record.setup
