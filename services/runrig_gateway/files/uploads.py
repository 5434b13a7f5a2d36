"""Receives large files in pieces, over any number of requests, and hashes them as they come."""

import asyncio
import contextlib
import hashlib
import secrets
import weakref
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from runrig_gateway.auth.accounts import User
from runrig_gateway.files import disk
from runrig_gateway.files.marks import tag
from runrig_gateway.files.store import FileStore, mismatch
from runrig_shared.errors import BadInput
from runrig_shared.files import disk_space
from runrig_shared.files.private_files import private

BLOCK = 2 << 20
REMEMBERED = 1000  # uploads whose hash so far is kept; any other is read again from the disk


class _Partial:
    """The part of one file that has arrived."""

    def __init__(self, path: Path, hashed: bool = True) -> None:
        self.path, self.size, self.hasher = path, 0, hashlib.sha256()
        self._hashed = hashed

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
        for chunk in chunks if self._hashed else ():
            self.hasher.update(chunk)
        self.size += size


class _Run:
    """Files that come whole, one after another, in one body."""

    def __init__(self, folder: Path, sizes: Sequence[int], hashed: bool) -> None:
        name = secrets.token_hex(16)
        self.files = [_Partial(folder / f"{name}.{n}", hashed) for n in range(len(sizes))]
        self.unfinished = deque(zip(self.files, sizes, strict=True))

    def append(self, chunks: list[bytes]) -> None:
        rest = deque(chunks)
        while self.unfinished:
            (file, size), own = self.unfinished[0], []
            room = size - file.size
            while rest and room:
                if len(chunk := rest.popleft()) > room:
                    rest.appendleft(chunk[room:])
                own.append(chunk[:room])
                room -= len(own[-1])
            file.append(own)
            if room:
                return
            self.unfinished.popleft()

    def discard(self) -> None:
        for file in self.files:
            file.path.unlink(missing_ok=True)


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
                    await _append(partial.append, body, partial.size - offset, size - offset)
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

    async def receive_files(
        self, files: Sequence[tuple[str, int]], body: AsyncIterator[bytes], user: User
    ) -> None:
        """Take whole files, given by digest and size, which then share their syncs."""

        def adopt(drafts: list[_Partial]) -> None:
            paths = {}
            for (digest, _), draft in zip(files, drafts, strict=True):
                if draft.hasher.hexdigest() != digest:
                    raise mismatch(digest)
                paths[digest] = draft.path
            self._store.adopt(paths, user)

        await self._receive_run([size for _, size in files], body, True, adopt)

    async def receive_drafts(
        self, sizes: Sequence[int], body: AsyncIterator[bytes], take: Callable[[list[Path]], None]
    ) -> None:
        """Take whole files that have no digests. `take` is called in a thread, to move them."""
        await self._receive_run(sizes, body, False, lambda drafts: take([d.path for d in drafts]))

    async def _receive_run(
        self,
        sizes: Sequence[int],
        body: AsyncIterator[bytes],
        hashed: bool,
        take: Callable[[list[_Partial]], None],
    ) -> None:
        run = _Run(self._store.partial, sizes, hashed)
        self._store.make_room(sum(sizes))
        try:
            await _append(run.append, body, 0, sum(sizes))
            if run.unfinished:
                raise BadInput("the body is shorter than the sizes that were given")
            await asyncio.to_thread(take, run.files)
        except BaseException:
            await asyncio.to_thread(run.discard)
            raise

    def _path(self, digest: str, user: User) -> Path:
        return self._store.partial / f"{digest}.{tag(user)}"


async def _append(
    append: Callable[[list[bytes]], None], body: AsyncIterator[bytes], skip: int, most: int
) -> None:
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
                writing = asyncio.ensure_future(asyncio.to_thread(append, chunks))
                chunks, held = [], 0
            elif not held:
                chunks.clear()
    finally:
        await writing
        await asyncio.to_thread(append, chunks)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
