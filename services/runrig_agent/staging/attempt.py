"""One attempt with files, from the filling of its slot until its result can be sent."""

import asyncio
import io
import logging
import math
import time
from contextlib import suppress
from functools import partial
from typing import Any

from runrig_agent.core.idle_exit import PROPAGATION_DELAY
from runrig_agent.ipc import journal
from runrig_agent.ipc.entry import Entry, spool_name, too_much_output
from runrig_agent.runner.messages import BRIEF, Abandon
from runrig_agent.staging import stage_out
from runrig_agent.staging.checkpoints import CheckpointSaver
from runrig_agent.staging.context import Context
from runrig_agent.staging.outbox import Outbox
from runrig_agent.staging.record import Record
from runrig_agent.staging.stage_in import Preparation
from runrig_agent.staging.storage.disk import NoSpace
from runrig_agent.staging.storage.gateway import GaveUp
from runrig_agent.staging.storage.setups import CANNOT_RUN, SetupFailed
from runrig_agent.system.threads import end, here_if_brief, in_thread, race
from runrig_shared.errors import Refused
from runrig_shared.events.orchestrator import Eviction
from runrig_shared.files.trees import Source
from runrig_shared.net.transfer import read_and_check

LEAST_GRACE = 30.0  # An evicted task that had finished gets this long to send its outputs.
LAST_LOOKS = 2.0  # A stopping agent waits this long for a checkpoint that is being written.
MOST_IN_RECORDS = 8 << 20  # The bytes of one allocation's small outputs that may wait to be sent.
NOT_SENT = {
    "outcome": "cancelled",
    "detail": "it was stopped; its outputs could not be sent in time",
    "outputs": "",
}

log = logging.getLogger("runrig.agent")


