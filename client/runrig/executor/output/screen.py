"""Shares this process's stdout and stderr among calls, so that their lines do not mix."""

import contextlib
import os
import sys
import threading

LONGEST = 1 << 20  # Past this many characters, a line is shown although it has not ended.


class Lines:
    """One stream of one call. A line with a carriage return is a progress bar, and is redrawn."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._held = ""  # It is the start of a line, and has not been shown.
        self._bar = ""  # What the unfinished line now shows, if it is a bar.

    def add(self, text: str) -> None:
        text = self._held + text
        start = text.rfind("\n") + 1
        is_bar = "\r" in text[start:] or (self._bar and not start)
        end = len(text) if is_bar or len(text) - start > LONGEST else start
        self._held = text[end:]
        self._show(text[:end])

    def flush(self) -> None:
        held, self._held = self._held, ""
        self._show(held)

    def close(self) -> None:
        """A call may leave its last line open for the next, as `print(x, end=" ")` does."""
        with _screen.lock:
            self.flush()
            if _screen.open_line is self and not self._bar:
                _screen.open_line = None

    def _show(self, text: str) -> None:
        if not text:
            return
        with _screen.lock:
            restored = ""
            if _screen.open_line is not self:
                if _screen.open_line:
                    _screen.open_line._make_way()
                is_redrawn = text.startswith("\r") and not text.startswith("\r\n")
                restored = "" if is_redrawn or self._bar.endswith("\r") else self._bar
            self._write(restored + text)
            line = (self._bar + text).rpartition("\n")[2]
            self._bar = line[max(0, line.rstrip("\r").rfind("\r")) :] if "\r" in line else ""
            self._bar = self._bar[-LONGEST:]
            _screen.open_line = self if line else None

    def _make_way(self) -> None:
        self._write("\r" + " " * len(self._bar.strip("\r")) + "\r" if self._bar else "\n")

    def _write(self, text: str) -> None:
        stream = getattr(sys, self._stream)
        with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed, or is None.
            try:
                stream.write(text)
            except UnicodeEncodeError as error:
                stream.write(text.encode(error.encoding, "replace").decode(error.encoding))
            stream.flush()


class _Screen:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.open_line: Lines | None = None  # The cursor is in the middle of its line.


def clear_bar() -> None:
    """Make way for a log record or a warning, which may be written to the same terminal."""
    with _screen.lock:
        if (line := _screen.open_line) and line._bar:
            line._make_way()
            _screen.open_line = None


def follow_latest_cell() -> None:
    """ipykernel 6 ties a thread's output to the cell that started it, until that is forgotten."""
    for stream in (sys.stdout, sys.stderr):
        for name in ("_thread_to_parent", "_thread_to_parent_header"):
            if isinstance(ties := getattr(stream, name, None), dict):
                ties.pop(threading.get_ident(), None)


_screen = _Screen()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_screen.reset)
