"""Writes and reads an answer: HEAD, a pickle, and then each of the pickle's large buffers.

A buffer has its size before it, and is aligned, so an array can stay in the memory that it came in.
"""

import pickle
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .memory import Bytes, writable
from .pickling import loads
from .wire import FORMAT, HEAD

LARGE_BUFFER = 256 << 10  # A smaller array is copied, so that it keeps no other alive.
ALIGNMENT = 64

_SIZE = struct.Struct("<Q")


def parts_of(pickled: Sequence[Bytes], buffers: Sequence[memoryview] = ()) -> list[Bytes]:
    size = sum(map(len, pickled))
    parts, end = [HEAD.pack(FORMAT, size), *pickled], HEAD.size + size
    for buffer in buffers:
        start = _start_after(end)
        parts += (_SIZE.pack(len(buffer)).ljust(start - end, b"\0"), buffer)
        end = start + len(buffer)
    return parts


def pickle_in(answer: Bytes) -> Bytes:
    end = HEAD.size + HEAD.unpack_from(answer)[1]
    return answer[HEAD.size : end] if end < 1024 else memoryview(answer)[HEAD.size : end]


def load(answer: Bytes, finder: Callable[[str, str], Any]) -> Any:
    """If the answer's memory is writable, the value may keep it."""
    pickled, buffers = pickle_in(answer), []
    end = HEAD.size + len(pickled)
    while end < len(answer):
        start = _start_after(end)
        end = start + _SIZE.unpack_from(answer, end)[0]
        if end > len(answer):
            raise pickle.UnpicklingError("it was cut short")
        buffers.append(writable(memoryview(answer)[start:end]))
    return loads(pickled, finder, buffers)


def _start_after(end: int) -> int:
    return end + _SIZE.size + -(end + _SIZE.size) % ALIGNMENT
