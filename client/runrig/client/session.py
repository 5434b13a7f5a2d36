"""Pools a client's connections, and lends each to one request or iterator at a time."""

import contextlib
import logging
import os
import threading
import weakref
from collections.abc import Iterator

from runrig.api.connection import Api
from runrig.files.meter import Meter
from runrig_shared.home import Login

KEPT = 8  # idle connections

log = logging.getLogger("runrig")


def tell(text: str) -> None:
    log.warning("%s", text)


class _SilentMeter:
    tell = staticmethod(tell)

    def expect(self, count: int) -> None:
        """Nothing is drawn."""

    def advance(self, count: int) -> None:
        """Nothing is drawn."""


def meters(doing: str) -> contextlib.AbstractContextManager[Meter]:
    return contextlib.nullcontext(_SilentMeter())


class Session:
    def __init__(self, login: Login) -> None:
        self.login = login
        self._lock, self._pid, self._closed = threading.Lock(), os.getpid(), False
        self._idle = [Api(tell, self.login)]  # which checks the URL, and connects to nothing yet
        weakref.finalize(self, _close_all, self._idle)

    @contextlib.contextmanager
    def api(self, may_repeat: bool = True) -> Iterator[Api]:
        """A request that must not be sent twice gets a new connection, which cannot be stale."""
        if self._pid != os.getpid():  # after a fork, they are the parent's
            self._lock, self._pid = threading.Lock(), os.getpid()
            _close_all(self._idle)
        with self._lock:
            api = self._idle.pop() if self._idle else None
        if api and not (may_repeat and api.login.token == self.login.token):
            api.connection.close()
            api = None
        api = api or Api(tell, self.login)
        api.may_repeat, api.patience, kept = may_repeat, 0, False
        try:
            yield api
            with self._lock:  # not after an exception, which may have come in mid-request
                if kept := not self._closed and len(self._idle) < KEPT:
                    self._idle.append(api)
        finally:
            if not kept:
                api.connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            _close_all(self._idle)


def _close_all(idle: list[Api]) -> None:
    while idle:
        idle.pop().connection.close()
