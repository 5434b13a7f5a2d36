"""Moves large files straight to and from the gateway's object store, where it has one.

The gateway signs a URL only when the store answers it. So in an outage a transfer waits, and a
machine whose URLs keep failing has no way to the store, and goes through the gateway.
"""

import hashlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, ClassVar

from runrig_shared.errors import OVER_CAP, Refused
from runrig_shared.files.trees import Source
from runrig_shared.net import signed_urls
from runrig_shared.net.signed_urls import StoreUnreachable

PARTS_AT_ONCE = 4
MOST_FAILURES = 3  # These are in a row, with nothing moved between them.
AVOID_FOR = 300.0


class _NotDirect(Exception):
    pass


class _Stored(Exception):
    pass


class DirectTransfer:
    """`call` sends a request to the gateway, and tries again as the transfer's patience allows."""

    # An agent makes a new transfer for each task, and must not find this out again each time.
    _avoid_until: ClassVar[dict[str, float]] = {}

    def __init__(
        self, gateway: str, call: Callable[..., Any], progress: Callable[[int], None]
    ) -> None:
        self._gateway, self._call, self._progress = gateway, call, progress
        self._failures = 0

    def upload(self, source: Source, user: str | None) -> bool:
        """Return whether the file is stored. If not, it is to be sent to the gateway."""
        try:
            self._check_not_avoided()
            if (etags := self._send_parts(source, user)) is None:
                return False
            path = f"/files/{source.digest}/parts"
            while not self._call("POST", path, {"etags": etags}, user=user)["stored"]:
                self._progress(0)
        except _Stored:
            pass
        except (_NotDirect, Refused) as error:
            if isinstance(error, Refused) and error.cause == OVER_CAP:
                raise
            return False  # If another refusal matters, the gateway will repeat it.
        return True

    def download(self, digest: str, offset: int) -> Iterator[bytes]:
        """Yield a file from `offset` on, unchecked, or as much of it as the store gives."""
        try:
            self._check_not_avoided()
            while url := self._call("GET", f"/files/{digest}/url").get("url"):
                try:
                    for block in signed_urls.get(url, offset):
                        self._failures, offset = 0, offset + len(block)
                        yield block
                    return
                except StoreUnreachable:
                    self._count_failure()
        except (_NotDirect, Refused):
            return

    def _send_parts(self, source: Source, user: str | None) -> list[str] | None:
        """Give None if the file has changed. Parts that were sent before are read, to know that."""
        size, hasher, stop = signed_urls.part_size(source.size), hashlib.sha256(), threading.Event()
        pool, etags = ThreadPoolExecutor(PARTS_AT_ONCE), list[str]()
        sending = deque[tuple[bytes, Future[str]]]()

        def sign(number: int) -> tuple[str, str | None]:
            path = f"/files/{source.digest}/parts/{number}"
            part = self._call("POST", path, size=source.size, user=user)
            if not part.get("url"):
                raise _Stored if part["stored"] else _NotDirect
            return part["url"], part.get("etag")

        def finish_oldest() -> None:
            data, future = sending.popleft()
            while True:
                while not wait([future], timeout=0.2).done:
                    self._progress(0)
                if not isinstance(future.exception(), StoreUnreachable):
                    break
                url, etag = sign(len(etags) + 1)
                self._count_failure()
                future = pool.submit(signed_urls.put_part, url, data, etag, stop)
            etags.append(future.result())
            self._failures = 0
            self._progress(len(data))

        try:
            with source.open() as file:
                for number, start in enumerate(range(0, source.size, size), 1):
                    (url, etag), length = sign(number), min(size, source.size - start)
                    if len(data := file.read(length)) < length:
                        return None
                    sending.append((data, pool.submit(signed_urls.put_part, url, data, etag, stop)))
                    hasher.update(data)
                    if len(sending) == PARTS_AT_ONCE:
                        finish_oldest()
            while sending:
                finish_oldest()
        finally:
            stop.set()
            pool.shutdown(wait=False)
        return etags if hasher.hexdigest() == source.digest else None

    def _count_failure(self) -> None:
        self._failures += 1
        if self._failures >= MOST_FAILURES:
            self._avoid_until[self._gateway] = time.monotonic() + AVOID_FOR
            raise _NotDirect

    def _check_not_avoided(self) -> None:
        if time.monotonic() < self._avoid_until.get(self._gateway, 0):
            raise _NotDirect
