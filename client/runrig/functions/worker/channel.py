"""The worker's protocol, on descriptors that no function knows of."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator

MOST_PRINTED = 16 << 20  # by one call


class Channel:
    def __init__(self, reading: int, writing: int) -> None:
        self._in, self._out = open(reading, "rb"), open(writing, "wb")  # noqa: SIM115
        self._index = 0

    @classmethod
    def take_over(cls) -> "Channel":
        channel = cls(os.dup(0), os.dup(1))
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        return channel

    def deafen(self) -> None:
        """In a process that a function forked."""
        with open(os.devnull, "r+b") as nothing:
            for file in (self._in, self._out):
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)

    def ready(self) -> None:
        self._send(b'{"ready":true}\n')

    def items(self) -> Iterator[str]:
        for line in self._in:
            index, _, item = line.partition(b',"item":"')  # an item has nothing to escape
            self._index = int(index[len(b'{"index":') :])
            yield item[: item.index(b'"')].decode()

    def parcel(self, digest: str) -> bytes:
        self._send(b'{"index":%d,"parcel":"%s"}\n' % (self._index, digest.encode()))
        head = json.loads(self._in.readline())
        if "error" in head:
            raise OSError(f"the node could not fetch a part of this call: {head['error']}")
        return self._in.read(head["bytes"])

    def answer(self, error: str | None, *parts: bytes) -> None:
        words = b"" if error is None else b'"error":%s,' % json.dumps(error).encode()
        size = sum(map(len, parts))
        self._send(b'{"index":%d,%s"bytes":%d}\n' % (self._index, words, size), *parts)

    def _send(self, *parts: bytes) -> None:
        self._out.writelines(parts)
        self._out.flush()


class Printed:
    """Descriptor 1, in a file, to be sent with each answer. The node itself keeps stderr."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile("a+b", buffering=0, dir=folder)  # noqa: SIM115
        self._number = self._file.fileno()
        os.dup2(self._number, 1)
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        self._flush_c: Callable[[None], object] = lambda every: None
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            self._flush_c = ctypes.CDLL(None).fflush

    def take(self) -> bytes:
        for stream in (sys.stdout, sys.stderr):
            try:  # noqa: SIM105
                stream.flush()
            except (OSError, ValueError, AttributeError):  # a function closed or replaced it
                pass
        self._flush_c(None)
        if not (size := os.lseek(self._number, 0, os.SEEK_END)):
            return b""
        data = os.pread(self._number, min(size, MOST_PRINTED), 0)
        os.ftruncate(self._number, 0)
        os.lseek(self._number, 0, os.SEEK_SET)
        if size > MOST_PRINTED:
            data += b"\n[runrig: %d more bytes were dropped]\n" % (size - MOST_PRINTED)
        return data
