"""One stream of a task's output: in memory while it is small and new, then on disk."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Literal

from runrig_agent.ipc.entry import Entry, with_cut
from runrig_agent.runner.process.masking import Masker
from runrig_agent.runner.process.pipes import READ
from runrig_shared import limits
from runrig_shared.files import disk_space
from runrig_shared.job.causes import Cause
from runrig_shared.units import format_size

LIVE_AFTER = 0.2  # A task that ends sooner than this after writing a little makes no file.
GATHER = 128 << 10  # Most programs write 4K or 8K at a time, and the disk gets more at once.
TAIL = 64 << 10  # A stream that is cut keeps this much of its end.


class Output:
    """Once the stream nears its limit, or the disk its reserve, only its tail is kept, in memory.

    `finish` appends that tail, after a line that says how much is missing, if anything is.
    """

    def __init__(self, path: str) -> None:
        self.on_disk = 0
        self.flush_at: float | None = None
        self.failed = False  # Part of it has been dropped.
        self.cut_by: Literal["disk", "limit"] | None = None  # It is why writing stopped.
        self._path = path
        self._file: int | None = None
        self._head = self._tail = b""
        self._gathered = bytearray()  # It follows the head, and what is on disk.
        self._dropped = 0

    @property
    def size(self) -> int:
        return max(self.on_disk, len(self._head)) + len(self._gathered)

    @property
    def spooled(self) -> bool:
        return self._file is not None

    @property
    def inline(self) -> bytes:
        return self._head if self.size <= limits.INLINE_OUTPUT else b""

    @property
    def reason(self) -> str:
        """Why it was cut, for people to read."""
        if self.cut_by == "disk":
            return "its node's disk was full"
        return f"it passed the limit of {format_size(limits.MAX_OUTPUT)}"

    def add(self, data: bytes, now: float) -> None:
        if room := limits.INLINE_OUTPUT - len(self._head):
            self._head, data = self._head + data[:room], data[room:]
        if len(self._gathered) + len(data) >= GATHER or self.cut_by:
            self._spill(data)
        else:
            self._gathered += data
        if self.flush_at is None:
            self.flush_at = now + LIVE_AFTER

    def _spill(self, more: bytes = b"") -> None:
        data = b"".join((self._gathered, more)) if self._gathered else more
        self._gathered.clear()
        if data and not self.cut_by:
            data = self._store(data)
        if data:
            tail = self._tail + data
            self._dropped += max(0, len(tail) - TAIL)
            self._tail, self.failed = tail[-TAIL:], self._dropped > 0

    def tend(self, now: float) -> bool:
        """Flush if that is due. Return True if there is more on disk for live readers."""
        if not self.flush_at or now < self.flush_at:
            return False
        self.flush_at = None
        self._spill()
        self._write()
        return True

    def finish(self) -> None:
        """The tail may go into the disk's reserve, as it is small and often holds the error."""
        self._spill()
        tail, self._tail = self._tail, b""
        if self._dropped and tail:
            mark = f"\n[runrig: {format_size(self._dropped)} left out here, as {self.reason}]\n"
            tail = mark.encode() + tail
        if tail and self._write(tail):
            self.failed, self.cut_by = True, "disk"

    def _store(self, data: bytes) -> bytes:
        """Write to disk within the limits, and return what could not be written."""
        room = max(0, limits.MAX_OUTPUT - TAIL - self.size)
        if disk_space.spare(os.path.dirname(self._path)) < len(data):
            unwritten = data
        else:
            unwritten = self._write(data[:room]) + data[room:]
        if len(unwritten) > max(0, len(data) - room):
            self.cut_by = "disk"
        elif unwritten:
            self.cut_by = "limit"
        return unwritten

    def _write(self, data: bytes = b"") -> bytes:
        """Write the rest of the head and then `data`. Return the part of `data` that failed."""
        pending = self._head[self.on_disk :] + data
        with suppress(OSError):
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            while pending:
                written = os.write(self._file, pending)
                self.on_disk += written
                pending = pending[written:]
        return pending[max(0, len(pending) - len(data)) :]

    def sync(self) -> None:
        if self._file is not None and self.size > limits.INLINE_OUTPUT:
            with suppress(OSError):
                os.fsync(self._file)

    def copy_to(self, add: Callable[[bytes, float], None]) -> None:
        """Give all that it holds to the `add` of another stream."""
        add(self._head, 0)
        if self.on_disk > len(self._head):
            with open(self._path, "rb") as file:
                file.seek(len(self._head))
                while data := file.read(READ):
                    add(data, 0)
        add(self._tail + self._gathered, 0)

    def last(self, size: int) -> bytes:
        """Return its end. Call `finish` first."""
        if self.on_disk <= len(self._head):
            return self._head[-size:]
        with open(self._path, "rb") as file:
            file.seek(max(0, self.on_disk - size))
            return file.read()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    def discard(self) -> None:
        """Close its file, and delete it."""
        if self._file is not None:
            os.unlink(self._path)
            os.close(self._file)
            self._file = None


class Spool(Output):
    """Output that is read from a pipe of its own."""

    def __init__(self, path: str, secrets: Collection[str] = ()) -> None:
        super().__init__(path)
        self.pipe, self.task_end = os.pipe()
        self.masker = Masker(secrets) if secrets else None

    def renew_pipe(self) -> None:
        """Let a second command go on writing, once the first has closed its end."""
        os.close(self.pipe)
        self.pipe, self.task_end = os.pipe()

    def pull(self, now: float) -> bool:
        """Take what is in the pipe. Return False once it is closed."""
        data = os.read(self.pipe, READ)
        self.take(data, now)
        return bool(data)

    def take(self, data: bytes, now: float) -> None:
        """No data means that the command has ended, so nothing more need be held back."""
        if shown := self.masker.feed(data) if self.masker else data:
            self.add(shown, now)

    def close(self) -> None:
        os.close(self.pipe)
        super().close()


def describe(entry: Entry, stream: str, output: Output) -> Entry:
    """Add a stream that has ended to an entry."""
    output.finish()
    inline, size = output.inline, output.size
    spooled = (*entry.spooled, stream) if output.spooled else entry.spooled
    if stream == "stdout":
        cause = Cause.DISK_FULL if output.failed and output.cut_by == "disk" else entry.cause
        entry = entry._replace(spooled=spooled, stdout=inline, stdout_size=size, cause=cause)
    else:
        entry = entry._replace(spooled=spooled, stderr=inline, stderr_size=size)
    return with_cut(entry, stream, output.reason) if output.failed else entry


def with_outputs(entry: Entry, out: Output | None, err: Output | None) -> Entry:
    """Add both streams to an entry, and close them."""
    for stream, output in (("stdout", out), ("stderr", err)):
        if output:
            entry = describe(entry, stream, output)
            output.close()
    return entry
