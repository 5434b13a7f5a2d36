"""Streams stored files as a response, reading them in a thread."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Generator, Sequence

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from runrig_gateway.auth.accounts import User
from runrig_gateway.files.store import FileStore

BLOCK = 1 << 20
AT_A_TIME = 2 << 20


class Blocks(StreamingResponse):
    """The generator may block, and is closed however the response ends."""

    def __init__(self, size: int, blocks: Generator[bytes, None, None]) -> None:
        self._blocks, self._left = blocks, size
        headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
        super().__init__(self._all(), media_type="application/octet-stream", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with contextlib.suppress(ValueError):  # A thread is in it, and then it is collected.
                self._blocks.close()

    async def _all(self) -> AsyncIterator[bytes]:
        while self._left and (some := await asyncio.to_thread(self._some)):
            for block in some:
                yield block

    def _some(self) -> list[bytes]:
        some, enough = [], max(0, self._left - AT_A_TIME)
        while self._left > enough and (block := next(self._blocks, b"")):
            some.append(block)
            self._left -= len(block)
        return some


def of_files(
    store: FileStore,
    digests: Sequence[str],
    user: User | None,
    offset: int = 0,
    check: bool = False,
) -> Blocks:
    """Blocks. With `check`, a file that is read from its start is deleted if it is damaged."""
    sizes = [max(0, store.size(digest, user) - offset) for digest in digests]
    for digest in digests[:1]:
        store.url(digest, user)  # An outage of the store is to be a refusal, not a cut answer.

    def blocks() -> Generator[bytes, None, None]:
        for digest, left in zip(digests, sizes, strict=True):
            hasher = hashlib.sha256() if check and not offset else None
            with store.open(digest, user) as file:
                file.seek(offset)
                while block := file.read(min(BLOCK, left)):
                    left -= len(block)
                    if hasher:
                        hasher.update(block)
                        # Before the last block, so that the reader's next request sees it.
                        if not left and hasher.hexdigest() != digest:
                            store.drop_damaged(digest)
                    yield block

    return Blocks(sum(sizes), blocks())
