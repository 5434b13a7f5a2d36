"""Copies of shipped projects that tasks have finished with.

Moving one into a later slot is much faster than writing thousands of files and deleting them again.
A file is used again only if its stamp shows that nothing has touched it, and only by the same user.
"""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from runrig_agent.runner.process import slots
from runrig_agent.staging.storage.disk import on_disk
from runrig_agent.staging.storage.kept_folders import KeptFolders
from runrig_agent.staging.storage.stamps import Stamps, stamp
from runrig_agent.system.threads import in_thread
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees.root import Folder, Root

MOST = 32
KEEP_FOR = 3600.0
LEAST_ENTRIES, MOST_BYTES = 50, 256 << 20  # A copy outside these is not kept.


class _Spare(NamedTuple):
    whose: object
    stamps: Stamps


class SpareProjects:
    def __init__(self, index: Path) -> None:
        self.folders = KeptFolders(index, MOST, KEEP_FOR)
        self._spares: dict[str, _Spare] = {}

    async def keep(self, whose: object, slot: Root, stamps: Stamps) -> None:
        """Move a slot's untouched files to a private folder. Its processes must be gone."""
        if len(stamps) < LEAST_ENTRIES:
            return
        name = os.urandom(8).hex()
        folder = os.path.join(os.path.dirname(os.fsdecode(slot.path)), f"runrig-spare-{name}")
        self.folders.in_use[name] += 1
        try:
            with suppress(OSError, RecursionError):  # A task may leave folders of any depth.
                self.folders.add(name, folder)
                os.mkdir(folder, 0o700)
                left = await in_thread(lambda _: _move_untouched(slot, folder, stamps))
                if sum(on_disk(entry.size) for entry, _ in left.values()) <= MOST_BYTES:
                    self._spares[name] = _Spare(whose, left)
        finally:
            del self.folders.in_use[name]

    async def fill(self, whose: object, slot: str, entries: Sequence[Entry]) -> Stamps:
        """Move into an empty slot whichever of these entries the most alike copy has."""
        wanted = set(entries)
        best, stamps = "", Stamps()
        for name, spare in reversed(self._spares.items()):
            if spare.whose == whose and self.folders.has(name):
                common = {path: each for path, each in spare.stamps.items() if each[0] in wanted}
                if len(common) > max(len(stamps), len(spare.stamps) // 2):
                    best, stamps = name, common
                if len(stamps) >= 0.9 * len(entries):
                    break
        if not best or not (folder := self.folders.folder(best)):
            return {}
        self.folders.in_use[best] += 1
        del self._spares[best]
        try:
            return await in_thread(lambda _: _move_if_there(folder, slot, stamps))
        finally:
            del self.folders.in_use[best]

    async def tidy(self) -> None:
        """Delete what has expired, what was used up, and what an earlier agent left."""
        await self.folders.expire()
        for name in self.folders.names():
            if name not in self._spares and not self.folders.in_use[name]:
                await self.folders.remove(name)
        self._spares = {name: each for name, each in self._spares.items() if self.folders.has(name)}

    async def close(self) -> None:
        """Their stamps are only in memory, so the next agent could not use them."""
        self._spares = {}
        await self.tidy()


def _move_if_there(folder: str, slot: str, stamps: Stamps) -> Stamps:
    try:
        return _move_untouched(Root(folder), slot, stamps)
    except OSError:  # It was cleared away, or it has a folder that cannot be written to.
        for name in os.listdir(slot):
            slots.remove(path := os.path.join(slot, name))
            with suppress(FileNotFoundError):
                os.unlink(path)
        return {}


def _move_untouched(source: Root, target: str, stamps: Stamps) -> Stamps:
    """Delete all else from `source`, and move the rest to a folder that is the agent's alone."""
    with closing(source.top()) as top:
        left = {path: stamps[path] for path in _untouched(top, b"", stamps)}
        for name in [path for path in left if b"/" not in path]:
            entry, before = left[name]
            os.rename(name, new := os.path.join(os.fsencode(target), name), src_dir_fd=top.fd)
            left[name] = (entry, after := stamp(os.lstat(new)))  # A move changes the ctime.
            if after[:3] != before[:3]:
                raise FileNotFoundError(name)  # It was swapped for another meanwhile.
    return left


def _untouched(folder: Folder, above: bytes, stamps: Stamps) -> Iterator[bytes]:
    for name in folder.names():
        path, status = above + name, os.stat(name, dir_fd=folder.fd, follow_symlinks=False)
        is_folder = stat.S_ISDIR(status.st_mode)
        if path not in stamps or stamps[path][1] != stamp(status):
            if is_folder:
                shutil.rmtree(name, dir_fd=folder.fd)
            else:
                os.unlink(name, dir_fd=folder.fd)
            continue
        yield path
        if is_folder:
            with closing(folder.enter(name)) as inner:
                yield from _untouched(inner, path + b"/", stamps)
