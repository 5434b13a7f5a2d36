"""Speaks the worker's protocol with the node, on descriptors that functions do not know of."""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from .memory import HUGE, Bytes, allocate

PRINTS = 3  # The node reads this pipe, so what a call prints outlives a worker that is killed.
_UNANSWERED = "RUNRIG_UNANSWERED"  # It carries an item's index and text over a restart.


class Channel:
    def __init__(self) -> None:
        """Take over stdin and stdout."""
        self._in, self._out = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
        index, _, item = os.environ.pop(_UNANSWERED, "0").partition(" ")
        self._index, self.item = int(index), item  # The item that awaits its answer, if any.
        self._is_installing = False
        self._folder, self._env = os.getcwd(), dict(os.environ)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(PRINTS, 1)
        os.close(PRINTS)

    def disconnect(self) -> None:
        """Keep a process that a function has forked from reading items or answering them."""
        with open(os.devnull, "r+b") as nothing:
            for file in (self._in, self._out):
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)

    def restart(self) -> NoReturn:
        """Become a new worker that begins with the current item. The node sees one process."""
        os.dup2(1, PRINTS)
        os.dup2(self._in.fileno(), 0)
        os.dup2(self._out.fileno(), 1)
        os.chdir(self._folder)
        env = self._env | {_UNANSWERED: f"{self._index} {self.item}"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)

    def ready(self) -> None:
        self._send(b'{"ready":true}\n')

    def items(self) -> Iterator[str]:
        if self.item:
            yield self.item
        for line in self._in:
            index, _, item = line.partition(b',"item":"')  # An item has nothing to escape.
            self._index = int(index[len(b'{"index":') :])
            self.item = item[: item.index(b'"')].decode()
            yield self.item

    def blob(self, digest: str) -> Bytes:
        self._send(b'{"index":%d,"parcel":"%s"}\n' % (self._index, digest.encode()))
        head = json.loads(self._in.readline())
        if "error" in head:
            raise OSError(f"the node could not fetch a part of this call: {head['error']}")
        if head["bytes"] < HUGE:
            return self._in.read(head["bytes"])
        if self._in.readinto(data := allocate(head["bytes"])) != len(data):
            raise OSError("the node did not send all of a part of this call")
        return data

    @contextlib.contextmanager
    def installing(self) -> Iterator[None]:
        """Stop the call's clock meanwhile. Other threads must not, as they may outlast the call."""
        is_main = threading.current_thread() is threading.main_thread()
        if self._is_installing or not (self._index and is_main):
            yield
            return
        self._is_installing = True
        self._send(b'{"index":%d,"installing":true}\n' % self._index)
        try:
            yield
        finally:
            self._is_installing = False
            self._send(b'{"index":%d,"installing":false}\n' % self._index)

    def answer(self, error: str | None, *parts: Bytes) -> None:
        words = b"" if error is None else b'"error":%s,' % json.dumps(error).encode()
        size = sum(map(len, parts))
        self._send(b'{"index":%d,%s"bytes":%d}\n' % (self._index, words, size), *parts)
        self.forget_item()

    def forget_item(self) -> None:
        self._index, self.item = 0, ""

    def _send(self, *parts: Bytes) -> None:
        self._out.writelines(parts)
        self._out.flush()
