"""Fetches the large answers of a page of results in one request, as they are wanted."""

from collections import deque
from collections.abc import Callable, Generator

from runrig.executor.link import Link


class LargeAnswers:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._coming: deque[int] = deque()
        self._values: Generator[memoryview, None, None] | None = None

    def get(self, job: int, task: int, later: Callable[[], list[int]]) -> memoryview:
        """`later` lists the tasks whose answers are likely to be wanted next, in order."""
        if not (self._values and self._coming and self._coming[0] == task):
            self.drop()
            self._coming = deque([task, *later()])
            self._values = self._link.values(job, list(self._coming))
        self._coming.popleft()
        return next(self._values)

    def drop(self) -> None:
        if self._values:
            self._values.close()
        self._values = None
