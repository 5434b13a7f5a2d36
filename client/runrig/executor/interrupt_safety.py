"""Keeps Ctrl-C from leaving a lock held, or a change half made, where the program goes on after it.

Python raises KeyboardInterrupt between any two steps of the main thread. A script then ends, but
a notebook or a prompt goes on using its executor.
"""

import _thread
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any

INSIST_AFTER = 1.0  # Another Ctrl-C, this long after one that was put off, is not put off.


class _Deferral:
    """While the main thread is in this context, Ctrl-C is put off. It can be nested."""

    def __init__(self) -> None:
        self._depth = 0
        self._handler: Callable[[int, FrameType | None], object] = signal.default_int_handler
        self._pressed_at: float | None = None

    def __enter__(self) -> None:
        if "ps1" not in vars(sys) or not _in_main_thread():
            return
        if not self._depth:
            if not callable(handler := signal.getsignal(signal.SIGINT)):
                return
            self._handler, self._pressed_at = handler, None
            signal.signal(signal.SIGINT, self._put_off)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        if self._depth and _in_main_thread():
            self._depth -= 1
            if not self._depth:
                signal.signal(signal.SIGINT, self._handler)
                if self._pressed_at is not None:
                    self._handler(signal.SIGINT, None)

    def _put_off(self, number: int, frame: FrameType | None) -> None:
        if self._pressed_at is None:
            self._pressed_at = time.monotonic()
        elif time.monotonic() > self._pressed_at + INSIST_AFTER:
            self._pressed_at = None
            self._handler(number, frame)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


uninterrupted = _Deferral()


class _Condition(_thread.RLock):  # type: ignore[misc]
    """A `threading.Condition` whose `with` is written in C, and so cannot be cut short.

    Only `wait` and `as_completed` call `acquire`, on all their futures in a loop.
    """

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: deque[Any] = deque()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        uninterrupted.__enter__()
        return bool(super().acquire(blocking, timeout))

    def release(self) -> None:
        super().release()
        uninterrupted.__exit__()

    wait: Any = threading.Condition.wait
    notify: Any = threading.Condition.notify
    notify_all: Any = threading.Condition.notify_all


class _Waiters(list[Any]):
    """`wait` and `as_completed` put a new waiter here, and the receiver needs its event's lock."""

    __slots__ = ()

    def append(self, waiter: Any) -> None:
        if not isinstance(waiter.event._cond, _Condition):
            waiter.event._cond = _Condition()
        super().append(waiter)


def protect(future: Future[Any]) -> None:
    """Give a new future locks that Ctrl-C cannot leave held, which would block the receiver."""
    if "ps1" in vars(sys):
        future._condition, future._waiters = _Condition(), _Waiters()  # type: ignore[assignment]
