"""Holds output from an untrusted node until its attempt is known to be that node's."""

import asyncio
import contextlib
from collections import Counter

from runrig_gateway.core import Vouched
from runrig_gateway.untrusted.abuse_limits import AbuseLimits
from runrig_gateway.untrusted.holdings import Holdings
from runrig_shared.errors import Refused
from runrig_shared.events.agent import Chunk
from runrig_shared.service.runtime import Runtime

MAX_FROM_ONE = 16  # chunks; an agent has half as many under way
MAX_BYTES = 128 << 20


class OutputIntake:
    """A chunk that finds no room, or cannot be checked, is dropped. Its agent sends it again."""

    def __init__(self, holdings: Holdings, abuse_limits: AbuseLimits, runtime: Runtime) -> None:
        self._holdings, self._abuse_limits, self._runtime = holdings, abuse_limits, runtime
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: Counter[str] = Counter()
        self._bytes = 0

    def offer(self, node: str, chunk: Chunk) -> None:
        if self._waiting[node] >= MAX_FROM_ONE:
            self._abuse_limits.count(node, "flood")
        elif self._bytes < MAX_BYTES:
            self._waiting[node] += 1
            self._bytes += len(chunk.data)
            self._tasks.add(task := asyncio.create_task(self._check(node, chunk)))
            task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _check(self, node: str, chunk: Chunk) -> None:
        try:
            with contextlib.suppress(Refused):
                async for held in self._holdings.cached_then_fresh(node):
                    if held.has(chunk.job, chunk.task, chunk.attempt):
                        self._runtime.post(Vouched(node, chunk, held.max_output))
                        return
                self._abuse_limits.count(node, "not-held")
        finally:
            self._bytes -= len(chunk.data)
            self._waiting[node] -= 1
            if not self._waiting[node]:
                del self._waiting[node]
