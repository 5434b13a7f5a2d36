"""Which of a slot's files a command has used, as inotify tells."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

# To be opened, linked to, moved or deleted all count. Access times would miss a reflink.
_IN_ATTRIB, _IN_OPEN, _IN_DELETE_SELF, _IN_MOVE_SELF = 0x4, 0x20, 0x400, 0x800
_IN_DONT_FOLLOW, _IN_ONESHOT = 0x2000000, 0x80000000
_MASK = _IN_ATTRIB | _IN_OPEN | _IN_DELETE_SELF | _IN_MOVE_SELF | _IN_DONT_FOLLOW | _IN_ONESHOT
_EVENT = struct.Struct("iIII")  # No name follows, as only files are watched.
_OVERFLOW = -1  # It stands for a watch when events were dropped.

_libc = ctypes.CDLL(None)


class ReadTracker:
    """In doubt, as when the kernel has no more watches to give, a file counts as used."""

    def __init__(self, slot: str, paths: Iterable[bytes]) -> None:
        self._slot, self._paths = os.fsencode(slot), list(paths)
        self._inotify = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._unused: dict[int, bytes] = {}  # The key is the watch.

    def watch(self) -> None:
        for path in self._paths:
            whole = os.path.join(self._slot, path)
            watch = _libc.inotify_add_watch(self._inotify, whole, ctypes.c_uint32(_MASK))
            if watch >= 0:
                self._unused[watch] = path

    def used(self) -> list[bytes]:
        """Call this once the command has ended. A file whose folder was moved counts as used."""
        with suppress(BlockingIOError):
            while self._unused:
                for watch, *_ in _EVENT.iter_unpack(os.read(self._inotify, 1 << 16)):
                    if watch == _OVERFLOW:
                        self._unused.clear()
                    self._unused.pop(watch, None)
        unused = set(self._unused.values())
        return [
            path
            for path in self._paths
            if path not in unused or not os.path.lexists(os.path.join(self._slot, path))
        ]

    def close(self) -> None:
        if self._inotify >= 0:
            os.close(self._inotify)
