"""Fetches the inputs of queued attempts while the gateway can be reached."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import zip_longest

from runrig_agent.attempt_queue import Queued
from runrig_agent.staging.context import Context
from runrig_agent.staging.inputs import Unavailable, sizes_of
from runrig_agent.staging.storage.disk import NoSpace, on_disk
from runrig_agent.staging.storage.stores import Stores
from runrig_shared.errors import Refused

REST = 60.0  # It rests this long after a shortage of disk or a refusal.

Key = tuple[int, int | None]  # It is an allocation and a position, or None for shared inputs.
Queues = Callable[[], Iterable[tuple[Context, Iterable[Queued]]]]

_IS_PREFETCHING = ContextVar("is_prefetching", default=False)  # It marks who is asking for room.

log = logging.getLogger("runrig.agent")


class Prefetcher:
    """Every queue's next attempt comes before any queue's next but one. What is fetched is held in
    the cache until its attempt has ended, or the disk is needed for one that is starting."""

    def __init__(self, stores: Stores, queues: Queues) -> None:
        self._cache, self._disk, self._queues = stores.cache, stores.disk, queues
        self._held: dict[Key, dict[str, int]] = {}
        self._failed: set[Key] = set()
        self._wake = asyncio.Event()
        self._rest_until = 0.0
        stores.disk.evictors.append(self._evict)

    def review(self) -> None:
        """Call this when a queue has changed."""
        for key in self._held.keys() - {key for key, _, _ in self._wanted()}:
            self._cache.release(self._held.pop(key))
        self._wake.set()

    async def keep_fetching(self) -> None:
        _IS_PREFETCHING.set(True)
        while True:
            await self._wake.wait()
            await asyncio.sleep(max(0, self._rest_until - time.monotonic()))
            self._wake.clear()
            for key, context, queued in list(self._wanted()):
                if key in self._held or key in self._failed:
                    continue
                if not await self._fetch(key, context, queued):
                    break

    def _wanted(self) -> Iterator[tuple[Key, Context, Queued | None]]:
        lines = (
            [((context.id, each and each.position), context, each) for each in (None, *queue)]
            for context, queue in self._queues()
        )
        return (each for row in zip_longest(*lines) for each in row if each)

    async def _fetch(self, key: Key, context: Context, queued: Queued | None) -> bool:
        """Return False if there is no room for the files."""
        inputs, cache = context.inputs, self._cache
        try:
            sizes = sizes_of(
                await (inputs.own(queued.task, queued.item) if queued else inputs.shared())
            )
            new = sum(on_disk(size) for digest, size in sizes.items() if not cache.holds(digest))
            if new and cache.held + new > cache.bound:
                return False
            self._held[key] = sizes
            cache.hold(sizes)
            await cache.fetch(sizes)
        except NoSpace:
            cache.release(self._held.pop(key, ()))
            self._rest()
            return False
        except (Unavailable, Refused, OSError) as error:  # Its attempt reports what lasts.
            log.debug("cannot fetch ahead for job %d: %s", context.grant.job, error)
            cache.release(self._held.pop(key, ()))
            if not self._failed:
                asyncio.get_running_loop().call_later(REST, self._try_again)
            self._failed.add(key)
        return True

    async def _evict(self, wanted: int) -> bool:
        """Release what is needed last, but never to prefetch something needed later still."""
        if not self._held or _IS_PREFETCHING.get():
            return False
        self._cache.release(self._held.popitem()[1])
        self._rest()
        await self._cache.evict(wanted)
        return True

    def _try_again(self) -> None:
        self._failed.clear()
        self._wake.set()

    def _rest(self) -> None:
        self._rest_until = time.monotonic() + REST
        self._wake.set()
