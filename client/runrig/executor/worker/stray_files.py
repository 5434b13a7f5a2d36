"""Fails a call that leaves files in a slot folder, which the client would never get."""

import contextlib
import os
import shutil
from collections.abc import Iterator

_NOT_THE_CALLS = (".runrig-worker", "__pycache__")
_WRITES = 0x2 | 0x8 | 0x80 | 0x100  # IN_MODIFY, IN_CLOSE_WRITE, IN_MOVED_TO and IN_CREATE.

Stamp = tuple[int, int] | None  # A file's time and size. A folder has none.


class StrayFiles:
    """It must be made before the initializer runs, to know which files were sent."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._sent: dict[str, Stamp] = {}
        self._allowed: set[str] = set()
        self._watch = None if set(os.listdir(folder)) <= set(_NOT_THE_CALLS) else _Watch()
        for path, stamp in self._walk(folder):
            self._sent[path] = stamp

    def allow_present(self) -> None:
        """What the initializer has written is the worker's own, for calls to use as they like."""
        self._allowed.update(self._written())

    def check(self) -> None:
        """Raise if files were written. New ones are removed, so that no later call is blamed."""
        if (self._watch and self._watch.is_quiet()) or not (paths := sorted(self._written())):
            return
        for path in paths:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path, ignore_errors=True)
            elif self._sent.get(path):  # The clock may not tick before it is written again.
                os.utime(path, (0, 0), follow_symlinks=False)
                self._sent[path] = 0, os.lstat(path).st_size
            else:
                os.unlink(path)
        names = ", ".join(os.path.relpath(path, self._folder) for path in paths[:5])
        raise OSError(
            f"the call wrote {names} on node {os.environ.get('RUNRIG_NODE')}, which does not "
            "share the client's folder with its workers, so you would never get it. Return the "
            "data, write to a shared path, or use a temporary folder"
        )

    def _written(self) -> Iterator[str]:
        return (p for p, stamp in self._walk(self._folder) if self._sent.get(p, ()) != stamp)

    def _walk(self, folder: str) -> Iterator[tuple[str, Stamp]]:
        """Go only into the folders that were sent."""
        if self._watch:
            self._watch.add(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for each in entries:
                if each.name in _NOT_THE_CALLS or each.path in self._allowed:
                    continue
                if each.is_dir(follow_symlinks=False):
                    yield each.path, None
                    if each.path in self._sent:
                        yield from self._walk(each.path)
                else:
                    with contextlib.suppress(FileNotFoundError):
                        status = each.stat(follow_symlinks=False)
                        yield each.path, (status.st_mtime_ns, status.st_size)


class _Watch:
    """Asks inotify whether anything was written, since a walk of a project is slow."""

    def __init__(self) -> None:
        self._fd = -1  # If the kernel's limits are reached, every call costs a walk.
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            self._libc = ctypes.CDLL(None)
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, folder: str) -> None:
        if (
            self._fd >= 0
            and self._libc.inotify_add_watch(self._fd, os.fsencode(folder), _WRITES) < 0
        ):
            os.close(self._fd)
            self._fd = -1

    def is_quiet(self) -> bool:
        quiet = self._fd >= 0
        with contextlib.suppress(OSError):
            while os.read(self._fd, 1 << 16):
                quiet = False
        return quiet
