"""Moves files from the gateway's disk to the bucket, and deletes the objects that are unwanted.

A file that comes through the gateway is stored on its disk first, so an outage refuses no upload.
"""

import asyncio
import contextlib
import logging
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from runrig_gateway.files import disk
from runrig_gateway.files.s3 import records
from runrig_gateway.files.s3.bucket import Bucket
from runrig_gateway.files.s3.records import Record
from runrig_gateway.files.store import FileStore, digests_in
from runrig_shared import limits

EVERY = 0.5
COUNT_EVERY = 3600.0
AT_ONCE = 8
BATCH = 256
BLOCK = 4096  # A copy of this size takes no more disk than its record does.

log = logging.getLogger("runrig.gateway")


class Mover:
    def __init__(self, store: FileStore, bucket: Bucket) -> None:
        self._store, self._bucket = store, bucket
        self._threads = ThreadPoolExecutor(AT_ONCE, "mover")
        self._copies = 0  # These bytes are in the bucket, and on the disk too.
        self._counted_at = -math.inf

    async def run(self) -> None:
        problem = ""
        try:
            while True:
                try:
                    await self.catch_up()
                    problem = ""
                except OSError as error:
                    if not problem:
                        log.warning("files wait on the gateway's disk: %s", error)
                    problem = str(error)
                await asyncio.sleep(EVERY)
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    async def catch_up(self) -> None:
        store = self._store
        if time.monotonic() > self._counted_at + COUNT_EVERY:
            await asyncio.to_thread(self._look_through_disk)
        if self._bucket.problem:  # On an idle cluster, nothing else would find that it is back.
            with contextlib.suppress(FileNotFoundError):
                await asyncio.get_running_loop().run_in_executor(
                    self._threads, self._bucket.size, "probe"
                )
        await self._delete_unwanted()
        while batch := store.take_unmoved(BATCH):
            try:
                await self._move(batch)
            except BaseException:
                store.note_unmoved(batch)
                raise

    def _look_through_disk(self) -> None:
        store, copies = self._store, 0
        for each in digests_in(store.content):
            with contextlib.suppress(FileNotFoundError):
                size = each.stat().st_size
                if size > limits.SMALL_FILE or not os.path.exists(store.records.path(each.name)):
                    store.note_unmoved([each.name])
                elif size > BLOCK:
                    copies += size
        self._copies, self._counted_at = copies, time.monotonic()

    async def _move(self, digests: list[str]) -> None:
        run = asyncio.get_running_loop().run_in_executor
        sending = (run(self._threads, self._send, each) for each in digests)
        results = await asyncio.gather(*sending, return_exceptions=True)
        sent = {d: path for d, path in zip(digests, results, strict=True) if isinstance(path, Path)}
        await asyncio.to_thread(self._record, sent, digests)
        if error := next((each for each in results if isinstance(each, BaseException)), None):
            raise error

    def _send(self, digest: str) -> Path | None:
        store = self._store
        if os.path.exists(store.records.path(digest)):
            return None
        with contextlib.suppress(FileNotFoundError), open(store.path(digest), "rb") as file:
            record = Record.new(digest, os.fstat(file.fileno()).st_size)
            draft = store.records.begin(record.key, record)
            try:
                self._bucket.put(record.key, file)
            except BaseException:
                store.records.discard(draft)
                raise
            return draft
        return None

    def _record(self, sent: dict[str, Path], digests: list[str]) -> None:
        self._store.record_moved(sent)
        for digest in digests:
            self._store.drop_copy(digest, unless=self._keeps)

    def _keeps(self, size: int) -> bool:
        """Small files travel in bundles, which a request to the store for each would slow."""
        if size <= BLOCK:
            return True
        if keeps := size <= limits.SMALL_FILE and self._copies + size <= limits.SMALL_FILE_COPIES:
            self._copies += size
        return keeps

    async def _delete_unwanted(self) -> None:
        run = asyncio.get_running_loop().run_in_executor
        found = iter(await asyncio.to_thread(disk.listed, self._store.records.unwanted))
        while batch := list(islice(found, AT_ONCE)):
            await asyncio.gather(
                *(run(self._threads, delete, self._bucket, each.path) for each in batch)
            )


def delete(bucket: Bucket, record: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        key = records.read(record).key
        bucket.abort_uploads(key)
        bucket.delete(key)
        os.unlink(record)
