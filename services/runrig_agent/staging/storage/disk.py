"""Keeps some of the node's disk free, and says so when it cannot."""

import asyncio
import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from runrig_agent.staging.storage.quota import Quota
from runrig_shared.files import disk_space
from runrig_shared.units import format_size

FOR_OUTPUT = 256 << 20  # By default this much stays free beyond the reserve, up to 5% of the disk.
BLOCK = 4096

FULL = (errno.ENOSPC, errno.EDQUOT)


class NoSpace(Exception):
    pass


def on_disk(size: int) -> int:
    """Round a size up to whole blocks, with the overhead of a file."""
    return (size // BLOCK + 1) * BLOCK


class Disk:
    def __init__(
        self, work: str, least: int | None, tell: Callable[[str], None], quota: Quota
    ) -> None:
        self._work, self._least, self._tell, self.quota = work, least, tell, quota
        self._doubled = 0
        # They are tried in order. Each is told how much is wanted, and says if it deleted anything.
        self.evictors: list[Callable[[int], Awaitable[bool]]] = []
        self._promised = 0
        self._short = ""

    async def review(self) -> None:
        least, _, best = self._measure(self._work)
        margin = min(least, max(0, best)) // 8 if self._short else 0  # It stops flapping.
        await self.quota.count(only_if_due=True)
        if await self._clear(self._work, margin):
            self._short = ""
        elif not self._short and self.quota.left < 0:
            self._short = f"it has used the {format_size(self.quota.limit)} of disk that it may"
        elif not self._short:
            self._short = f"short of disk: less than {format_size(least)} is free in {self._work}"
        self._tell(self._short)

    @property
    def overrun(self) -> int:
        """How far the node is past its quota, unless that is only for a moment."""
        return 0 if self._doubled else max(0, -self.quota.left)

    @contextmanager
    def doubling(self) -> Iterator[None]:
        """Ignore overruns while files are copied whose originals will then be deleted."""
        self._doubled += 1
        try:
            yield
        finally:
            self._doubled -= 1

    def has(self, folder: str, size: int) -> bool:
        """Whether `size` bytes fit without evicting anything."""
        return self._measure(folder)[1] >= size + self._promised

    async def check(self, folder: str, size: int) -> None:
        """Make room for `size` bytes there, or raise `NoSpace`."""
        await self.quota.count()
        if not await self._clear(folder, size):
            free = max(0, self._measure(folder)[1])
            raise NoSpace(
                f"they need {format_size(size)} more, and {format_size(free)} is to spare"
            )

    @asynccontextmanager
    async def room(self, folder: str, size: int) -> AsyncIterator[None]:
        """Reserve space for writing `size` bytes there, or raise `NoSpace`."""
        while True:
            await self.check(folder, size)
            if self.has(folder, size):
                break
            await asyncio.sleep(0.05)  # Part of what was promised has been written already.
        self._promised += size
        try:
            yield
        except OSError as error:
            if error.errno in FULL:
                raise NoSpace("the disk filled up") from None
            raise
        finally:
            self._promised -= size

    def _measure(self, folder: str) -> tuple[int, int, int]:
        """Return the least to keep free, and what there is beyond that now and at best."""
        state, quota = os.statvfs(folder), self.quota
        if not (whole := state.f_blocks * state.f_frsize):  # The file system reports no size.
            return 0, quota.left, quota.limit
        if (least := self._least) is None:
            least = disk_space.reserve(whole) + min(FOR_OUTPUT, whole // 20)
        free = 0 if state.f_files and not state.f_favail else state.f_bavail * state.f_frsize
        return least, min(free - least, quota.left), min(whole - least, quota.limit)

    async def _clear(self, folder: str, size: int) -> bool:
        _, free, best = self._measure(folder)
        for evict in self.evictors if size <= best else ():
            while free < size and await evict(size - free):
                await self.quota.count()
                _, free, _ = self._measure(folder)
        return free >= size
