"""Receives large files in pieces, over any number of requests, and hashes them as they come."""

import asyncio
import contextlib
import hashlib
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator
from pathlib import Path

from runrig_gateway.auth.accounts import User
from runrig_gateway.files import disk
from runrig_gateway.files.store import FileStore, mismatch, tag
from runrig_shared.errors import BadInput
from runrig_shared.files import disk_space
from runrig_shared.files.private_files import private

BLOCK = 2 << 20
REMEMBERED = 1000  # uploads whose hash so far is kept; any other is read again from the disk


class _Partial:
    """The part of one file that has arrived."""

    def __init__(self, path: Path) -> None:
        self.path, self.size, self.hasher = path, 0, hashlib.sha256()

    def catch_up(self) -> None:
        """Hash the file again if it has changed, as after a restart, a sweep or a failed write."""
        if _size(self.path) != self.size:
            self.size, self.hasher = 0, hashlib.sha256()
            with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
                self.hasher = hashlib.file_digest(file, "sha256")
                self.size = file.tell()

    def append(self, chunks: list[bytes]) -> None:
        size = sum(map(len, chunks))
        disk_space.check_room(self.path.parent, size)  # other uploads may have taken it since
        with open(self.path, "ab", opener=private) as file:
            file.writelines(chunks)
            file.flush()
            disk.start_flushing(file.fileno(), self.size, size)
        for chunk in chunks:
            self.hasher.update(chunk)
        self.size += size


class Uploads:
    """Each user has their own partial file, so none can finish, or spoil, another's."""

    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._partials: OrderedDict[Path, _Partial] = OrderedDict()
        self._turns: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    def received(self, digest: str, user: User) -> int:
        """Say how many bytes of a file have arrived. This blocks."""
        return _size(self._path(digest, user))

    async def receive(
        self, digest: str, size: int, offset: int, body: AsyncIterator[bytes], user: User
    ) -> int | None:
        """Take part of a file. Give the size so far, or None once the file is stored.

        Two senders of one file take turns, and what the other has sent is passed over.
        """
        store, path = self._store, self._path(digest, user)
        async with self._turns.setdefault(path, asyncio.Lock()):
            if await asyncio.to_thread(store.claim, digest, user) is not None:
                return None
            partial = self._partials.pop(path, None) or _Partial(path)
            try:
                await asyncio.to_thread(partial.catch_up)
                if offset <= partial.size <= size:
                    await asyncio.to_thread(store.make_room, size - partial.size)
                    await _append(partial, body, partial.size - offset, size - offset)
            finally:
                self._partials[path] = partial
                while len(self._partials) > REMEMBERED:
                    self._partials.popitem(last=False)
            if partial.size < size:
                return partial.size
            self._partials.pop(path, None)
            if partial.hasher.hexdigest() != digest:
                await asyncio.to_thread(path.unlink, missing_ok=True)
                raise mismatch(digest)
            await asyncio.to_thread(store.adopt, {digest: path}, user)
            return None

    def _path(self, digest: str, user: User) -> Path:
        return self._store.partial / f"{digest}.{tag(user)}"


async def _append(partial: _Partial, body: AsyncIterator[bytes], skip: int, most: int) -> None:
    """One block is written while the next comes in. What came before a break is kept."""
    chunks: list[bytes] = []
    held, writing = 0, asyncio.ensure_future(asyncio.sleep(0))
    try:
        async for chunk in body:
            if (most := most - len(chunk)) < 0:
                raise BadInput("the body goes past the size that was given for the file")
            chunks.append(chunk[skip:])
            held, skip = held + len(chunks[-1]), max(0, skip - len(chunk))
            if held >= BLOCK:
                await writing
                writing = asyncio.ensure_future(asyncio.to_thread(partial.append, chunks))
                chunks, held = [], 0
            elif not held:
                chunks.clear()
    finally:
        await writing
        await asyncio.to_thread(partial.append, chunks)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
