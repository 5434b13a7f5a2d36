"""Finds what a task has created or changed in its slot, without reading the rest. It all blocks."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from runrig_agent.staging.copies import next_tick, shows_writes
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import MODE_BITS, Entry
from runrig_shared.files.trees.reading import hash_file
from runrig_shared.files.trees.root import Folder


class Filled(NamedTuple):
    """When a slot was filled, by its file system's clock."""

    began: int
    ended: int
    exact: bool  # Any later change to a file gives it a later ctime.


def mark_filled(slot: str, began: int) -> Filled:
    """Call this while the slot is still the agent's alone."""
    exact = shows_writes(slot)
    os.utime(slot)
    ended = os.stat(slot).st_ctime_ns
    return Filled(began, ended, next_tick(slot, ended) and exact)


class Changes:
    def __init__(self, given: Iterable[Entry], filled: Filled, checkpoint: str = "") -> None:
        """A checkpoint may have been restored over the inputs, and all of it is the task's work."""
        own = os.fsencode(checkpoint) + b"/"
        self._given = {each.path: each for each in given if not (each.path + b"/").startswith(own)}
        self._filled = filled
        self._folders = manifest.folders_of(self._given)

    def find(
        self, root: trees.Root, reading: Callable[[bytes], contextlib.AbstractContextManager[None]]
    ) -> Iterator[trees.Found]:
        """`reading` deals with an error at a path. A file that was written again counts, even if
        its content is the same, so that a job's outputs do not depend on an earlier run's."""

        def visit(folder: Folder, above: bytes, in_place: bool) -> Iterator[trees.Found]:
            for name in folder.names():
                path, status = above + name, folder.status(name)
                if status is None:  # The task may still be running.
                    continue
                if not stat.S_ISDIR(status.st_mode):
                    if not (in_place and self._is_untouched(path, status)):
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
                    # Moving a folder changes its own ctime, but not those of the files in it.
                    yield from visit(inner, path + b"/", in_place and self._is_old(status))

        with reading(b"."), contextlib.closing(root.top()) as top:
            yield from visit(top, b"", True)

    def _was_folder(self, path: bytes) -> bool:
        given = self._given.get(path)
        return given.kind == "folder" if given else path in self._folders

    def _is_old(self, status: os.stat_result) -> bool:
        began, ended, exact = self._filled
        return exact and began <= status.st_ctime_ns <= ended

    def _is_untouched(self, path: bytes, status: os.stat_result) -> bool:
        return path in self._given and self._is_old(status)

    def _is_as_given(
        self, folder: Folder, name: bytes, path: bytes, status: os.stat_result
    ) -> bool:
        if (given := self._given.get(path)) is None:
            return trees.is_local_only(path, False, bool)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(name, dir_fd=folder.fd) == given.target
        if not stat.S_ISREG(status.st_mode) or status.st_mtime_ns > self._filled.ended:
            return False
        if (given.kind, given.mode, given.size) != (
            "file",
            status.st_mode & MODE_BITS,
            status.st_size,
        ):
            return False
        with folder.open(name) as file:
            return hash_file(file)[0] == given.digest