class Attempt:
    def __init__(self, context: Context, record: Record) -> None:
        self.record, self._context = record, context
        self._preparation = Preparation(context, record)
        self._saver: CheckpointSaver | None = None
        self._running: asyncio.Task[None] | None = None
        self._sending: asyncio.Task[None] | None = None
        self._stopped = self._evicted = self._abandoned = False
        self.outputs_unwanted = asyncio.Event()
        self.is_brief = False  # It is known once its processes are gone.
        self._staging_took = math.inf
        self._asked = asyncio.Event()

    @property
    def was_light(self) -> bool:
        """Whether it was so brief, with so little in and out, that others like it may overlap."""
        record = self.record
        left_little = bool(record.outputs) or not record.changes.get("outputs")
        return self.is_brief and self._preparation.has_little and left_little

    def begin(self) -> None:
        self._running = asyncio.create_task(self._run())

    def ask(self) -> None:
        """The runner waits for this early attempt's slot, which it may have been told of before."""
        self._asked.set()
        if self.record.given:
            self._preparation.tell_runner()
        elif not self._running or self._running.done():  # It was an earlier agent's, or it failed.
            self.begin()

    def adopt(self) -> None:
        record, context = self.record, self._context
        context.stores.setups.folders.in_use.update(_kept_folders(record))
        context.in_records += sum(map(len, record.outputs.values()))
        if record.given and not record.settled and (saver := self._make_saver()):
            self._running = asyncio.create_task(self._keep_saving(saver))

    def stop(self, eviction: Eviction | None) -> None:
        if eviction and not self._stopped:
            self._evicted = True
            grace = max(eviction.grace, LEAST_GRACE)
            asyncio.get_running_loop().call_later(grace, self.outputs_unwanted.set)
        self._stopped = True

    def abandon(self) -> None:
        """Another attempt has taken its place, so nothing of this one is wanted."""
        self._abandoned = True
        if self._sending and not self._sending.cancelling():
            self._sending.cancel()

    async def save_checkpoint(self) -> None:
        if self._saver and not self._sending and not self._abandoned:
            await self._saver.save_at_rest(LAST_LOOKS)

    async def settle(self, entry: Entry) -> Entry:
        """Take its files from its slot, and return its result. Its processes must be gone.

        They are then at the gateway, unless its record says that they are `unsent`.
        """
        record, context = self.record, self._context
        await end(self._running)
        self.is_brief = self._staging_took + entry.duration < BRIEF and not self._saver
        if entry.outcome == "start-failed":
            self._preparation.set_up.note_failure(entry)
        if not record.settled and entry.outcome != "returned":
            if record.boot != context.stores.boot:
                record.changes = lost("its node went down before its files were sent")
            elif record.given and entry.outcome != "start-failed" and not self._abandoned:
                self._sending = asyncio.create_task(self._send_files(entry))
                await asyncio.wait([self._sending])
                if not self._sending.cancelled():
                    self._sending.result()
            self._keep_slot_if_wanted()
            record.settled = True
            await self._save()
        await self.clear()
        return entry._replace(**record.changes)

    async def clear(self) -> None:
        """Release what it holds, with a result or without. Its processes must be gone."""
        record, stores = self.record, self._context.stores
        await self.halt()
        await self._preparation.set_up.end()
        for name in _kept_folders(record):
            stores.setups.release(name)
        record.setup_key = record.environment_key = ""
        await self._context.clear_slot(record, later=self.is_brief)
        if stores.inspection:
            stores.inspection.forget(self)

    async def unsent(self) -> list[Source]:
        if small := self.record.outputs:
            return [Source(d, len(data), partial(io.BytesIO, data)) for d, data in small.items()]
        return await in_thread(lambda _: self._outbox().get())

    async def mark_sent(self) -> None:
        """Call this when its outputs are at the gateway, or never will be."""
        record, context = self.record, self._context
        small, record.outputs, record.unsent = record.outputs, {}, False
        context.in_records -= sum(map(len, small.values()))
        await self._save()
        if not small:
            await in_thread(lambda _: self._outbox().remove())

    def will_not_wait(self) -> bool:
        """A cancel waits while outputs move, but not for a gateway that is away or full."""
        return self.outputs_unwanted.is_set() or (self._stopped and not self._evicted)

    async def halt(self) -> None:
        await end(self._running, self._sending)

    async def _save(self) -> None:
        record, context = self.record, self._context
        with suppress(OSError):  # If this fails, a restart costs a requeue.
            if context.offline:
                await in_thread(lambda _: record.save(context.folder, durably=True))
            else:
                record.save(context.folder)

    def _outbox(self) -> Outbox:
        return Outbox(self._context.folder, self.record.position)

    async def _run(self) -> None:
        context, inspection = self._context, self._context.stores.inspection
        if context.refusal:
            return self._preparation.tell_runner(failure=context.refusal)
        if inspection and not inspection.admit(self):
            return await self._hand_back()
        exit_code = CANNOT_RUN
        try:
            failure = await self._fill_slot()
        except SetupFailed as earlier:
            failure, exit_code = str(earlier), earlier.exit_code
        except NoSpace:
            return await self._hand_back()
        except Exception as error:
            log.exception("cannot fill a slot of allocation %d", context.id)
            failure = f"its node could not fill its slot folder: {error!r}"
        if failure:
            return self._preparation.tell_runner(failure=failure, exit_code=exit_code)
        if inspection and inspection.moment == "before-start":
            inspection.show(context.id, context.keep_slot(self.record))
            return await self._hand_back()
        if saver := self._make_saver():
            await saver.take_as_saved()
        self._preparation.tell_runner()
        return await self._keep_saving(saver) if saver else None

    async def _fill_slot(self) -> str | None:
        if self.record.early:
            if await self._preparation.run_early():
                self._staging_took = 0.0
                return None
            await self._asked.wait()
        began = time.monotonic()
        await self._context.prerequisites.provide(self.record.attempt)
        if not (failure := await self._preparation.run()):
            self._staging_took = time.monotonic() - began
        return failure

    async def _hand_back(self) -> None:
        """Close the allocation, so that its tasks count as never started."""
        await asyncio.sleep(PROPAGATION_DELAY)  # The node's refusal must be heard first.
        self._context.send(Abandon())

    def _make_saver(self) -> CheckpointSaver | None:
        context, record = self._context, self.record
        # Only rank 0 saves its checkpoint, which is restored to all ranks.
        if context.grant.spec.files.checkpoint and not context.grant.rank:
            self._saver = CheckpointSaver(context, record)
        return self._saver

    async def _keep_saving(self, saver: CheckpointSaver) -> None:
        while True:
            await asyncio.sleep(self._context.grant.spec.files.checkpoint_every)
            if not self._abandoned:
                await saver.save_at_rest()

    async def _send_files(self, entry: Entry) -> None:
        changes = self.record.changes = {}
        if self._is_too_much(entry, 0):
            self._drop_streams(entry)
        elif self._keeps_outputs(entry) and not await self._send_outputs_while_wanted(entry):
            changes |= NOT_SENT
        if not self._saver or changes.get("outcome", entry.outcome) == "ok":
            return
        if (journal.TORN, entry.position) in self._context.reader.notes:
            problem = "it was stopped while writing its checkpoint, so the one before is kept"
        else:
            problem = await self._saver.save_last(give_up=lambda: self._stopped)
        if problem:
            self.record.add_detail(entry, problem)

    def _keeps_outputs(self, entry: Entry) -> bool:
        """An evicted task runs again, and only a volunteer's successes are believed."""
        unwanted = entry.outcome == "cancelled" and (self._evicted or self._context.offline)
        return bool(self._context.grant.spec.files.outputs) and not unwanted

    async def _send_outputs_while_wanted(self, entry: Entry) -> bool:
        sending, _ = await race(self._send_outputs(entry), self.outputs_unwanted.wait())
        if not sending.cancelled():
            with suppress(GaveUp):
                sending.result()
                return True
        return False

    async def _send_outputs(self, entry: Entry) -> None:
        context, record, grant = self._context, self.record, self._context.grant
        wanted, slot = await context.outputs_of(record), context.slot(record)
        run = here_if_brief if self.is_brief else in_thread
        found = await run(lambda halt: stage_out.collect(slot, wanted, halt, not grant.rank))
        problem = found.problem
        try:
            if found.manifest and not self._is_too_much(entry, sum(f.size for f in found.sources)):
                await self._store(found.sources)
                record.changes["outputs"] = found.manifest
                if grant.spec.files.outputs_wanted and entry.outcome == "ok":
                    await context.stores.cache.keep(found.sources)
        except (Refused, OSError) as error:
            problem = f"its outputs cannot be stored: {error}"
        if problem:
            record.fail(entry, problem)

    async def _store(self, sources: list[Source]) -> None:
        context, record = self._context, self.record
        # Whether a checkpoint is saved depends on whether the outputs can be stored.
        may_wait = context.in_records < MOST_IN_RECORDS and (context.offline or not self._saver)
        if may_wait and stage_out.is_little(sources):
            record.outputs = {each.digest: read_and_check(each) for each in sources}
            context.in_records += sum(each.size for each in sources)
            record.unsent = True
        elif context.offline:
            with context.stores.disk.doubling():
                await in_thread(partial(self._outbox().put, sources))
            record.unsent = True
        else:
            await context.stores.gateway.use(
                partial(stage_out.upload, sources=sources),
                context.grant.identity.user,
                give_up=self.will_not_wait,
            )

    def _is_too_much(self, entry: Entry, files: int) -> bool:
        """Whether its output passes the limit. If so, this also fails the attempt."""
        most = self._context.grant.max_output
        if most is None or entry.stdout_size + entry.stderr_size + files <= most:
            return False
        self.record.fail(entry, too_much_output(most))
        return True

    def _drop_streams(self, entry: Entry) -> None:
        """Delete the spools, so that only what fits in the result is sent."""
        sizes = {"stdout_size": len(entry.stdout), "stderr_size": len(entry.stderr)}
        self.record.changes |= {"spooled": (), **sizes}
        for stream in entry.spooled:
            with suppress(OSError):
                (self._context.folder / spool_name(entry.task, entry.attempt, stream)).unlink()

    def _keep_slot_if_wanted(self) -> None:
        context, record, inspection = self._context, self.record, self._context.stores.inspection
        chosen = inspection is not None and inspection.chose(self)
        if record.slot and (chosen or context.grant.spec.files.keep_slot):
            path = context.keep_slot(record)
            record.changes["slot"] = path.encode(errors="replace").decode()
            if inspection and chosen:
                inspection.show(context.id, path)


def _kept_folders(record: Record) -> list[str]:
    return [name for name in (record.environment_key, record.setup_key) if name]


def lost(detail: str) -> dict[str, Any]:
    return {"outcome": "lost", "detail": detail, "exit_code": None, "signal": None}
