"""Sends a call's prints, log records and warnings to the node, in the order that they were made."""

import contextlib
import io
import json
import logging
import os
import stat
import sys
import warnings
from select import select
from time import sleep
from types import FrameType
from typing import Any, TextIO

from .wire import LOG_RECORD, WARNING

# The node takes a pipe's contents at once. If it does not, progress matters more than order.
PAUSE, MOST_PAUSES = 0.00005, 2000

_read_ends: dict[int, list[int]] = {}  # By descriptor. They only tell whether a pipe is empty.


class _Pipe(io.FileIO):
    """Stdout or stderr. The node reads two pipes, so a write waits until the other is empty."""

    def write(self, data: Any) -> int:
        _wait_until_read(3 - self.fileno())
        return super().write(data)


def _wait_until_read(number: int) -> None:
    try:
        for _ in range(MOST_PAUSES if number in _read_ends else 0):
            if not select(_read_ends[number], (), (), 0)[0]:
                return
            sleep(PAUSE)
    except OSError:  # A function has closed it.
        pass


def open_streams() -> None:
    for name, number in (("stdout", 1), ("stderr", 2)):
        with contextlib.suppress(OSError):  # Then each stream is in order only by itself.
            if stat.S_ISFIFO(os.fstat(number).st_mode):
                _read_ends[number] = [os.open(f"/dev/fd/{number}", os.O_RDONLY | os.O_NONBLOCK)]
        pipe = _Pipe(number, "w", closefd=False)
        pipe.name = f"<{name}>"
        stream = io.TextIOWrapper(pipe, "utf-8", "backslashreplace", write_through=True)
        stream.mode = "w"  # type: ignore[misc]
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _send(prefix: bytes, fields: list[Any]) -> None:
    _wait_until_read(1)
    line = prefix + json.dumps(fields, default=str).encode() + b"\n"
    while line:
        line = line[os.write(2, line) :]


class LogForwarder(logging.Handler):
    """Writes each record to stderr as a line of JSON, which the client gives to its handlers."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # This fills in `message` and `exc_text`.
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            # A library adds the same handler here as in the client, and one of the two is enough.
            here = [type(each).__name__ for each in self._logger.handlers if self._logger.parent]
            _send(LOG_RECORD, [self._logger.name, here, fields])
        except Exception:
            self.handleError(record)


class WarningForwarder:
    """It takes the place of `warnings.showwarning`, and the client then warns again."""

    def __init__(self) -> None:
        self._show_here, self._has_warned = warnings.showwarning, False

    def __call__(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if file or sys.stderr is not sys.__stderr__:  # The function wants it somewhere else.
            self._show_here(message, category, filename, lineno, file, line)
            return
        self._has_warned = True
        kinds = [(k.__module__, k.__qualname__) for k in category.__mro__ if issubclass(k, Warning)]
        where = {"file": filename, "line": lineno, "module": _module_of(filename), "kinds": kinds}
        _send(WARNING, [category.__name__, str(message), where])

    def forget(self) -> None:
        """Let the next call give the same warnings. The client decides which are repeats."""
        if self._has_warned:
            self._has_warned = False
            with (
                warnings.catch_warnings()
            ):  # Python forgets them when the filters may have changed.
                pass


def _module_of(filename: str) -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return frame.f_globals.get("__name__") if frame else None
