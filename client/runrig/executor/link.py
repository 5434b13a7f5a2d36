"""One thread's connection to the gateway, which waits out outages until it is told to stop."""

import contextlib
import sys
import threading
from collections.abc import Generator, Iterable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from runrig.api.connection import Api
from runrig.executor.worker.memory import HUGE, allocate
from runrig_shared.answers.conversion import from_json
from runrig_shared.files.trees import Source
from runrig_shared.home import Login
from runrig_shared.net.http import Unreachable
from runrig_shared.net.transfer import BLOCK, Transfer

T = TypeVar("T")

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
        self._transfer().upload(sources)

    def values(self, job: int, tasks: Iterable[int]) -> Generator[memoryview, None, None]:
        """Yield the tasks' stdouts. The link can do nothing else until this ends or is closed."""
        filled = []

        def buffers(address: object, size: int) -> Generator[memoryview, None, None]:
            filled.append(memory := allocate(size))
            yield from (memory[start : start + HUGE] for start in range(0, size, HUGE))

        with contextlib.closing(
            self._transfer().read_values(((job, t) for t in tasks), buffers)
        ) as read:
            for _ in read:
                yield filled.pop()

    def output(self, job: int, task: int, stream: str, **query: object) -> bytes:
        blocks = partial(self.connection.stream, f"/jobs/{job}/logs", BLOCK)
        return self._patiently(lambda: b"".join(blocks(task=task, stream=stream, **query)))

    def follow(self, kind: type[T], path: str, /, **query: object) -> Generator[T]:
        """Give a stream's answers. It ends early if the connection is lost after the first."""

        def begin() -> tuple[Any, Generator[Any]]:
            answers = self.connection.answers(path, follow=True, **query)
            return next(answers), answers

        first, others = self._patiently(begin)
        with contextlib.closing(others), contextlib.suppress(Unreachable):
            yield from (from_json(kind, each) for each in chain([first], others))

    def _transfer(self) -> Transfer:
        return Transfer(self.connection, patience=self.patience, progress=self._check)

    def _check(self, moved: int) -> None:
        if self._stop.is_set():
            raise Stopped

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise Stopped
