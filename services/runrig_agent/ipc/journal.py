"""An allocation's journal: what its runner started, how each attempt ended, and its own end.

It is a run of msgpack lists, in segments named for the number of their first result, so that
confirmed results can be deleted while the runner goes on. It is the only way that results reach
the agent, so an agent that restarts reads them as it always does.
"""

import os
from typing import TYPE_CHECKING, Literal

import msgpack

from runrig_agent.attempt_queue import Queued
from runrig_agent.ipc.entry import NOTICES, Entry

if TYPE_CHECKING:
    Record = (
        tuple[Literal["result"], *Entry]
        | tuple[Literal["start"], int, str | None]
        | tuple[Literal["slot"], str | None]
        | tuple[Literal["wait"], int, *Queued]
        | tuple[Literal["note"], str, int]
        | tuple[Literal["end"], str, bool]
        | tuple[Literal["next", "again"]]
    )

SEGMENT_BYTES = 1 << 20
# Notes on an attempt: it is being stopped with its machine; it was stopped while it was writing
# its checkpoint.
STOPPING, TORN = "stopping", "torn"

_PREFIX = "journal."
_APPENDING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def set_up(folder: str) -> str:
    """Return the note which says that a setup has succeeded."""
    return f"set-up {folder}"


def packer() -> msgpack.Packer:
    return msgpack.Packer(unicode_errors="surrogateescape")


def unpacker() -> msgpack.Unpacker:
    return msgpack.Unpacker(use_list=False, unicode_errors="surrogateescape")


def _segments(folder: str) -> list[int]:
    names = os.listdir(folder)
    return sorted(int(name.removeprefix(_PREFIX)) for name in names if name.startswith(_PREFIX))


def _segment(folder: str, first: int) -> str:
    return os.path.join(folder, f"{_PREFIX}{first}")


class Writer:
    def __init__(self, folder: str, results: int = 0, durable: bool = False) -> None:
        """Start a journal, or continue one that has `results` and that a reader has reopened."""
        self._folder, self._durable = folder, durable
        self._pack = packer().pack
        self._results, self._size = results, 0
        self._file = self._open(_segments(folder)[-1] if results else 0)

    def started(self, position: int, slot: str | None) -> None:
        self._append(("start", position, slot))
        self._sync()

    def lasting_slot(self, slot: str | None) -> None:
        """Record a slot that no result frees, such as a worker's."""
        self._append(("slot", slot))

    def waits(self, queued: Queued) -> None:
        """Ask the agent to fill this attempt's slot."""
        self._append(("wait", os.getpid(), *queued))

    def note(self, what: str, position: int) -> None:
        self._append(("note", what, position))

    def result(self, *entries: Entry) -> None:
        self._write(b"".join([self._pack(("result", *entry)) for entry in entries]))
        self._results += len(entries)
        self._sync()
        if self._size >= SEGMENT_BYTES:
            full, self._file, self._size = self._file, self._open(self._results), 0
            os.write(full, self._pack(("next",)))
            if self._durable:
                os.fdatasync(full)
            os.close(full)

    def end(self, how: str, reusable: bool) -> None:
        self._append(("end", how, reusable))
        os.close(self._file)

    def _open(self, first: int) -> int:
        return os.open(_segment(self._folder, first), _APPENDING, 0o600)

    def _sync(self) -> None:
        """A runner that goes on after a crash must not reuse a result's number."""
        if self._durable:
            os.fsync(self._file)

    def _append(self, record: "Record") -> None:
        self._write(self._pack(record))

    def _write(self, data: bytes) -> None:
        if os.write(self._file, data) < len(data):
            raise OSError("the journal's disk is full")
        self._size += len(data)


class Reader:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._kept = _segments(folder)[:1] or [0]
        self._file: int | None = None
        self._records = unpacker()
        # They are the offsets of this segment, and of the end of the last whole record.
        self._began = self._sound = 0
        self.count = self._kept[0]  # It is the number of the next result.
        self.running: int | None = None  # This position has started and has no result yet.
        self.slot: str | None = None  # It is the running attempt's slot folder.
        self.lasting_slot: str | None = None
        self.waiting: Queued | None = None  # It was the last to ask for a slot.
        self.runner = 0  # Its pid is known once it has asked for a slot.
        self.notes: set[tuple[str, int]] = set()  # The agent removes those it has used.
        self.end: str | None = None
        self.reusable = False
        self.damaged = False

    def read(self) -> list[Entry]:
        """Return the results written since the last call. What follows damage is ignored."""
        entries: list[Entry] = []
        while not self.damaged and (data := self._more()):
            self._records.feed(data)
            try:
                for record in self._records:
                    self._take(record, entries)
                    self._sound = self._records.tell()
            except (ValueError, TypeError, msgpack.UnpackException):
                self.damaged = True
        return entries

    def reopen(self, *entries: Entry, end: str | None = None) -> None:
        """Cut off a torn record and add these entries, so that a new runner can go on. The old
        runner must be dead and the journal fully read. This reader cannot be used afterwards."""
        records = [("again",), *(("result", *entry) for entry in entries)]
        if end:
            records.append(("end", end, False))
        for first in _segments(self._folder):
            if first > self._kept[-1]:
                os.unlink(_segment(self._folder, first))
        with open(os.open(_segment(self._folder, self._kept[-1]), _APPENDING, 0o600), "ab") as file:
            file.truncate(self._sound - self._began)
            file.writelines(map(packer().pack, records))

    def trim(self, confirmed: int) -> None:
        while len(self._kept) > 1 and self._kept[1] <= confirmed:
            os.unlink(_segment(self._folder, self._kept.pop(0)))

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _more(self) -> bytes:
        if self._file is None:
            try:
                self._file = os.open(_segment(self._folder, self._kept[-1]), os.O_RDONLY)
            except FileNotFoundError:
                return b""
        return os.read(self._file, 1 << 17)

    def _take(self, record: "Record", entries: list[Entry]) -> None:
        match record:
            case ("result", *_):
                entries.append(entry := Entry(*record[1:]))
                self.count += 1
                if entry.outcome in NOTICES:
                    return
                if entry.position == self.running:
                    self.running = self.slot = None
                if self.waiting and entry.position == self.waiting.position:
                    self.waiting = None
            case ("start", position, slot):
                self.running, self.slot = position, slot
            case ("slot", slot):
                self.lasting_slot = slot
            case ("wait", runner, position, task, attempt, item):
                self.runner, self.waiting = runner, Queued(position, task, attempt, item)
            case ("note", what, position):
                self.notes.add((what, position))
            case ("end", how, reusable):
                self.end, self.reusable = how, reusable
            case ("next",):
                self.close()
                self._kept.append(self.count)
                self._began = self._records.tell()
            case ("again",):
                self.running = self.slot = self.waiting = None
                self.notes.clear()
            case _:
                raise ValueError(record)
