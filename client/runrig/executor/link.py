"""One thread's connection to the gateway, which waits out outages until it is told to stop."""

import contextlib
import sys
import threading
from collections.abc import Iterable
from functools import partial

from runrig.api.connection import Api
from runrig_shared.files.trees import Source
from runrig_shared.home import Login
from runrig_shared.net.transfer import BLOCK, Transfer

PATIENCE = 3600.0


class Stopped(Exception):
    """The executor has no more use for the answer."""


def notice(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"runrig: {text}", file=sys.stderr, flush=True)


class Link(Api):
    """It is only for requests that are safe to repeat."""

    TELL_AFTER = 10.0

    def __init__(
        self, login: Login, patience: float = PATIENCE, stop: threading.Event | None = None
    ) -> None:
        super().__init__(notice, login)
        self.patience = patience
        self.may_repeat, self._stop = True, stop or threading.Event()

    def upload(self, sources: Iterable[Source]) -> None:
        Transfer(self.connection, patience=self.patience, progress=self._check).upload(sources)

    def output(self, job: int, task: int, stream: str, **query: object) -> bytes:
        blocks = partial(self.connection.stream, f"/jobs/{job}/logs", BLOCK)
        return self._patiently(lambda: b"".join(blocks(task=task, stream=stream, **query)))

    def _check(self, moved: int) -> None:
        if self._stop.is_set():
            raise Stopped

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Stopped
