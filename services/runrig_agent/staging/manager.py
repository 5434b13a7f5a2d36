"""Stands between one allocation's journal and the core, where its attempts have files.

It fills the slots that the runner asks for, and holds each result back until its files are at the
gateway. Slots follow one another, so an allocation has the large files of one attempt at a time.
While attempts are brief and their files small, it fills the next slots before they are asked for.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from runrig_agent.attempt_queue import AttemptQueue, Queued
from runrig_agent.core.messages import Journalled
from runrig_agent.ipc import journal
from runrig_agent.ipc.entry import NOTICES, Entry
from runrig_agent.staging import record
from runrig_agent.staging.attempt import Attempt, lost
from runrig_agent.staging.context import Context
from runrig_agent.staging.sending import Sender
from runrig_agent.system.threads import end, in_thread
from runrig_shared.events.orchestrator import Order
from runrig_shared.job.grant import Grant

POLL_EVERY = 0.05
EARLY_SECONDS, MOST_EARLY = (
    0.3,
    100,
)  # Slots are filled for so much work ahead, and no more of them.

log = logging.getLogger("runrig.agent")


def is_needed(grant: Grant) -> bool:
    files = grant.spec.files
    goes_in = files.inputs or files.setup or grant.app_files or grant.item_inputs
    from_jobs = files.input_from or files.gathered
    goes_in = goes_in or bool(grant.spec.execution.image or grant.spec.execution.secret_names)
    comes_out = files.outputs or files.checkpoint or files.keep_slot
    return bool(goes_in or from_jobs or comes_out or grant.max_output is not None)


def _may_fill_early(context: Context) -> bool:
    """A setup needs the runner, and these others must have the slot of one attempt at a time."""
    files = context.grant.spec.files
    is_plain = not (files.setup or files.ship or files.checkpoint or files.keep_slot)
    return is_plain and not (files.environment or context.offline or context.stores.inspection)


class StagingManager:
    def __init__(self, context: Context, post: Callable[[Journalled], None]) -> None:
        self.context, self._post = context, post
        self._attempts: dict[int, Attempt] = {}  # The key is the position.
        self._first = context.reader.count  # It is the number of `_settled[0]`.
        self._settled: deque[Entry] = deque()  # They stay until they are confirmed.
        self._unsettled: deque[Entry] = deque()
        self._sender = Sender(context, self._release)
        self._queue = AttemptQueue()  # The runner has not reached these yet.
        self._reached = -1  # It is the last position that the runner has asked for or started.
        self._early = 0  # So many of the queue are to have their slots ready.
        self._end: str | None = None
        self._ended = False
        self._asked: int | None = None
        self._wake = asyncio.Event()
        self._serving = asyncio.create_task(self._serve())

    def adopt(self, entries: list[Entry], ending: str | None) -> None:
        """What was settled before is ready at once, as the first snapshot may confirm it."""
        records = self._adopt_records()
        self.take(entries, ending)
        while self._unsettled:
            entry = self._unsettled[0]
            found = None if entry.outcome in NOTICES else records.get(entry.position)
            if found and (found.unsent or not found.settled):
                break
            self._settled.append(entry._replace(**found.changes) if found else _unknown(entry))
            self._unsettled.popleft()

    def take(self, entries: list[Entry], ending: str | None) -> None:
        """Call this after each read of the journal."""
        reader = self.context.reader
        ran = [each.position for each in entries if each.outcome != "returned"]
        ran += filter(None, (reader.running, reader.waiting and reader.waiting.position))
        self._reached = max([self._reached, *ran])
        self._drop_reached()
        self._unsettled += entries
        self._end = ending
        self.context.noted.set()
        self._wake.set()

    def recover(self) -> Journalled:
        ending = self._end if self._ended else None
        return Journalled(self.context.id, self._first, list(self._settled), ending)

    def obey(self, order: Order) -> None:
        context, known = self.context, self._queue.next_position
        context.inputs.sources.obey(order)
        if not context.grant.spec.tasks.worker:
            self._queue.obey(order)
            self._drop_reached()
            self._wake.set()
            if not context.offline and (self._asked is not None or len(order.positions) > 1):
                context.inputs.read_ahead(q for q in self._queue.waiting if q.position >= known)
        attempts = self._sender.attempts() | self._attempts if order.stop else {}
        for position in order.stop:
            if attempt := attempts.get(position):
                attempt.stop(order.eviction)

    def abandon(self) -> None:
        for attempt in self._attempts.values():
            attempt.abandon()
        self._sender.abandon()

    def trim(self, confirmed: int) -> None:
        while self._settled and self._first < confirmed:
            self._first += 1
            if (entry := self._settled.popleft()).outcome not in NOTICES:
                with suppress(OSError):
                    record.erase(self.context.folder, entry.position)

    async def save_checkpoint(self) -> None:
        """Save for an agent that is stopping. If the task is stopping too, wait for its result."""
        reader = self.context.reader
        if not self.context.grant.spec.files.checkpoint:
            return
        for attempt in list(self._attempts.values()):
            await attempt.save_checkpoint()
        while True:
            await asyncio.sleep(POLL_EVERY)
            stopping = not self._end and (journal.STOPPING, reader.running) in reader.notes
            if not stopping and not self._unsettled:
                return

    async def close(self) -> None:
        """Stop working, and leave everything as it is for the next agent."""
        await asyncio.gather(end(self._serving), *(each.halt() for each in self._attempts.values()))
        await asyncio.gather(self._sender.close(), self.context.inputs.stop_reading_ahead())

    def slots(self) -> dict[int, str]:
        """Return the slot folders in use, by position."""
        return {at: each.record.slot for at, each in self._attempts.items() if each.record.slot}

    def _adopt_records(self) -> dict[int, record.Record]:
        records = {each.position: each for each in record.load(self.context.folder)}
        for position, each in records.items():
            self._attempts[position] = Attempt(self.context, each)
            self._attempts[position].adopt()
        return records

    def _release(self, entries: list[Entry]) -> None:
        self._post(Journalled(self.context.id, self._first + len(self._settled), entries))
        self._settled += entries

    async def _serve(self) -> None:
        for entry in list(self._settled):
            if entry.outcome not in NOTICES:
                await self._clear(entry.position)
        while True:
            while self._unsettled:
                entry = self._unsettled[0]
                attempt = None if entry.outcome in NOTICES else self._attempts.get(entry.position)
                entry = await self._settle(entry)
                self._unsettled.popleft()
                if attempt and entry.outcome != "returned":
                    fit = int(EARLY_SECONDS / max(entry.duration, EARLY_SECONDS / MOST_EARLY))
                    self._early = fit if attempt.was_light and _may_fill_early(self.context) else 0
                self._sender.put(entry, attempt, is_busy=len(self._queue.waiting) > 1)
            if self._end:
                break
            self._fill_slot_if_asked()
            self._fill_slots_early()
            self._wake.clear()
            await self._wake.wait()
        await self._finish()

    def _fill_slot_if_asked(self) -> None:
        if (waiting := self.context.reader.waiting) and waiting.position != self._asked:
            self._asked = waiting.position
            if not (attempt := self._attempts.get(waiting.position)):
                self._begin(waiting)
            elif attempt.record.early:
                attempt.ask()

    def _fill_slots_early(self) -> None:
        for queued in islice(self._queue.waiting, self._early):
            if queued.position not in self._attempts:
                self._begin(queued, early=True)

    def _begin(self, queued: Queued, early: bool = False) -> None:
        begun = record.Record(*queued, self.context.stores.boot, early=early)
        self._attempts[queued.position] = Attempt(self.context, begun)
        self._attempts[queued.position].begin()

    def _drop_reached(self) -> None:
        """A snapshot repeats attempts that have run, until their results are confirmed."""
        while self._queue.waiting and self._queue.waiting[0].position <= self._reached:
            self._queue.pop()

    async def _finish(self) -> None:
        context = self.context
        for position in list(self._attempts):
            await self._clear(position)
        await self._sender.finish()
        await context.remove_old_slots()
        await context.inputs.stop_reading_ahead()
        context.inputs.release()
        await in_thread(lambda _: context.copies.clear())
        self._ended = True
        self._post(Journalled(context.id, self._first + len(self._settled), [], self._end))

    async def _settle(self, entry: Entry) -> Entry:
        if entry.outcome in NOTICES or (attempt := self._attempts.get(entry.position)) is None:
            return _unknown(entry)
        try:
            return await attempt.settle(entry)
        except Exception as error:
            log.exception("cannot empty a slot of allocation %d", self.context.id)
            attempt.record.changes = lost(f"its node could not send its files: {error!r}"[:1000])
            return entry._replace(**attempt.record.changes)
        finally:
            if not self._serving.cancelling():
                await self._clear(entry.position)

    async def _clear(self, position: int) -> None:
        if attempt := self._attempts.get(position):
            with suppress(OSError):
                await attempt.clear()
            del self._attempts[position]
        self.context.inputs.sources.forget(position)
        notes = self.context.reader.notes
        notes -= {note for note in notes if note[1] == position}


def _unknown(entry: Entry) -> Entry:
    """Settle an entry with no record: it was confirmed, got no slot, or its record was lost."""
    if entry.outcome in ("returned", "start-failed", *NOTICES):
        return entry
    return entry._replace(**lost("its node lost track of its files"))
