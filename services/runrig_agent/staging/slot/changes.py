"""Finds what a task has created or changed in its slot, without reading the rest. It all blocks."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator

from runrig_agent.staging.slot.copies import next_tick, shows_writes
from runrig_agent.staging.storage.stamps import Stamps, stamp
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import MODE_BITS, Entry
from runrig_shared.files.trees.reading import hash_file
from runrig_shared.files.trees.root import Folder


def stamp_all(slot: str, entries: Iterable[Entry], known: Stamps) -> tuple[int, Stamps]:
    """Return the time, and the stamps of a slot that is full and still the agent's alone.

    There are none if its file system could let a change pass without a trace.
    """
    top, stamps = os.fsencode(slot) + b"/", {}
    if shows_writes(slot):
        new = (each for each in entries if each.path not in known)
        stamps = known | {each.path: (each, stamp(os.lstat(top + each.path))) for each in new}
    os.utime(slot)
    now = os.stat(slot).st_ctime_ns
    return now, stamps if next_tick(slot, now) else {}


class Changes:
    def __init__(
        self, given: Iterable[Entry], filled: int, stamps: Stamps, checkpoint: str = ""
    ) -> None:
        """A checkpoint may have been restored over the inputs, and all of it is the task's work."""
        own = os.fsencode(checkpoint) + b"/"
        self._given = {each.path: each for each in given if not (each.path + b"/").startswith(own)}
        self._filled, self._stamps = filled, stamps
        self._folders = manifest.folders_of(self._given)

    def find(
        self, root: trees.Root, reading: Callable[[bytes], contextlib.AbstractContextManager[None]]
    ) -> Iterator[trees.Found]:
        """`reading` deals with an error at a path. A file that was written again counts, even if
        its content is the same, so that a job's outputs do not depend on an earlier run's."""

        def visit(folder: Folder, above: bytes) -> Iterator[trees.Found]:
            for name in folder.names():
                path, status = above + name, folder.status(name)
                if status is None:  # The task may still be running.
                    continue
                if not stat.S_ISDIR(status.st_mode):
                    if self._stamps.get(path) != (self._given.get(path), stamp(status)):
                        with reading(path):
                            if not self._is_as_given(folder, name, path, status):
                                yield from trees.walk_inside(root, path)
                    continue
                manifest.check_path(path)
                with reading(path), contextlib.closing(folder.enter(name)) as inner:
                    if not self._was_folder(path):
                        if trees.is_local_only(path, True, inner.status):
                            continue
                        yield trees.Found(Entry(path, "folder", status.st_mode & MODE_BITS))
                    yield from visit(inner, path + b"/")

        with reading(b"."), contextlib.closing(root.top()) as top:
            yield from visit(top, b"")

    def _was_folder(self, path: bytes) -> bool:
        given = self._given.get(path)
        return given.kind == "folder" if given else path in self._folders

    def _is_as_given(
        self, folder: Folder, name: bytes, path: bytes, status: os.stat_result
    ) -> bool:
        if (given := self._given.get(path)) is None:
            return trees.is_local_only(path, False, bool)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(name, dir_fd=folder.fd) == given.target
        if not stat.S_ISREG(status.st_mode) or status.st_mtime_ns > self._filled:
            return False
        if (given.kind, given.mode, given.size) != (
            "file",
            status.st_mode & MODE_BITS,
            status.st_size,
        ):
            return False
        with folder.open(name) as file:
            return hash_file(file)[0] == given.digest
