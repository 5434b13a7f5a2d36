"""What is made once on a node for an attempt: its project's environment, and its job's setup."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing

from runrig_agent.ipc import entry, journal
from runrig_agent.runner.messages import SettingUp, SlotReady
from runrig_agent.staging.context import Context
from runrig_agent.staging.environments import builds
from runrig_agent.staging.guarded_slot import Slot
from runrig_agent.staging.read_tracker import ReadTracker
from runrig_agent.staging.record import Record
from runrig_agent.staging.storage.setups import SetupFailed
from runrig_agent.system.threads import in_thread
from runrig_shared.files.manifest import Entry

CANNOT_RUN = 126  # A shell gives the same status.
OWN_FILES = b".runrig-worker/"  # An Executor sends these, and each one's differ.

Kept = tuple[str, str]  # The name of a folder among the node's setups, and its path.


class SetUp:
    def __init__(self, context: Context, record: Record) -> None:
        self._context, self._record, self._setups = context, record, context.stores.setups
        self._lock: asyncio.Lock | None = None  # It is held while a setup or a build may run.
        self._key = self._package_cache = ""
        self.step = ""  # What the cluster was last told that the attempt waits for.

    async def run(self) -> None:
        """An earlier try of the attempt may have got part of the way."""
        files, record = self._context.grant.spec.files, self._record
        if files.environment and not record.environment_key:
            await self._find_environment()
        if files.setup and not record.setup_key:
            await self._find_setup()
        if self.step:
            self.tell("staging")

    def tell(self, step: str) -> None:
        if step != self.step:
            self.step = step
            self._context.send(SettingUp(step))

    def note_failure(self, result: entry.Entry) -> None:
        """If this attempt was running the setup, spare the job's other tasks from running it."""
        if self._lock:
            detail = f"{result.detail}; its output is in the stderr of task {result.task}"
            failure = SetupFailed(result.attempt, detail, result.exit_code or CANNOT_RUN)
            self._setups.note_failure(self._context.grant.job, self._key, failure)

    async def end(self) -> None:
        """Call this when the setup's processes are gone, if there were any."""
        lock, self._lock = self._lock, None
        if self._package_cache:
            self._setups.release(self._package_cache)
            self._package_cache = ""
        if lock:
            try:
                await self._setups.end(self._key)
            finally:
                lock.release()

    async def _find_environment(self) -> None:
        context, record, spec = self._context, self._record, self._context.grant.spec
        # A setup may install into the environment, so it gets one that no other job shares.
        what = (spec.files.environment, spec.files.install_from, spec.files.setup)
        steering = builds.steering(spec.execution.env)
        key = self._setups.lasting_key(context.grant, context.account, what, steering)
        record.environment_key, folder = await self._once(key, [], "building", self._build)
        guarded = Slot(folder, context.account.uid)
        record.variables = builds.variables(guarded, spec.files.install_from)

    async def _find_setup(self) -> None:
        """A setup serves all the job's tasks, so it sees only the inputs that they share."""
        context, record = self._context, self._record
        entries = [e for e in await context.inputs.shared() if not e.path.startswith(OWN_FILES)]
        image = context.prerequisites.image
        on = image.id if image else record.variables.get("PATH", "")
        key = await in_thread(
            lambda _: self._setups.key(context.grant, context.account, entries, on)
        )
        found = await self._once(key, entries, "setup", lambda: self._run_setup(entries))
        record.setup_key, record.setup = found

    async def _once(
        self, key: str, entries: list[Entry], step: str, make: Callable[[], Awaitable[Kept]]
    ) -> Kept:
        """Find a folder, or wait for the attempt that is making it, or else `make` it."""
        setups, context, attempt = self._setups, self._context, self._record.attempt
        if found := setups.find(key, entries, context.account):
            return found
        setups.check_failure(context.grant.job, key, attempt)
        self.tell(step)
        try:
            await (lock := setups.lock(key)).acquire()
            self._key, self._lock = key, lock
            setups.check_failure(context.grant.job, key, attempt)
            found = setups.find(key, entries, context.account) or await make()
        except Exception:
            await self.end()
            raise
        await self.end()
        return found

    async def _build(self) -> Kept:
        context, account, setups = self._context, self._context.account, self._setups
        sources, sent = context.grant.spec.files.install_from, await context.inputs.uploaded()
        installers = await in_thread(
            lambda _: builds.find_installers(sources, context.stores.tools), linger=True
        )
        self.tell("installing")
        entries = [each._replace(path=builds.PROJECT + each.path) for each in sent]
        await context.fill_slot(self._record, entries, for_task=False)
        self._package_cache, cache = await setups.package_cache(context.grant, account)
        folder = await setups.begin(self._key, account, give=False)
        await in_thread(lambda _: builds.lay_out(folder, cache, installers, sent, account))
        await self._have_run(folder, builds.command(folder, sources))
        return await setups.keep(self._key, (), ()), folder

    async def _run_setup(self, entries: list[Entry]) -> Kept:
        context, record = self._context, self._record
        await context.fill_slot(record, entries, for_task=False)
        files = (each.path for each in entries if each.kind == "file")
        with closing(ReadTracker(record.slot, files)) as reads:
            await in_thread(lambda _: reads.watch())
            record.setup = await self._setups.begin(self._key, context.account)
            await self._have_run(record.setup)
            read = await in_thread(lambda _: reads.used())
        return await self._setups.keep(self._key, entries, read), record.setup

    async def _have_run(self, folder: str, build: tuple[str, ...] = ()) -> None:
        """Return when the runner has succeeded. If it fails, the attempt ends and cancels this."""
        context, record = self._context, self._record
        place = (record.position, record.slot, folder, record.checkpoint)
        context.send(SlotReady(*place, True, "", CANNOT_RUN, record.variables, build))
        while (journal.set_up(folder), record.position) not in context.reader.notes:
            context.noted.clear()
            await context.noted.wait()
