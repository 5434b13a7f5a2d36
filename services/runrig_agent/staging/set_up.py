"""What is made once on a node for an attempt: its project's environment, and its job's setup."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

from runrig_agent.ipc import entry, journal
from runrig_agent.runner.messages import SettingUp, SlotReady
from runrig_agent.staging.context import Context
from runrig_agent.staging.environments import builds
from runrig_agent.staging.record import Record
from runrig_agent.staging.slot.guarded_slot import Slot
from runrig_agent.staging.slot.read_tracker import ReadTracker
from runrig_agent.staging.storage.setups import CANNOT_RUN, Kept, SetupFailed, State
from runrig_agent.system.threads import in_thread
from runrig_shared.files.environment import WORKER
from runrig_shared.files.manifest import Entry

OWN_FILES = f"{WORKER}/".encode()  # An Executor sends these, and each one's differ.


class SetUp:
    def __init__(self, context: Context, record: Record) -> None:
        self._context, self._record, self._setups = context, record, context.stores.setups
        self._lock: asyncio.Lock | None = None  # It is held while a setup or a build may run.
        self._key = self._package_cache = self._environment = ""
        self.step = ""  # What the cluster was last told that the attempt waits for.

    async def run(self) -> None:
        """An earlier try of the attempt may have got part of the way."""
        files, record = self._context.grant.spec.files, self._record
        if files.setup and not record.setup_key:
            await self._find_setup()
        elif files.environment and not record.environment_key:
            await self._find_environment()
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

    def _variables(self) -> dict[str, str]:
        context = self._context
        return {**context.grant.spec.execution.env, **context.prerequisites.hashed_secrets}

    def _environment_key(self) -> str:
        """A setup may install into the environment, so a job with no setup must get another."""
        context, files = self._context, self._context.grant.spec.files
        what = (files.environment, files.install_from, files.setup)
        steering = builds.steering(self._variables())
        return self._setups.lasting_key(context.grant, context.account, what, steering)

    def _packages(self, environment: str) -> str:
        return builds.installed(Slot(environment, self._context.account.uid)) if environment else ""

    def _use_environment(self, name: str, folder: str) -> None:
        context, record = self._context, self._record
        record.environment_key, self._environment = name, folder
        sources = context.grant.spec.files.install_from
        record.variables = builds.variables(Slot(folder, context.account.uid), sources)

    async def _find_environment(self) -> None:
        """Find one that still has just what its build installed, or build one."""
        key = self._environment_key()
        self._use_environment(*await self._once(key, [], "building", self._build, self._packages))

    async def _find_setup(self) -> None:
        """A setup serves all the job's tasks, so it sees only the inputs that they share."""
        context, setups, job = self._context, self._setups, self._context.grant.job
        entries = [e for e in await context.inputs.shared() if not e.path.startswith(OWN_FILES)]
        image, builds_first = context.prerequisites.image, context.grant.spec.files.environment
        on = self._environment_key() if builds_first else image.id if image else ""
        env = self._variables()
        key = await in_thread(
            lambda _: setups.key(context.grant, context.account, entries, env, on)
        )
        if not builds_first or self._record.environment_key:
            await self._set_up_once(key, entries)
        elif not self._find_both(on, key, entries):
            # Without the lock, an environment that a setup is adding to would be built again.
            if (lock := setups.lock(f"setup in {on}")).locked():
                self.tell("setup")
            async with lock:
                if not self._find_both(on, key, entries):
                    setups.check_failure(job, key, self._record.attempt)
                    await self._find_environment()
                    await self._set_up_once(key, entries)

    def _find_both(self, environment_key: str, key: str, entries: list[Entry]) -> bool:
        """Find an earlier setup whose environment is still as that setup left it."""
        setups, record, account = self._setups, self._record, self._context.account
        for name, folder in setups.under(environment_key, account):
            if found := setups.find(key, entries, account, lambda _: self._packages(folder)):  # noqa: B023
                record.setup_key, record.setup = found
                setups.use(name)
                self._use_environment(name, folder)
                return True
        return False

    async def _set_up_once(self, key: str, entries: list[Entry]) -> None:
        def state(_: str) -> str:
            return self._packages(self._environment)

        make, record = partial(self._run_setup, entries, state), self._record
        record.setup_key, record.setup = await self._once(key, entries, "setup", make, state)

    async def _once(
        self,
        key: str,
        entries: list[Entry],
        step: str,
        make: Callable[[], Awaitable[Kept]],
        state: State,
    ) -> Kept:
        """Find a folder, or wait for the attempt that is making it, or else `make` it."""
        setups, context, attempt = self._setups, self._context, self._record.attempt
        if found := setups.find(key, entries, context.account, state):
            return found
        setups.check_failure(context.grant.job, key, attempt)
        self.tell(step)
        try:
            await (lock := setups.lock(key)).acquire()
            self._key, self._lock = key, lock
            setups.check_failure(context.grant.job, key, attempt)
            found = setups.find(key, entries, context.account, state) or await make()
        except Exception:
            await self.end()
            raise
        await self.end()
        return found

    async def _build(self) -> Kept:
        context, account, setups = self._context, self._context.account, self._setups
        sources, sent = context.grant.spec.files.install_from, await context.inputs.uploaded()
        tools, for_executor = context.stores.tools, context.grant.spec.tasks.function
        installers = await in_thread(
            lambda _: builds.find_installers(sources, tools, for_executor), linger=True
        )
        self.tell("installing")
        entries = [each._replace(path=builds.PROJECT + each.path) for each in sent]
        await context.fill_slot(self._record, entries, for_task=False)
        self._package_cache, cache = await setups.package_cache(context.grant, account)
        folder = await setups.begin(self._key, account, give=False)
        await in_thread(lambda _: builds.lay_out(folder, cache, installers, sent, account))
        await self._have_run(folder, builds.command(folder, sources))
        return await setups.keep(self._key, (), (), self._packages(folder)), folder

    async def _run_setup(self, entries: list[Entry], state: State) -> Kept:
        context, record = self._context, self._record
        await context.fill_slot(record, entries, for_task=False)
        files = (each.path for each in entries if each.kind == "file")
        with closing(ReadTracker(record.slot, files)) as reads:
            await in_thread(lambda _: reads.watch())
            record.setup = await self._setups.begin(self._key, context.account)
            await self._have_run(record.setup)
            read = await in_thread(lambda _: reads.used())
        return await self._setups.keep(self._key, entries, read, state(record.setup)), record.setup

    async def _have_run(self, folder: str, build: tuple[str, ...] = ()) -> None:
        """Return when the runner has succeeded. If it fails, the attempt ends and cancels this."""
        context, record = self._context, self._record
        place = (record.position, record.slot, folder, record.checkpoint)
        context.send(SlotReady(*place, True, "", CANNOT_RUN, record.variables, build))
        while (journal.set_up(folder), record.position) not in context.reader.notes:
            context.noted.clear()
            await context.noted.wait()
