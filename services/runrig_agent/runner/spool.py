"""One stream of a task's output: in memory while it is small and new, then on disk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runrig_agent.entry import Entry, as_detail
from runrig_shared import limits

LIVE_AFTER = 0.2  # a task that ends sooner than this after writing a little makes no file
OUTPUT_CUT = "its output was cut, as the node's disk was full"


class Output:
    def __init__(self, path: str) -> None:
        self.size = 0
        self.on_disk = 0
        self.flush_at: float | None = None
        self._path = path
        self._file: int | None = None
        self._head = b""
        self._cut = False
        self.failed = False  # the disk would not take all of it

    @property
    def spooled(self) -> bool:
        return self._file is not None

    @property
    def inline(self) -> bytes:
        return self._head if self.size <= limits.INLINE_OUTPUT else b""

    def add(self, data: bytes, now: float) -> None:
        if self._cut:
            return
        if self.size + len(data) > limits.MAX_OUTPUT:
            self._cut = True
            data = data[: limits.MAX_OUTPUT - self.size] + b"\n[runrig: output cut at its limit]\n"
        if self.spooled or self.size + len(data) > limits.INLINE_OUTPUT:
            self.flush(data)
        else:
            self.size += len(data)
            self._head += data
        if self.flush_at is None:
            self.flush_at = now + LIVE_AFTER

    def tend(self, now: float) -> bool:
        """True if it has put more on disk for live readers."""
        if not self.flush_at or now < self.flush_at:
            return False
        self.flush_at = None
        self.flush()
        return True

    def flush(self, data: bytes = b"") -> None:
        pending = self._head[self.on_disk :] + data
        try:
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            while pending:
                written = os.write(self._file, pending)
                self.on_disk += written
                pending = pending[written:]
        except OSError:
            if data:
                self._cut = self.failed = True
        self._head += data[: limits.INLINE_OUTPUT - len(self._head)]
        self.size = max(self.on_disk, len(self._head))

    def sync(self) -> None:
        if self._file is not None and self.size > limits.INLINE_OUTPUT:
            with suppress(OSError):
                os.fsync(self._file)

    def read_back(self) -> Iterator[bytes]:
        yield self._head
        if self.on_disk > len(self._head):
            with open(self._path, "rb") as file:
                file.seek(len(self._head))
                while data := file.read(1 << 16):
                    yield data

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    def discard(self) -> None:
        if self._file is not None:
            os.unlink(self._path)


class Spool(Output):
    """With a pipe of its own."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.pipe, self.task_end = os.pipe()

    def pull(self, now: float) -> bool:
        """Take what is in the pipe. False once it is closed."""
        if not (data := os.read(self.pipe, 1 << 16)):
            return False
        self.add(data, now)
        return True

    def close(self) -> None:
        os.close(self.pipe)
        super().close()


def with_outputs(entry: Entry, out: Output | None, err: Output | None) -> Entry:
    """Closes them."""
    for stream, output in (("stdout", out), ("stderr", err)):
        if output:
            fields: dict[str, Any] = {stream: output.inline, f"{stream}_size": output.size}
            if output.spooled:
                fields["spooled"] = (*entry.spooled, stream)
            if output.failed and OUTPUT_CUT not in entry.detail:
                fields["detail"] = as_detail(f"{entry.detail}; {OUTPUT_CUT}".lstrip("; "))
            entry = entry._replace(**fields)
            output.close()
    return entry
