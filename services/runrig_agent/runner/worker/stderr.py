"""A worker's stderr, with what its function prints: it belongs to the item in hand, or the next."""

import re

from runrig_agent.attempt_queue import Queued
from runrig_agent.runner.process.spool import Output
from runrig_agent.runner.process.task import spool_path
from runrig_shared.job.process import print_marks
from runrig_shared.units import format_size

KEPT = 64 << 10  # Of output that no item has yet, this much of each end is kept.
LAST_LINES = 5

_FRAMES = re.compile(
    r"^(Traceback \(most recent call last\):|  File \".*(\n    .*)*|\s+at .*)$", re.M
)


class ItemStream:
    def __init__(self, folder: str) -> None:
        self.output: Output | None = None  # It is made only for an item that has some.
        self._folder = folder
        self._queued: Queued | None = None
        self._head = self._tail = b""
        self._dropped = 0

    def add(self, data: bytes, now: float) -> None:
        if self._queued:
            if not self.output:
                self.output = Output(spool_path(self._folder, self._queued, "stderr"))
            self.output.add(data, now)
            return
        room = KEPT - len(self._head)
        self._head, tail = self._head + data[:room], self._tail + data[room:]
        self._dropped += max(0, len(tail) - KEPT)
        self._tail = tail[-KEPT:]

    def say(self, text: str, now: float) -> None:
        self.add(f"[runrig: {text}]\n".encode(errors="replace"), now)

    def last_lines(self, most: int) -> str:
        """Return the end of what is kept, as one line of `most` characters with no stack frames."""
        text = print_marks.remove(self._head + self._tail)[-4 * most :].decode(errors="replace")
        lines = [line.strip() for line in _FRAMES.sub("", text).splitlines() if line.strip()]
        return " | ".join(lines[-LAST_LINES:])[-most:]

    def begin(self, queued: Queued, now: float) -> None:
        self._queued = queued
        if self._head:
            self.add(self._head, now)
            if self._dropped:
                self.add(b"\n", now)
                self.say(f"{format_size(self._dropped)} left out", now)
            self.add(self._tail, now)
            self._head, self._tail, self._dropped = b"", b"", 0

    def end(self) -> Output | None:
        output, self.output, self._queued = self.output, None, None
        return output

    def take_back(self) -> None:
        """Keep this output for the next item, as this one never reached the worker."""
        if output := self.end():
            output.copy_to(self.add)
            output.discard()
