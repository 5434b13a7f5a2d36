"""Slot folders with many inputs, which their tasks have finished with.

Making one into a later slot is much faster than writing thousands of files and deleting them again.
A file is used again only if its stamp shows that nothing has touched it, and only by the same user.
"""

import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from runrig_agent.runner.process import slots
from runrig_agent.staging.storage.disk import on_disk
from runrig_agent.staging.storage.kept_folders import KeptFolders
from runrig_agent.staging.storage.stamps import Stamp, Stamps, stamp
from runrig_agent.system.threads import in_thread
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees.root import Folder, Root

MOST = 32
KEEP_FOR = 3600.0
LEAST_ENTRIES = 20  # Fewer are written afresh.
MOST_BYTES = 256 << 20  # A larger one is kept only for a task that follows at once.
AT_ONCE = 1.0  # If no task has taken one after this long, what its own task left is deleted.

# Threads that make many short system calls at once spend most of their time passing the GIL.
_LISTING = threading.Lock()


@dataclass
class _Spare:
    whose: object
    folder: str
    top: Stamp
    stamps: Stamps
    prune_at: float | None


class SpareSlots:
    def __init__(self, index: Path) -> None:
        self.folders = KeptFolders(index, MOST, KEEP_FOR)
        self._spares: dict[str, _Spare] = {}

    def keep(self, whose: object, slot: Root, stamps: Stamps) -> None:
        """Take a slot from its task's account, and move it aside. Its processes must be gone."""
        if len(stamps) >= LEAST_ENTRIES and (aside := self._move_aside(slot)):
            name, folder, top = aside
            self._spares[name] = _Spare(whose, folder, top, stamps, time.monotonic() + AT_ONCE)

    def discard(self, slot: Root) -> bool:
        """Leave a slot for `tidy` to delete, unless that is far behind already."""
        return len(self.folders.names()) < MOST and self._move_aside(slot) is not None

    def _move_aside(self, slot: Root) -> tuple[str, str, Stamp] | None:
        name = os.urandom(8).hex()
        folder = os.path.join(os.path.dirname(os.fsdecode(slot.path)), f"runrig-spare-{name}")
        with suppress(OSError), closing(slot.top()) as top:
            os.chown(top.itself, os.geteuid(), os.getegid())
            os.chmod(top.itself, 0o700)
            self.folders.add(name, folder)
            os.rename(slot.path, folder)
            return name, folder, stamp(os.stat(top.itself))
        return None

    async def fill(self, whose: object, slot: str, entries: Sequence[Entry]) -> Stamps:
        """Replace an empty slot by the most alike spare, with only what it has of these entries."""
        wanted = set(entries)
        best, stamps = "", Stamps()
        for name, spare in reversed(self._spares.items()):
            if spare.whose == whose and self.folders.has(name) and not self.folders.in_use[name]:
                common = {path: each for path, each in spare.stamps.items() if each[0] in wanted}
                if len(common) > max(len(stamps), len(spare.stamps) // 2):
                    best, stamps = name, common
                if len(stamps) >= 0.9 * len(entries):
                    break
        if not best:
            return {}
        spare = self._spares.pop(best)
        self.folders.in_use[best] += 1
        try:
            return await in_thread(lambda _: _move_if_sound(spare, stamps, slot))
        finally:
            del self.folders.in_use[best]

    async def tidy(self) -> None:
        """Delete what has expired, what was used up, and what tasks or an earlier agent left."""
        for name, spare in list(self._spares.items()):
            is_due = spare.prune_at is not None and spare.prune_at <= time.monotonic()
            if is_due and name in self._spares and self.folders.has(name):
                await self._prune(name, spare)
        for name in self.folders.names():
            if name not in self._spares and not self.folders.in_use[name]:
                await self.folders.remove(name)
        await self.folders.expire()  # Those that were used up must not count against the others.
        self._spares = {name: each for name, each in self._spares.items() if self.folders.has(name)}

    async def close(self) -> None:
        """Their stamps are only in memory, so the next agent could not use them."""
        self._spares = {}
        await self.tidy()

    async def _prune(self, name: str, spare: _Spare) -> None:
        self.folders.in_use[name] += 1
        try:
            spare.prune_at = None
            spare.stamps = await in_thread(lambda _: _only_untouched(spare, spare.stamps))
        finally:
            del self.folders.in_use[name]
        if not 0 < sum(on_disk(entry.size) for entry, _ in spare.stamps.values()) <= MOST_BYTES:
            self._spares.pop(name, None)


def _move_if_sound(spare: _Spare, stamps: Stamps, slot: str) -> Stamps:
    if left := _only_untouched(spare, stamps):
        with suppress(OSError):
            os.rename(spare.folder, slot)
            return left
    slots.remove(spare.folder)
    return {}


def _only_untouched(spare: _Spare, stamps: Stamps) -> Stamps:
    """Delete all else from a spare, and return what is left. That is nothing if it is of no use."""
    # It may have been cleared away, or have folders that are very deep or cannot be written to.
    with suppress(OSError, RecursionError):
        descriptor = os.open(spare.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        with closing(Folder(os.fsencode(spare.folder), descriptor)) as top:
            if stamp(os.fstat(descriptor)) == spare.top and _is_plain(top):
                return {path: stamps[path] for path in _untouched(top, b"", stamps)}
    return {}


def _untouched(folder: Folder, above: bytes, stamps: Stamps) -> Iterator[bytes]:
    at, names = folder.fd, folder.names()
    with _LISTING:
        statuses = [os.lstat(name, dir_fd=at) for name in names]
    for name, status in zip(names, statuses, strict=True):
        is_untouched = (known := stamps.get(path := above + name)) and known[1] == stamp(status)
        if not stat.S_ISDIR(status.st_mode):
            if is_untouched:
                yield path
            else:
                os.unlink(name, dir_fd=at)
            continue
        if is_untouched:
            with closing(folder.enter(name)) as inner:
                if _is_plain(inner):
                    yield path
                    yield from _untouched(inner, path + b"/", stamps)
                    continue
        shutil.rmtree(name, dir_fd=at)
    os.utime(folder.itself)


def _is_plain(folder: Folder) -> bool:
    """Whether it has no extended attribute of a task's, such as an ACL. Its stamp shows none."""
    with suppress(OSError):
        return all(name.startswith("security.") for name in os.listxattr(folder.itself))
    return True
