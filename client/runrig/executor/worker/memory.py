"""Holds and reads large runs of bytes with as few copies as there can be."""

import contextlib
import io
import mmap
import pickle
from collections.abc import Sequence
from typing import Any

Bytes = bytes | memoryview

HUGE = 4 << 20


def allocate(size: int) -> memoryview:
    """Most of the cost of filling fresh memory is its page faults, which huge pages save."""
    if size < HUGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return memoryview(bytearray(size))
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def copy_of(data: Bytes) -> memoryview:
    copy = allocate(len(data))
    copy[:] = data
    return copy


def writable(data: Bytes) -> memoryview:
    """Copy it unless it is writable already, which means that nothing else has it."""
    return data if isinstance(data, memoryview) and not data.readonly else copy_of(data)


class Concatenated(io.RawIOBase):
    """Reads pieces as one file, without the copy that joining would make. No read spans two."""

    def __init__(self, pieces: Sequence[Bytes]) -> None:
        self._pieces = [memoryview(piece) for piece in pieces]
        self.seek(0)

    def seek(self, offset: int, whence: int = 0) -> int:
        """The offset is from the start of the first piece."""
        self._rest = [*reversed(self._pieces[1:]), self._pieces[0][offset:]]
        return offset

    def read(self, size: int | None = -1) -> bytes:
        return bytes(self._take(size))

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, size: int | None) -> memoryview:
        rest = self._rest
        while len(rest) > 1 and not rest[-1]:
            rest.pop()
        data = rest[-1] if size is None or size < 0 else rest[-1][:size]
        rest[-1] = rest[-1][len(data) :]
        return data


def as_file(*pieces: Bytes) -> Any:
    if len(pieces) == 1 and isinstance(pieces[0], bytes):
        return io.BytesIO(pieces[0])
    return Concatenated(pieces)


class Collector(list[Any]):
    """A file that keeps the buffers that it is given, where any other would copy them."""

    def write(self, data: Any) -> None:
        self.append(data.raw() if isinstance(data, pickle.PickleBuffer) else data)
