"""Files by their digest, under a size bound. The least recently used go first.

A file's ctime is that of its last use. Its mtime is a seal, put on when its hash was checked: a
write breaks the seal, and so does a reboot, before which the content may not have reached the
disk. Such a file is hashed again before it is used.

A call's value is here under a name that is no digest. If its seal is broken, it is fetched again.
"""

import asyncio
import hashlib
import heapq
import os
import shutil
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from runrig_agent.staging.storage.disk import Disk, on_disk
from runrig_agent.staging.storage.gateway import Gateway
from runrig_agent.system.threads import Halt, end, in_thread
from runrig_shared.files.private_files import private
from runrig_shared.files.trees import Source
from runrig_shared.net.transfer import PART, SMALL, Transfer

LARGE = 1 << 20
MOST_NAMED = 256
KEPT_VALUES = 1 << 30
SHARE = 5  # By default the cache may take a fifth of its disk.

Download = Callable[[Transfer, dict[str, int], Callable[[str], str]], None]


class Unsealed(Exception):
    def __init__(self, digest: str) -> None:
        self.digest = digest


class Cache:
    def __init__(
        self, folder: Path, bound: int | None, boot: str, gateway: Gateway, disk: Disk
    ) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        state = os.statvfs(folder)
        self.bound = state.f_blocks * state.f_frsize // SHARE if bound is None else bound
        self._folder, self._gateway, self._disk = folder, gateway, disk
        self._seal = (zlib.crc32(boot.encode()) >> 2) * 2  # Some disks keep even seconds only.
        self._sizes: dict[str, int] = {}  # The least recently used is first. Parts count.
        self._large: dict[str, int] = {}
        self.total = 0
        self._sealed: set[str] = set()
        self._in_use: Counter[str] = Counter()
        self._busy: dict[str, asyncio.Task[None]] = {}  # They are being fetched or deleted.
        self._used: dict[str, None] = {}  # Their use is not yet recorded on disk.
        self._unused: dict[str, int] = {}  # Values that were made here, and that none has wanted.
        self._unused_bytes, self._most_unused = 0, min(KEPT_VALUES, self.bound // 4)

    async def load(self) -> None:
        def look() -> list[tuple[float, str, os.stat_result]]:
            with os.scandir(self._folder) as files:
                return sorted((each.stat().st_ctime, each.name, each.stat()) for each in files)

        for _, name, status in await in_thread(lambda _: look()):
            self._count(name.removesuffix(PART), status.st_size)
            if status.st_mtime == self._seal and not name.endswith(PART):
                self._sealed.add(name)

    @property
    def held(self) -> int:
        return sum(on_disk(self._sizes[each]) for each in self._in_use if each in self._sizes)

    def holds(self, digest: str) -> bool:
        return digest in self._in_use

    def largest(self) -> tuple[str, ...]:
        found = heapq.nlargest(MOST_NAMED, self._large, key=self._large.__getitem__)
        return tuple(sorted(digest[:16] for digest in found))

    def hold(self, digests: Iterable[str]) -> None:
        for digest in digests:
            self._in_use[digest] += 1
            self._unused_bytes -= self._unused.pop(digest, 0)

    def release(self, digests: Iterable[str]) -> None:
        for digest in digests:
            self._in_use[digest] -= 1
            if not self._in_use[digest]:
                del self._in_use[digest]
            if digest in self._sizes:
                self._sizes[digest] = self._sizes.pop(digest)
                self._used[digest] = self._used.pop(digest, None)

    def lacking(self, sizes: dict[str, int]) -> dict[str, int]:
        return {digest: size for digest, size in sizes.items() if digest not in self._sealed}

    def to_come(self, sizes: dict[str, int]) -> int:
        """Return the disk space needed to finish these, apart from downloads under way."""
        rests = (size - self._sizes.get(d, 0) for d, size in sizes.items() if d not in self._busy)
        return sum(on_disk(max(0, rest)) for rest in rests)

    def shares_disk_with(self, folder: str) -> bool:
        return os.stat(folder).st_dev == self._folder.parent.stat().st_dev

    async def fetch(
        self, sizes: dict[str, int], how: Download = Transfer.download, user: str | None = None
    ) -> None:
        """Download files that the caller holds, or wait for whoever is downloading them."""
        while sizes := self.lacking(sizes):
            if own := {digest: size for digest, size in sizes.items() if digest not in self._busy}:
                download = asyncio.create_task(self._download(own, self.to_come(own), how, user))
                self._claim(own, download)
                try:
                    await asyncio.shield(download)
                finally:
                    download.cancel()  # Its thread may be slow to notice, and nobody need wait.
            else:
                await asyncio.wait([self._busy[next(iter(sizes))]])

    async def keep(self, sources: Iterable[Source]) -> None:
        """Copy large outputs in, if they fit, so that a later task here need not download them.

        They are left unsealed, so they are hashed before they are used.
        """
        for source in sources:
            is_new = source.digest not in self._sizes and source.digest not in self._busy
            fits = SMALL < source.size <= self.bound
            if is_new and fits and self._disk.has(str(self._folder), source.size):
                copying = asyncio.create_task(self._copy_in(source))
                self._claim([source.digest], copying)
                await asyncio.shield(copying)

    def keep_value(self, name: str, file: Path, size: int) -> None:
        """Link a call's value in, for a later call here. Most are never wanted, so few are kept."""
        if size > self._most_unused or name in self._sizes or name in self._busy:
            return
        with suppress(OSError):
            os.link(file, self._folder / name)
            self._count(name, size)
            self._unused[name] = on_disk(size)
            self._unused_bytes += on_disk(size)
            os.utime(file, (time.time(), self._seal))
            self._sealed.add(name)

    async def _copy_in(self, source: Source) -> None:
        def copy(_: object) -> None:
            with source.open() as given, open(path, "wb", opener=private) as kept:
                shutil.copyfileobj(given, kept, LARGE)

        path = self._folder / source.digest
        await self.evict(self.total + source.size - self.bound)
        try:
            await in_thread(copy)
            self._count(source.digest, source.size)
        except OSError:
            self._count(source.digest, None)
            self._delete([source.digest])

    def path(self, digest: str, size: int) -> str:
        """Any thread may call this. After `Unsealed`, call `recheck` and fetch the file again."""
        with suppress(FileNotFoundError):
            status = os.stat(path := self._at(digest))
            if (status.st_size, status.st_mtime) == (size, self._seal):
                return path
        raise Unsealed(digest)

    async def recheck(self, sizes: dict[str, int]) -> None:
        def is_unsealed(digest: str) -> bool:
            try:
                return not self.path(digest, sizes[digest])
            except Unsealed:
                return True

        self._sealed -= await in_thread(lambda _: set(filter(is_unsealed, sizes)))

    async def tend(self) -> None:
        if self.total > self.bound:
            await self.evict(self.total - self.bound)
        if (excess := self._unused_bytes - self._most_unused) > 0:
            await self.evict(excess, self._unused)
        if used := self._used:
            self._used = {}
            await in_thread(lambda _: self._record_use(used))

    async def evict(self, wanted: int, among: dict[str, int] | None = None) -> bool:
        going = []
        for digest, size in (among or self._sizes).items():
            if wanted <= 0:
                break
            if digest not in self._in_use and digest not in self._busy:
                going.append(digest)
                wanted -= on_disk(size)
        if not going:
            return False
        for digest in going:
            self._count(digest, None)
        deleting = asyncio.create_task(in_thread(lambda _: self._delete(going)))
        self._claim(going, deleting)
        await asyncio.shield(deleting)
        return True

    async def close(self) -> None:
        await end(*set(self._busy.values()))
        await self.tend()

    def _at(self, digest: str) -> str:
        """Not a `Path`, which would take longer to make than a small file does to find."""
        return f"{self._folder}/{digest}"

    def _claim(self, digests: Iterable[str], task: asyncio.Task[None]) -> None:
        claimed = dict.fromkeys(digests, task)

        def done(_: object) -> None:
            if not task.cancelled():
                task.exception()  # Whoever wanted it may have gone.
            for digest in claimed:
                del self._busy[digest]

        self._busy |= claimed
        task.add_done_callback(done)

    async def _download(
        self, sizes: dict[str, int], rest: int, how: Download, user: str | None
    ) -> None:
        await self.evict(self.total + rest - self.bound)
        found: dict[str, tuple[int, bool]] = {}

        def download(transfer: Transfer) -> None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            wanted = {d: size for d, size in sizes.items() if not found.get(d, (0, False))[1]}
            for digest in wanted:
                with suppress(FileNotFoundError):  # It is hashed, and kept if it is right.
                    os.rename(self._at(digest), self._at(digest) + PART)
            try:
                how(transfer, wanted, self._at)
            finally:
                found.update(self._seal_all(wanted))

        try:
            if whole := {d: size for d, size in sizes.items() if self._sizes.get(d) == size}:
                found |= await in_thread(lambda halt: self._seal_again(whole, halt))
            if len(found) < len(sizes):
                async with self._disk.room(str(self._folder.parent), rest):
                    await self._gateway.use(download, user, linger=False)
        finally:
            for digest, (size, is_whole) in found.items():
                self._count(digest, size)
                if is_whole:
                    self._sealed.add(digest)

    def _seal_again(self, sizes: dict[str, int], halt: Halt) -> dict[str, tuple[int, bool]]:
        """Seal files whose hash is still right, as after a reboot, with no gateway."""
        right = {}
        for digest, size in sizes.items():
            halt.check()
            with suppress(OSError), open(self._folder / digest, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    right[digest] = size
        return self._seal_all(right)

    def _seal_all(self, sizes: dict[str, int]) -> dict[str, tuple[int, bool]]:
        """Seal whole files. Return how much there is of each, and whether that is all."""
        found = {}
        for digest in sizes:
            try:
                os.utime(self._at(digest), (time.time(), self._seal))
                found[digest] = (os.stat(self._at(digest)).st_size, True)
            except FileNotFoundError:
                with suppress(FileNotFoundError):
                    found[digest] = (os.stat(self._at(digest) + PART).st_size, False)
        return found

    def _count(self, digest: str, size: int | None) -> None:
        if digest in self._sizes:
            self.total -= on_disk(self._sizes.pop(digest))
        self._large.pop(digest, None)
        self._unused_bytes -= self._unused.pop(digest, 0)
        self._sealed.discard(digest)
        if size is not None:
            self._sizes[digest] = size
            self.total += on_disk(size)
            if size >= LARGE and "." not in digest:
                self._large[digest] = size

    def _record_use(self, used: Iterable[str]) -> None:
        for digest in used:
            with suppress(OSError):
                os.chmod(self._at(digest), 0o600)  # It moves the ctime, not the mtime.

    def _delete(self, digests: list[str]) -> None:
        for digest in digests:
            for name in (digest, f"{digest}{PART}"):
                with suppress(OSError):
                    os.unlink(self._folder / name)
