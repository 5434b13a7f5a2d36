"""Text files as people save them: any line ends, and any encoding that a BOM names."""

import codecs
import contextlib
import io
import os
import select
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TextIO

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.units import format_size

_MARKS = (  # the longer first: UTF-32's mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "compressed",
}


class Pipe(io.RawIOBase):
    """Lets its reader deal with what has come, before it waits for more."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.before_waiting: Callable[[], None] = lambda: None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        watched = [self._descriptor]
        if sys.platform == "win32" or not select.select(watched, [], [], 0)[0]:
            self.before_waiting()
            if sys.platform != "win32":  # another process may have made it non-blocking
                select.select(watched, [], [])
        data = os.read(self._descriptor, len(buffer))
        buffer[: len(data)] = data
        return len(data)


class TextFile:
    """Unless it is a `Pipe`, it can be read again, so that it is checked whole before use."""

    def __init__(self, name: str, file: BinaryIO | Pipe) -> None:
        self.name, self.pipe = name, file if isinstance(file, Pipe) else None
        self._file: BinaryIO = io.BufferedReader(file) if isinstance(file, Pipe) else file
        self._encoding = "" if self.pipe else self._encoding_of(self._file.read(4))

    def _encoding_of(self, start: bytes) -> str:
        for mark, kind in _NOT_TEXT.items():
            if start.startswith(mark):
                raise BadInput(f"{self.name} is {kind}, not text: save it as plain text or CSV")
        return next((each for mark, each in _MARKS if start.startswith(mark)), "utf-8-sig")

    def check_length(self) -> None:
        with self._text() as text:
            count = 0
            while block := text.read(1 << 20):
                if (count := count + block.count("\n")) > limits.MAX_LINES:
                    raise BadInput(f"{self.name} is past the limit of {limits.MAX_LINES:,} lines")

    def lines(self, longest: int = limits.MAX_ITEM_BYTES) -> Iterator[str]:
        """Each line, ending in a plain newline unless it is the last."""
        with self._text() as text:
            for number, line in enumerate(iter(lambda: text.readline(longest + 2), ""), 1):
                if not line.isascii() or "\0" in line or len(line) > longest:
                    line = self._checked(number, line, longest)
                yield line if line[-1:] != "\x1a" else line[:-1]  # DOS's end of file

    def _checked(self, number: int, line: str, longest: int) -> str:
        where = f"{self.name}, line {number}"
        if "\0" in line:
            raise BadInput(
                f"{where} holds a NUL: it is binary, UTF-16 with no BOM, or from -print0. "
                "Give UTF-8 text, with an item on each line"
            )
        try:
            size = len(line.rstrip("\n").encode())
        except UnicodeEncodeError as error:
            byte = ord(line[error.start]) & 0xFF
            raise BadInput(
                f"{where} is not UTF-8 (byte 0x{byte:02x}): save the file as UTF-8"
            ) from None
        if size > longest:
            raise BadInput(f"{where} is past the limit of {format_size(longest)}")
        return line.removeprefix("\ufeff")  # from files that were joined

    @contextlib.contextmanager
    def _text(self) -> Iterator[TextIO]:
        if self.pipe and isinstance(self._file, io.BufferedReader):
            self._encoding = self._encoding_of(self._file.peek(4))
        else:
            self._file.seek(0)
        text = io.TextIOWrapper(self._file, self._encoding, "surrogateescape")
        try:
            yield text
        except UnicodeError as error:
            raise BadInput(f"{self.name} is not whole {self._encoding.upper()}: {error}") from None
        finally:
            if not self._file.closed:
                text.detach()


@contextlib.contextmanager
def open_text(path: str, streamed: bool = False) -> Iterator[TextFile]:
    """`-` is standard input. A pipe is first copied to its end, unless it is `streamed`."""
    file: BinaryIO | Pipe
    with contextlib.ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            if streamed and not file.seekable():
                file = Pipe(file.fileno())
            elif not file.seekable() or file.tell():
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, copy)
                copy.seek(0)
                file = copy
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        yield TextFile("standard input" if path == "-" else path, file)


def read_text(path: str, longest_line: int = limits.MAX_ITEM_BYTES) -> str:
    """A file that must fit in one request."""
    lines, size = [], 0
    with open_text(path) as file:
        for line in file.lines(longest_line):
            if (size := size + len(line)) > limits.MAX_BODY_BYTES // 2:
                limit = format_size(limits.MAX_BODY_BYTES // 2)
                raise BadInput(f"{file.name} is past the limit of {limit}")
            lines.append(line)
    return "".join(lines)
