"""How much disk the node takes in all. It is counted only where its owner sets a limit."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from runrig_agent.system.threads import Halt, in_thread

UNLIMITED = 1 << 62
REST = 50  # Between routine counts it rests this many times as long as a count took.


class Quota:
    def __init__(self, limit: int = UNLIMITED) -> None:
        self.limit = limit
        self.cached: Callable[[], int] = lambda: 0  # The cache keeps its own count.
        self.folders: Callable[[], Iterable[str]] = tuple  # They hold the rest, unnested.
        self._counted = 0
        self._due = 0.0

    @property
    def left(self) -> int:
        return self.limit - self._counted - self.cached()

    async def count(self, only_if_due: bool = False) -> None:
        began = time.monotonic()
        if self.limit != UNLIMITED and (began >= self._due or not only_if_due):
            folders = list(self.folders())
            self._counted = await in_thread(lambda halt: taken_by(folders, halt))
            self._due = began + REST * (time.monotonic() - began)


def taken_by(folders: Iterable[str], halt: Halt) -> int:
    """Add up the disk space under these folders, which tasks may change meanwhile."""
    total, unseen = 0, list(folders)
    while unseen:
        halt.check()
        if os.path.islink(folder := unseen.pop()):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    total += entry.stat(follow_symlinks=False).st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        unseen.append(entry.path)
    return total
