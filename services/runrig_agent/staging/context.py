"""What the attempts of one allocation share."""

import asyncio
import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from runrig_agent.ipc import journal
from runrig_agent.runner.messages import Message
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Launcher
from runrig_agent.staging import stage_out
from runrig_agent.staging.inputs import Inputs
from runrig_agent.staging.prerequisites import Prerequisites
from runrig_agent.staging.record import Record
from runrig_agent.staging.slot import rerun
from runrig_agent.staging.slot.changes import Changes, stamp_all
from runrig_agent.staging.slot.copies import Copies
from runrig_agent.staging.slot.guarded_slot import Slot
from runrig_agent.staging.storage.manifests import ManifestCache
from runrig_agent.staging.storage.spare_slots import LEAST_ENTRIES
from runrig_agent.staging.storage.stamps import Stamps
from runrig_agent.staging.storage.stores import Stores
from runrig_agent.system.threads import in_thread
from runrig_shared.files.manifest import Entry, folders_of
from runrig_shared.job.grant import Grant
from runrig_shared.job.options import CHANGED

SLOW_TO_DELETE = 0.25


class Context:
    def __init__(
        self,
        folder: Path,
        grant: Grant,
        launcher: Launcher,
        stores: Stores,
        reader: journal.Reader,
        send: Callable[[Message], None],
        offline: bool = False,
    ) -> None:
        """An `offline` allocation must be able to go on without the gateway."""
        self.id, self.folder, self.grant, self.stores = int(folder.name), folder, grant, stores
        self.reader, self.send, self.account = reader, send, launcher.account
        self.noted = asyncio.Event()  # The reader has new notes.
        self.copies = Copies(stores.cache, self.account, folder / "spare")
        manifests = ManifestCache(stores.gateway, keep=folder) if offline else stores.manifests
        self.inputs = Inputs(grant, self.copies, stores, manifests)
        self.prerequisites = Prerequisites(grant, self.account, folder, stores, send)
        self.offline = offline
        self.refusal = ""  # Why no attempt may start, if none may.
        self.filling = asyncio.Lock()  # One attempt at a time gets its files.
        self.in_records = 0  # The bytes of outputs that wait in attempts' records.
        self._launcher = launcher
        self._whose = (grant.identity.user, self.account)
        self._stamps: dict[str, Stamps] = {}  # Of a slot with many inputs, by its path.
        self._old_slots: list[str] = []  # They are deleted together, while other attempts run.

    def slot(self, record: Record) -> Slot:
        return Slot(record.slot, self.account.uid)

    async def fill_slot(self, record: Record, entries: list[Entry], for_task: bool = True) -> None:
        """Give the attempt a new slot, with these in it, for its task or else for a setup."""
        await self.clear_slot(record)
        name = f"{self.id}.{record.position}"
        record.slot = slot = slots.make(str(self.stores.slots), name, self.account, give=False)
        if record.variables:
            record.variables["RUNRIG_PROJECT"] = slot
        record.save(self.folder)
        if for_task and await self._needs_stamps(entries):
            everything = _with_folders(entries)
            there = await self.stores.spares.fill(self._whose, slot, everything)
            await self.inputs.place([each for each in entries if each.path not in there], slot)
            stamps = there
            if len(there) < len(everything) or self.grant.spec.files.ship:
                record.filled, stamps = await in_thread(
                    lambda _: stamp_all(slot, everything, there)
                )
            self._stamps[slot] = stamps
        else:
            await self.inputs.place(entries, slot)
        self.account.give(slot)

    async def outputs_of(self, record: Record) -> list[stage_out.Pattern] | Changes:
        """Say what to collect from an attempt's slot."""
        if self.grant.spec.files.outputs != (CHANGED,):
            return stage_out.patterns(self.grant, record.task, record.item)
        if stamps := self._stamps.get(record.slot, {}):
            given = [entry for entry, _ in stamps.values()]
        else:  # As after a restart, every file that may be unchanged must be read.
            given = await self.inputs.of_attempt(record.position, record.task, record.item)
        return Changes(given, record.filled, stamps, record.checkpoint)

    async def clear_slot(self, record: Record, later: bool = False) -> None:
        """Hand on what can be used again. With `later`, `remove_old_slots` deletes the rest."""
        path, slot = record.slot, self.slot(record)
        stamps = self._stamps.pop(path, {})
        if not path or self.stores.kept.has(os.path.basename(path)):
            return
        record.slot = ""
        try:
            if self.copies.has_lent:
                await in_thread(lambda _: self.copies.take_back(slot))
            self.stores.spares.keep(self._whose, slot, stamps)
        finally:
            self._old_slots.append(path)
            if not later:
                await self.remove_old_slots()

    async def remove_old_slots(self) -> None:
        """A slot with very many files can take minutes, for which no result should wait."""

        def remove(_: object) -> None:
            for path in old:
                slots.remove(path)

        if not (old := self._old_slots):
            return
        self._old_slots = []
        if not self.offline:  # A volunteer's quota counts them until they are gone.
            with suppress(TimeoutError):
                async with asyncio.timeout(SLOW_TO_DELETE):
                    await in_thread(remove, linger=True)
                    return
            old = [p for p in old if not self.stores.spares.discard(Slot(p, self.account.uid))]
        await in_thread(remove)

    async def _needs_stamps(self, entries: list[Entry]) -> bool:
        """They show what a project's task has changed, and which inputs can be handed on."""
        has_many = len(entries) >= LEAST_ENTRIES
        return self.grant.spec.files.ship or (
            has_many and (self.grant.line or len(await self.inputs.shared()) >= LEAST_ENTRIES)
        )

    def keep_slot(self, record: Record) -> str:
        """Keep the slot with a script to rerun its task. Return its path, or "" on failure."""
        self._launcher.use_environment(record.variables)
        if record.setup:
            self._launcher.use_setup(record.setup)
        folder = self.grant.spec.execution.folder or record.slot
        argv, env = self._launcher.describe(record.task, record.attempt, record.item, folder)
        script = rerun.script(argv, env, self.grant.spec.execution.umask)
        try:
            with closing(self.slot(record).top()) as top, suppress(OSError):
                assert top.fd is not None
                if not self.grant.spec.execution.image:  # It would run outside the container.
                    rerun.leave(top.fd, script, self.account)
            self.stores.kept.add(os.path.basename(record.slot), record.slot)
        except OSError:
            return ""
        return record.slot


def _with_folders(entries: list[Entry]) -> list[Entry]:
    """Add the folders that these only imply, with a mode that no manifest can have."""
    paths = {each.path for each in entries}
    implied = folders_of({path.rpartition(b"/")[0] + b"/" for path in paths}).keys() - paths
    return [*entries, *(Entry(path, "folder", -1) for path in implied)]
