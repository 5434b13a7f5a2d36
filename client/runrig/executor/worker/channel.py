"""Speaks the worker's protocol with the node, on descriptors that functions do not know of."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator

PRINTS = 3  # The node reads this pipe, so what a call prints outlives a worker that is killed.


class Channel:
    def __init__(self) -> None:
        """Take over stdin and stdout."""
        self._in, self._out = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
        self._index = 0
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(PRINTS, 1)
        os.close(PRINTS)

    def disconnect(self) -> None:
        """Keep a process that a function has forked from reading items or answering them."""
        with open(os.devnull, "r+b") as nothing:
            for file in (self._in, self._out):
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)

    def ready(self) -> None:
        self._send(b'{"ready":true}\n')

    def items(self) -> Iterator[str]:
        for line in self._in:
            index, _, item = line.partition(b',"item":"')  # An item has nothing to escape.
            self._index = int(index[len(b'{"index":') :])
            yield item[: item.index(b'"')].decode()

    def blob(self, digest: str) -> bytes:
        self._send(b'{"index":%d,"parcel":"%s"}\n' % (self._index, digest.encode()))
        head = json.loads(self._in.readline())
        if "error" in head:
            raise OSError(f"the node could not fetch a part of this call: {head['error']}")
        return self._in.read(head["bytes"])

    @contextlib.contextmanager
    def installing(self) -> Iterator[None]:
        """Stop the call's clock meanwhile. Other threads must not, as they may outlast the call."""
        if not self._index or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._send(b'{"index":%d,"installing":true}\n' % self._index)
        try:
            yield
        finally:
            self._send(b'{"index":%d,"installing":false}\n' % self._index)

    def answer(self, error: str | None, *parts: bytes) -> None:
        words = b"" if error is None else b'"error":%s,' % json.dumps(error).encode()
        size = sum(map(len, parts))
        self._send(b'{"index":%d,%s"bytes":%d}\n' % (self._index, words, size), *parts)
        self._index = 0

    def _send(self, *parts: bytes) -> None:
        self._out.writelines(parts)
        self._out.flush()
