"""Adds up the sizes of the files that each user has marked, once somebody needs the totals."""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from runrig_gateway.files import marks

PARTS = [f"{number:02x}" for number in range(256)]  # The folders of the content.


class Ledger:
    """It counts a folder at a time under the store's lock, so no upload is missed or doubled."""

    def __init__(
        self, content: Path, size_of: Callable[[str], int | None], lock: threading.Condition
    ) -> None:
        self._content, self._size_of, self._lock = content, size_of, lock
        self._parts: dict[str, Counter[str]] = {}
        self.totals: Counter[str] = Counter()  # By tag.

    def add(self, owner: str, digest: str, change: int = 1) -> None:
        """Count a new mark, or with -1, one that is about to go. The caller has the lock."""
        if (part := self._parts.get(digest[:2])) is not None:
            part[owner] += (size := change * (self._size_of(digest) or 0))
            self.totals[owner] += size

    def count(self) -> None:
        """Count everything again, which is how the sweep's deletions are seen. This blocks."""
        for name in PARTS:
            with self._lock:
                part = Counter[str]()
                for digest, owner in marks.in_folder(self._content / name):
                    part[owner] += self._size_of(digest) or 0
                change = part.copy()
                change.subtract(self._parts.get(name, ()))
                self.totals.update(change)
                self._parts[name] = part
