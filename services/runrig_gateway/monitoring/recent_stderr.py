"""Remembers where stderr has lately grown, so that one request can follow all of a job's tasks."""

import time
from collections import deque
from itertools import takewhile
from typing import NamedTuple

from runrig_gateway.core import Log
from runrig_gateway.log_files import LogFiles
from runrig_shared import limits
from runrig_shared.answers.output import Printed
from runrig_shared.events.agent import Chunk

PAGE_BYTES = 2 << 20


class _Chunk(NamedTuple):
    number: int
    log: Log
    offset: int
    size: int


class RecentStderr:
    """A reader may get a chunk twice, or miss one, and can tell either by its offset."""

    def __init__(self, logs: LogFiles) -> None:
        self._logs = logs
        self._chunks: deque[_Chunk] = deque(maxlen=limits.RECENT_CHUNKS)
        self._latest = time.time_ns() // 1000  # So the numbers go on rising after a restart.

    def record(self, log: Log, sent: Chunk) -> None:
        """What is sent after an attempt's end could overtake the result of the task before it."""
        if sent.stream == "stderr" and not sent.final:
            self._latest += 1
            self._chunks.append(_Chunk(self._latest, log, sent.offset, len(sent.data)))

    def read(self, job: int, after: int) -> tuple[list[Printed], int]:
        """Return a page of the job's chunks after a number, and the number to go on from."""
        after = after if after <= self._latest else 0  # The clock was set back before a restart.
        newer = takewhile(lambda chunk: chunk.number > after, reversed(self._chunks))
        page, budget = [], PAGE_BYTES
        for number, log, offset, size in [each for each in newer if each.log.job == job][::-1]:
            if data := self._logs.read(log, offset, size):  # Else it went with its result.
                page.append(Printed(log.task, log.attempt, offset, data))
            if (budget := budget - len(data)) <= 0:
                return page, number
        return page, self._latest
