"""Slows a user who floods the gateway, but only while others use it and it is falling behind.

Work is counted in seconds, and a user's debt of them drains at the rate of `share`. That is cut
whenever the event loop is late, and grows back slowly, as TCP's window does. Nothing is refused.
"""

import asyncio
import contextlib
import time
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator

ACTIVE_FOR = 5.0
BURST = 0.5  # A user with less debt than this never waits.
MOST_DEBT = BURST + 0.25  # So a wait is at most a few seconds, however long one request took.
BYTES_A_SECOND = 500e6  # The gateway hashes and writes about this much.
TICK, LATE = 0.02, 0.003
LEAST_SHARE, CUT, GROWTH = 0.05, 0.7, 0.01


class Throttle:
    def __init__(self) -> None:
        self.share = 1.0
        self._seen: OrderedDict[str, float] = OrderedDict()
        self._debts: dict[str, float] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._in_debt, self._ticked = asyncio.Event(), asyncio.Event()

    def saw(self, user: str) -> None:
        self._seen[user] = time.monotonic()
        self._seen.move_to_end(user)

    def has_others_than(self, user: str | None) -> bool:
        """With None, say whether two or more users are active."""
        since = time.monotonic() - ACTIVE_FOR
        while self._seen and next(iter(self._seen.values())) < since:
            self._seen.popitem(last=False)
        return len(self._seen) > (user is None or user in self._seen)

    @contextlib.asynccontextmanager
    async def submitting(self, user: str) -> AsyncIterator[None]:
        async with self._turn(user):
            began = time.monotonic()
            try:
                yield
            finally:
                self._charge(user, time.monotonic() - began)

    async def receiving(self, user: str, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in body:
            async with self._turn(user):
                self._charge(user, len(chunk) / BYTES_A_SECOND)
            yield chunk

    def share_for_output(self, size: int) -> float:
        """Count tasks' output that has come, and say what share of their usual pace nodes may use.

        It is not held up by user, since a task keeps its slot until its output is stored.
        """
        if not self.has_others_than(None):
            return 1.0
        self._charge("", size / BYTES_A_SECOND)  # This keeps `share` up to date.
        return self.share

    async def run(self) -> None:
        while await self._in_debt.wait():
            began = time.monotonic()
            await asyncio.sleep(TICK)
            took = time.monotonic() - began
            share = self.share * CUT if took > TICK + LATE else self.share + GROWTH
            self.share = min(1.0, max(LEAST_SHARE, share))
            paid = took * self.share
            self._debts = {user: debt - paid for user, debt in self._debts.items() if debt > paid}
            self._ticked.set()
            self._ticked.clear()
            if not self._debts:
                self._in_debt.clear()

    def _charge(self, user: str, seconds: float) -> None:
        if self.has_others_than(user):
            self._debts[user] = min(MOST_DEBT, self._debts.get(user, 0.0) + seconds)
            self._in_debt.set()

    @contextlib.asynccontextmanager
    async def _turn(self, user: str) -> AsyncIterator[None]:
        """A user who is in debt does one thing at a time, so that many at once gain nothing."""
        if not (self._excess(user) or (user in self._turns and self.has_others_than(user))):
            yield
            return
        async with self._turns.setdefault(user, asyncio.Lock()):
            while self._excess(user):
                await self._ticked.wait()
            yield

    def _excess(self, user: str) -> bool:
        return self._debts.get(user, 0.0) > BURST and self.has_others_than(user)
