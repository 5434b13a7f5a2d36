"""Wakes the requests that wait for a job, and remembers which jobs have just begun or ended."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from runrig_shared.events.orchestrator import JobsAdvanced, JobsEnded, JobSummary
from runrig_shared.events.results import ResultsPushed
from runrig_shared.job.states import ENDED

ASK_AGAIN = 1.0  # The event that would end a wait can be lost.
KEEP_ENDED = 1000
ENDED_FOR = 1.0  # seconds; after that the job may have been deleted


class Watch:
    """Wakes when its job ends or has new output. Make it before asking, so as to miss nothing."""

    def __init__(self, timeout: float, closing: asyncio.Event) -> None:
        self.event, self._closing = asyncio.Event(), closing
        self.hears_output = True
        self.pushed: ResultsPushed | None = None  # Set if nothing else has happened since.
        self._deadline = time.monotonic() + timeout

    @property
    def is_over(self) -> bool:
        """Whether the request must be answered now, with whatever there is."""
        return time.monotonic() >= self._deadline or self._closing.is_set()

    async def sleep(self, most: float = ASK_AGAIN) -> None:
        seconds = min(most, self._deadline - time.monotonic())
        timer = asyncio.get_running_loop().call_later(seconds, self.event.set)
        try:
            await self.event.wait()
        finally:
            timer.cancel()
            self.event.clear()


class JobWatches:
    def __init__(self, closing: asyncio.Event) -> None:
        self._closing = closing
        self._watches: dict[int, set[Watch]] = defaultdict(set)
        self._ended: dict[int, tuple[float, JobSummary]] = {}
        self._accepted: dict[int, float] = {}  # when each job that has yet to end was accepted

    def record_output(self, job: int) -> None:
        self._wake(job, for_output=True)

    def record(self, event: JobsEnded | JobsAdvanced) -> None:
        if isinstance(event, ResultsPushed):
            self._wake(event.listed.job.id, pushed=event)
        elif isinstance(event, JobsAdvanced):
            for ident in event.jobs:
                self._wake(ident)
        else:
            for job in event.jobs:
                self._ended[job.id] = (time.monotonic(), job)
                self._accepted.pop(job.id, None)
                self._wake(job.id)
            while len(self._ended) > KEEP_ENDED:
                del self._ended[next(iter(self._ended))]

    def record_accepted(self, job: JobSummary) -> None:
        if job.state not in ENDED and job.id not in self._ended:
            self._accepted[job.id] = time.monotonic()
            if len(self._accepted) > KEEP_ENDED:
                del self._accepted[next(iter(self._accepted))]

    def forget(self, jobs: Iterable[int]) -> None:
        for job in jobs:
            self._ended.pop(job, None)

    def just_accepted(self, job: int) -> bool:
        return time.monotonic() - self._accepted.get(job, -math.inf) < ENDED_FOR

    def just_ended(self, job: int) -> JobSummary | None:
        at, summary = self._ended.get(job, (0.0, None))
        return summary if time.monotonic() - at < ENDED_FOR else None

    @contextmanager
    def watching(self, job: int, timeout: float) -> Iterator[Watch]:
        watch = Watch(timeout, self._closing)
        self._watches[job].add(watch)
        try:
            yield watch
        finally:
            self._watches[job].discard(watch)
            if not self._watches[job]:
                del self._watches[job]

    def _wake(
        self, job: int, for_output: bool = False, pushed: ResultsPushed | None = None
    ) -> None:
        for watch in self._watches.get(job, ()):
            if not for_output:
                watch.pushed = pushed
            if watch.hears_output or not for_output:
                watch.event.set()
