"""Tracks which calls are unsent, sent and started. Its user must hold the pool's lock."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from runrig.executor.calls import Call, CallFuture, Outcome, state_of
from runrig.executor.pickling.blobs import Blob, Blobs
from runrig.executor.pickling.futures import Address, Parent
from runrig_shared import limits
from runrig_shared.answers.jobs import Counts
from runrig_shared.job.index_ranges import IndexSet

# No more are in the job at once.
MAX_SENT, MAX_SENT_BYTES = limits.BACKLOG // 2, 128 << 20
MAX_CHILDREN_SENT = limits.MAX_AWAITING // 2  # Calls with parents have a limit of their own.
BATCH, BATCH_BYTES, BATCH_UPLOAD = 5000, 4 << 20, limits.RUN_BYTES


class Batch(NamedTuple):
    calls: list[Call]
    edges: list[tuple[int, int, int]]  # A place in `calls`, and the address of a parent.
    failed: list[Call]  # These were finished instead, as a parent failed before any job had it.


class Ledger:
    def __init__(self, blobs: Blobs) -> None:
        self.unsent: deque[Call] = deque()  # Some may have been cancelled since.
        self.sent: dict[int, Call] = {}
        self.unsettled = 0  # All of those, and the calls whose owners are being told.
        self.unsent_bytes = 0  # Of their blobs.
        self.children_sent = 0
        self.sends_all = False  # The client is leaving, so nothing is to wait for room.
        self.running = 0  # As the job last said.
        self._ended: Counter[str] = Counter()
        self._blobs = blobs
        self._sent_bytes = 0
        self._next = self._started_below = 1

    def add(self, calls: list[Call]) -> None:
        self.unsent += calls
        self.unsettled += len(calls)
        for call in calls:
            for blob in call.packed.blobs:
                if blob.unsent and not blob.counted:
                    blob.counted = True
                    self.unsent_bytes += blob.size

    def release(self, blob: Blob) -> None:
        if blob.counted:
            blob.counted = False
            self.unsent_bytes -= blob.size

    @property
    def can_send(self) -> bool:
        while self.unsent and self.unsent[0].done:
            self.unsent.popleft()
        children = self.children_sent
        has_room = len(self.sent) - children < MAX_SENT and children < MAX_CHILDREN_SENT
        has_room = has_room and self._sent_bytes < MAX_SENT_BYTES
        return bool(self.unsent) and (has_room or self.sends_all)

    def peek(self, job: int) -> tuple[int, set[Blob]]:
        """Return the size of the next batch, and those of its blobs that the job lacks."""
        blobs: set[Blob] = set()
        count = size = upload = parents = 0
        for call in self.unsent:
            new = () if call.done else [each for each in call.packed.blobs if each.job != job]
            parents += len(call.packed.parents)
            if count and (len(blobs) + len(new) > limits.MAX_BLOBS or parents > limits.MAX_PARENTS):
                break
            if new:
                upload += sum(each.size for each in set(new) - blobs if each.unsent)
                blobs.update(new)
            count, size = count + 1, size + len(call.packed.item)
            if count == BATCH or size >= BATCH_BYTES or upload >= BATCH_UPLOAD:
                break
        return count, blobs

    def send(self, count: int, job: int, blobs: set[Blob]) -> Batch:
        """Number the batch now, because a result can overtake the gateway's reply."""
        batch = Batch([], [], [])
        numbered: dict[object, Address] = {}
        for _ in range(min(count, len(self.unsent))):
            call = self.unsent[0]
            if not call.done:
                if any(each.job != job and each not in blobs for each in call.packed.blobs):
                    break  # It was taken back after `peek`.
                parents = {each: each.address or numbered.get(each) for each in call.packed.parents}
                if parents and (cause := _failure_among(parents)) is not None:
                    batch.failed.extend(self.finish([call], cause))
                elif None in parents.values():
                    break
                else:
                    batch.edges.extend([(len(batch.calls), *a) for a in parents.values() if a])
                    batch.calls.append(call)
                    numbered[call.owner] = job, self._number(call)
            self.unsent.popleft()
        return batch

    def _number(self, call: Call) -> int:
        call.index, self._next = self._next, self._next + 1
        self.sent[call.index] = call
        self._sent_bytes += len(call.packed.item)
        self.children_sent += bool(call.packed.parents)
        return call.index

    def mark_started(self, below: int, running: list[int]) -> None:
        """Calls go to the nodes in order, apart from those with parents."""
        for index in range(self._started_below, min(below, self._next)):
            if (call := self.sent.get(index)) and not (call.recalled or call.packed.parents):
                self.start(call)
        self._started_below = max(self._started_below, min(below, self._next))
        for call in filter(None, map(self.sent.get, running)):
            if not call.recalled:
                self.start(call)

    def start(self, call: Call) -> None:
        if not call.started:
            call.started = True
            if isinstance(call.owner, CallFuture):
                call.owner.start()

    def among(self, tasks: IndexSet) -> list[Call]:
        return [self.sent[index] for index in tasks.among(self.sent)]

    def take_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            self._leave(call)
            call.recalled = False
            self.unsent.appendleft(call)

    def finish(self, calls: Iterable[Call], outcome: Outcome) -> list[Call]:
        """Give unfinished calls this outcome, and return them, for their owners to be told."""
        finished = [call for call in calls if not call.done]
        for call in finished:
            for blob in call.packed.blobs:
                if blob.counted:
                    self.release(blob)
                    self._blobs.discard(blob)
            self.answer(call, outcome)
        return finished

    def answer(self, call: Call, outcome: Outcome) -> None:
        self._leave(call)
        call.outcome, call.done = outcome, True
        self._ended[state_of(outcome)] += 1

    def counts(self) -> Counts:
        pending = [call for call in self.everything() if not call.done]
        # A call that has gone to a node may still be waiting there.
        running, ended = min(self.running, sum(call.started for call in pending)), self._ended
        return Counts(
            total=len(pending) + ended.total(),
            waiting=len(pending) - running,
            running=running,
            succeeded=ended["succeeded"],
            failed=ended["failed"],
            cancelled=ended["cancelled"],
        )

    def everything(self) -> list[Call]:
        return [*self.sent.values(), *self.unsent]

    def restart(self) -> None:
        """Number the calls from 1 again, for another job."""
        self._next = self._started_below = 1

    def _leave(self, call: Call) -> None:
        if self.sent.pop(call.index, None):
            self._sent_bytes -= len(call.packed.item)
            self.children_sent -= bool(call.packed.parents)
        call.index = 0


def _failure_among(parents: dict[Parent[Any], Address | None]) -> BaseException | None:
    failures = (each.failure() for each, address in parents.items() if address is None)
    return next((each for each in failures if each is not None), None)
