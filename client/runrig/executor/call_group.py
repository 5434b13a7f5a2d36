"""The calls that a library makes on an executor for one piece of work."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from runrig.errors import Error
from runrig.executor.calls import CallFuture
from runrig.executor.pool import Pool


class CallGroup:
    """They are stopped together, and the executor's other calls go on."""

    def __init__(self, submit: Callable[..., CallFuture[Any]], pool: Pool) -> None:
        self._submit, self._pool = submit, pool
        self._unfinished: set[CallFuture[Any]] = set()
        self._lock = threading.RLock()
        self.stopped = False

    def __len__(self) -> int:
        return len(self._unfinished)

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        future = self._submit(function, *args)
        with self._lock:
            self._unfinished.add(future)
        future.add_done_callback(self._forget)
        if self.stopped:  # Another thread did that meanwhile.
            self.stop()
        return future

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            calls = [call for future in self._unfinished if (call := future.call)]
        if calls:
            with contextlib.suppress(Error):  # It must not hide the error that led here.
                self._pool.stop_calls(calls)

    def _forget(self, future: Any) -> None:
        with self._lock:
            self._unfinished.discard(future)
