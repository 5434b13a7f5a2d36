"""Lets a sender put a large file straight into the bucket, in parts, by signed URLs.

A store checks each part's MD5, but not the SHA-256 of the whole. To name a digest must not give
anyone a file, so an ordinary user's object is hashed before it is theirs.
"""

import asyncio
import contextlib
import logging
import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from runrig_gateway.auth.accounts import User
from runrig_gateway.files.marks import tag
from runrig_gateway.files.s3 import records
from runrig_gateway.files.s3.bucket import Bucket
from runrig_gateway.files.s3.node_hashing import NodeHashing
from runrig_gateway.files.s3.records import Record
from runrig_gateway.files.store import FileStore, mismatch
from runrig_shared.errors import BadInput, Refused
from runrig_shared.files.trees.reading import hash_file
from runrig_shared.net.signed_urls import part_size

T = TypeVar("T")

ANSWER_WITHIN = 20.0
AT_ONCE = 16

log = logging.getLogger("runrig.gateway")


class DirectUploads:
    """Each user has their own upload of a file, so none can finish, or spoil, another's."""

    def __init__(self, store: FileStore, bucket: Bucket, hashing: NodeHashing) -> None:
        self._store, self._bucket, self._hashing = store, bucket, hashing
        self._threads = ThreadPoolExecutor(AT_ONCE, "uploads")
        self._turns: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()
        self._finishing: dict[Path, asyncio.Task[None]] = {}
        self._closed = False

    async def part(
        self, digest: str, size: int, number: int, user: User
    ) -> tuple[str, str | None] | None:
        """Give a part's URL, and its ETag if it has come. Give None if the file is stored."""
        if (length := min(part_size(size), size - (number - 1) * part_size(size))) <= 0:
            raise BadInput(f"a file of that size has no part {number}")
        if finishing := self._finishing.get(path := self._path(digest, user)):
            await asyncio.wait([finishing], timeout=ANSWER_WITHIN)
            if not finishing.done():
                raise Refused("unavailable", f"the file {digest[:16]} is being checked")
        async with self._turns.setdefault(path, asyncio.Lock()):
            if await asyncio.to_thread(self._store.claim, digest, user) is not None:
                return None
            return await self._in_thread(self._sign, path, digest, size, number, length)

    async def finish(self, digest: str, etags: Sequence[str], user: User, is_trusted: bool) -> bool:
        """Join the parts, and check them. Give False if that is still going on."""
        if (path := self._path(digest, user)) not in self._finishing:
            work = self._finish(path, digest, etags, user, is_trusted)
            self._finishing[path] = asyncio.create_task(work)
            self._finishing[path].add_done_callback(lambda task: self._forget(path, task))
        await asyncio.wait([finishing := self._finishing[path]], timeout=ANSWER_WITHIN)
        if finishing.done():
            finishing.result()
        return finishing.done()

    def close(self) -> None:
        self._closed = True
        for task in self._finishing.values():
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._bucket.close()

    def _forget(self, path: Path, task: asyncio.Task[None]) -> None:
        del self._finishing[path]
        if not task.cancelled():
            task.exception()  # Its sender may have gone.

    def _sign(
        self, path: Path, digest: str, size: int, number: int, length: int
    ) -> tuple[str, str | None]:
        bucket, record, etag = self._bucket, None, None
        with contextlib.suppress(FileNotFoundError):
            os.utime(path)
            if (begun := records.read(path)).size == size:
                record, etag = begun, bucket.etag_of_part(begun.key, begun.upload, number)
        if record is None:
            self._store.records.discard(path)
            record = Record.new(digest, size)
            record = record._replace(upload=bucket.begin_upload(record.key))
            self._store.records.begin(path.name, record)
        return bucket.url_to_put_part(record.key, record.upload, number, length), etag

    async def _finish(
        self, path: Path, digest: str, etags: Sequence[str], user: User, is_trusted: bool
    ) -> None:
        store = self._store
        async with self._turns.setdefault(path, asyncio.Lock()):
            if await asyncio.to_thread(store.claim, digest, user) is not None:
                return
            record = await self._in_thread(self._join_parts, path, etags)
            if record is None or not (is_trusted or await self._digest_of(record) == digest):
                await asyncio.to_thread(store.records.discard, path)
                raise mismatch(digest)
            await asyncio.to_thread(store.adopt_object, digest, path, user)

    def _join_parts(self, path: Path, etags: Sequence[str]) -> Record | None:
        with contextlib.suppress(FileNotFoundError):
            record = records.read(path)
            with contextlib.suppress(FileNotFoundError):  # They may be joined already.
                self._bucket.complete_upload(record.key, record.upload, etags)
            if self._bucket.size(record.key) == record.size:
                return record
        return None

    async def _digest_of(self, record: Record) -> str:
        url = await self._in_thread(self._bucket.url_to_get, record.key)
        return await self._hashing.digest_at(url) or await self._in_thread(self._hash_here, record)

    def _hash_here(self, record: Record) -> str:
        def stop_if_closed(count: int) -> None:
            if self._closed:
                raise Refused("unavailable", "the gateway is stopping")

        log.info("no node could hash the upload %s, so the gateway reads it", record.key)
        with self._bucket.open(record.key, record.size) as file:
            return hash_file(file, stop_if_closed)[0]

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """A slow store must not hold the threads that other routes need."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def _path(self, digest: str, user: User) -> Path:
        return self._store.records.uploading / f"{digest}.{tag(user)}"
