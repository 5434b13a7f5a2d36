"""Folders that outlast their attempt, for a time: kept slots, and what setups made."""

import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from runrig_agent.runner.process import slots
from runrig_agent.system.threads import in_thread

KEEP_FOR = 7 * 86400.0


class KeptFolders:
    """Each folder has a link in a private index, whose time is that of its last use."""

    def __init__(self, index: Path, most: int, keep_for: float | None = None) -> None:
        index.mkdir(mode=0o700, exist_ok=True)
        self.in_use: Counter[str] = Counter()
        self._index, self._most, self._keep_for = index, most, keep_for
        links = sorted((link.lstat().st_mtime, link.name) for link in index.iterdir())
        self._used = {name: used for used, name in links}  # The least recent is first.

    def names(self) -> list[str]:
        return list(self._used)

    def has(self, name: str) -> bool:
        return name in self._used

    def folder(self, name: str) -> str | None:
        try:
            return os.readlink(self._index / name)
        except OSError:
            return None

    def owned_folder(self, name: str, uid: int) -> str | None:
        """In /var/tmp it may have been cleared away, and its name taken by another account."""
        with suppress(OSError):
            if (folder := self.folder(name)) and os.lstat(folder).st_uid == uid:
                return folder
        return None

    def add(self, name: str, folder: str) -> None:
        with suppress(FileExistsError):
            os.symlink(folder, self._index / name)
        self.touch(name)

    def rename(self, name: str, new: str) -> None:
        os.rename(self._index / name, self._index / new)
        del self._used[name]
        self.touch(new)

    def touch(self, name: str) -> None:
        self._used.pop(name, None)
        self._used[name] = time.time()
        with suppress(OSError):
            os.utime(self._index / name, follow_symlinks=False)

    async def remove(self, name: str) -> None:
        if not self.has(name):
            return
        folder, leaving = self.folder(name), self._index / f"old.{os.urandom(8).hex()}"
        del self._used[name]
        with suppress(OSError):  # Its name is free at once, and a later agent can finish.
            os.rename(self._index / name, leaving)
            os.utime(leaving, (0, 0), follow_symlinks=False)
        if folder and os.access(folder, os.F_OK, follow_symlinks=False):
            await in_thread(lambda _: slots.remove(folder), linger=True)
        for link in (leaving,) if leaving.is_symlink() else (self._index / name,):
            link.unlink(missing_ok=True)

    async def remove_outside(self, work: Path) -> None:
        """Remove those in /var/tmp, which would be left for ever if `work` were deleted."""
        for name in self.names():
            if not (self.in_use[name] or Path(self.folder(name) or work).is_relative_to(work)):
                await self.remove(name)

    async def expire(self) -> None:
        while name := self._oldest():
            until = self._used[name] + (self._keep_for or KEEP_FOR)
            if len(self._used) <= self._most and time.time() < until:
                return
            await self.remove(name)

    async def evict(self, _: int) -> bool:
        if name := self._oldest():
            await self.remove(name)
        return name is not None

    def _oldest(self) -> str | None:
        return next((name for name in self._used if not self.in_use[name]), None)
