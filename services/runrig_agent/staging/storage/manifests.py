"""Manifests and their pages, read once for all the allocations that want them."""

import asyncio
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from runrig_agent.staging.storage.gateway import Gateway
from runrig_agent.system.threads import in_thread
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry, Manifest
from runrig_shared.net.transfer import Transfer

T = TypeVar("T")

REMEMBERED = 16


class ManifestCache:
    def __init__(self, gateway: Gateway, keep: Path | None = None) -> None:
        """Copies are left in `keep`, for when the gateway cannot be reached."""
        self._gateway, self._keep = gateway, keep
        self._recent: dict[tuple[str, object], Any] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def whole(self, digest: str) -> Manifest:
        return await self._read(digest, manifest.decode)

    async def many(self, digests: Collection[str], most: float = math.inf) -> dict[str, Manifest]:
        """Read manifests that are wanted only once, many to a request, up to `most` bytes."""

        def read(transfer: Transfer) -> dict[str, Manifest]:
            found, left = {}, most
            for digest, data in transfer.read_small(digests):
                if (left := left - len(data)) < 0:
                    break
                found[digest] = manifest.decode(data)
            return found

        return await self._gateway.use(read) if digests else {}

    async def own(self, whole: Manifest, task: int) -> tuple[Entry, ...]:
        page = manifest.page_of(whole.pages, task)
        return (await self._read(page, manifest.decode_page)).get(task, ()) if page else ()

    async def _read(self, digest: str, decode: Callable[[bytes], T]) -> T:
        async with self._locks.setdefault(digest, asyncio.Lock()):
            found: T | None = self._recent.pop((digest, decode), None)
            if found is None:
                data = await self._fetch(digest)
                found = await in_thread(lambda _: decode(data))
            self._recent[digest, decode] = found
            if len(self._recent) > REMEMBERED:
                del self._recent[next(iter(self._recent))]
            return found

    async def _fetch(self, digest: str) -> bytes:
        kept = self._keep and self._keep / f"listing.{digest}"
        if kept and (data := await in_thread(lambda _: _sound(kept, digest))) is not None:
            return data
        fetched = await self._gateway.use(lambda transfer: transfer.read(digest))
        if kept:
            with suppress(OSError):
                await in_thread(lambda _: kept.write_bytes(fetched))
        return fetched


def _sound(path: Path, digest: str) -> bytes | None:
    with suppress(OSError):
        if manifest.digest_of(data := path.read_bytes()) == digest:
            return data
    return None
