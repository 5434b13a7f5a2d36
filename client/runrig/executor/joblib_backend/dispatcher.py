"""Submits the batches of one `Parallel` call, and tells joblib as each ends."""

import heapq
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from runrig.executor.call_group import CallGroup
from runrig.executor.pickling.arrays import Series, current_series
from runrig.executor.worker.joblib_batch import run_batch

MAX_COMMON = 16

Callback = Callable[[Future[Any]], object]


class Dispatcher:
    """It has a thread of its own, because joblib's callback runs the user's generator of tasks.

    In the executor's thread, a generator that waited for a result would wait for ever.
    """

    def __init__(
        self, calls: CallGroup, most: int | None, series: Series, is_durable: bool
    ) -> None:
        """`most` batches are submitted at a time, if it is given."""
        self._calls, self._most, self._series = calls, most, series
        # A call that is to be found again must not depend on the batches before it.
        self._common: list[object] | None = [] if is_durable else None
        self._waiting: deque[tuple[Any, Callback]] = deque()
        self._steps: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="runrig-joblib", daemon=True).start()

    def add(self, batch: Any, callback: Callback) -> None:
        self._waiting.append((batch, callback))
        self._steps.put(self._submit_waiting)

    def abort(self) -> None:
        self._calls.stop()

    def close(self) -> None:
        self._steps.put(None)

    def _run(self) -> None:
        current_series.set(self._series)
        while step := self._steps.get():
            step()
        self._common = None

    def _submit_waiting(self) -> None:
        while self._waiting and not self._calls.stopped and len(self._calls) != self._most:
            self._submit(*self._waiting.popleft())

    def _submit(self, batch: Any, callback: Callback) -> None:
        future: Future[Any]
        try:
            future = self._calls.submit(run_batch, *self._common_to(batch), batch)
        except BaseException as error:  # joblib would otherwise wait for this batch for ever.
            future = Future()
            future.set_exception(error)
        future.add_done_callback(lambda done: self._steps.put(partial(self._end, done, callback)))

    def _common_to(self, batch: Any) -> list[object]:
        """Return the objects that every batch so far has had, the largest first.

        As leading arguments, they are pickled to the same bytes each time, and so are sent once.
        """
        tasks = ((function, *args, *kwargs.values()) for function, args, kwargs in batch.items)
        found = {id(value): value for task in tasks for value in task}
        if self._common is None:
            self._common = heapq.nlargest(MAX_COMMON, found.values(), key=sys.getsizeof)
        self._common = [value for value in self._common if id(value) in found]
        return self._common

    def _end(self, future: Future[Any], callback: Callback) -> None:
        callback(future)
        self._submit_waiting()
