"""Keeps an allocation's attempts that have no result on disk, so that they outlast its runner."""

from collections.abc import Iterable
from pathlib import Path

from runrig_agent.attempt_queue import AttemptQueue, Queued, SavedQueue
from runrig_agent.ipc.entry import NOTICES, Entry
from runrig_shared.events.orchestrator import Order
from runrig_shared.files.private_files import write_private
from runrig_shared.messaging.codec import pack, unpack

FORMAT = 1

_NAME = "backlog"


class Backlog:
    def __init__(self, folder: Path) -> None:
        self._folder, self._queue, self._changed = folder, AttemptQueue(), False
        self._unwanted: list[Queued] = []  # Recalled or cancelled, but still owed a result.

    @classmethod
    def load(cls, folder: Path) -> "Backlog | None":
        backlog = cls(folder)
        try:
            record = unpack((folder / _NAME).read_bytes())
            if record.pop("format") > FORMAT:
                return None
            saved = SavedQueue(**record)
            backlog._unwanted = backlog._queue.restore(saved)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None
        return backlog

    def attempts(self) -> dict[int, Queued]:
        """Return the attempts that have no result, by position and in order."""
        return {each.position: each for each in sorted((*self._queue.waiting, *self._unwanted))}

    def obey(self, order: Order) -> None:
        self._unwanted += self._queue.obey(order).returned
        self._changed = True

    def abandon(self) -> None:
        self._queue.abandon()
        self._unwanted, self._changed = [], True

    def remove_finished(self, entries: Iterable[Entry]) -> None:
        if finished := {entry.position for entry in entries if entry.outcome not in NOTICES}:
            self._queue.remove(finished)
            self._unwanted = [each for each in self._unwanted if each.position not in finished]
            self._changed = True

    def snapshot(self) -> SavedQueue:
        queue, unwanted = self._queue, [each.position for each in self._unwanted]
        attempts = list(self.attempts().values())
        return SavedQueue(attempts, queue.next_position, unwanted, queue.closed, queue.time_limit)

    def save(self) -> None:
        """Call this before a runner hears of an attempt, and before the journal drops a result."""
        if self._changed:
            record = {"format": FORMAT, **self.snapshot()._asdict()}
            write_private(self._folder / _NAME, pack(record))
            self._changed = False
