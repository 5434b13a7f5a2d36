"""Uploads files, showing the progress and waiting out a short outage."""

import os
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from runrig.api.connection import Api
from runrig.files.meter import PATIENCE, Meters
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees import Contents, Found, Source
from runrig_shared.net.http import Unreachable
from runrig_shared.net.transfer import SMALL, Transfer, read_and_check

AT_REST = 2.0  # A file's times may not show a change that follows another sooner than this.

T = TypeVar("T")
Stamp = tuple[int, ...]


class _Contents(Contents):
    """Reads a large file only once, for as long as its status shows no change."""

    def __init__(self, progress: Callable[[int], None], known: dict[Stamp, Entry]) -> None:
        super().__init__(progress)
        self._known = known

    def entry(self, found: Found) -> Entry:
        if found.open is None or found.entry.size <= SMALL:
            return super().entry(found)
        with found.open() as file:
            now, status = time.time(), os.fstat(file.fileno())
        times = status.st_mtime_ns, status.st_ctime_ns
        stamp = (status.st_dev, status.st_ino, status.st_size, *times)
        if known := self._known.get(stamp):
            self._progress(known.size)
            return found.entry._replace(size=known.size, digest=known.digest)
        entry = super().entry(found)
        if status.st_ino and max(times) / 1e9 < now - AT_REST:
            self._known[stamp] = entry
        return entry


class Uploads:
    """The files of one submission, or of several that are made together."""

    def __init__(self, meters: Meters, hold: int = 0, rereads: bool = False) -> None:
        """Up to `hold` bytes may wait for `flush`. They are copied, so their files may change.

        It `rereads` if the user's code runs between jobs, as a write through a memory mapping can
        leave a file's times as they were.
        """
        self._rereads = rereads
        self._meters, self._hold, self._known = meters, hold, dict[Stamp, Entry]()
        self._held, self._held_bytes = Contents(), 0
        self._sent: set[str] = set()

    @property
    def has_begun(self) -> bool:
        return bool(self._sent)

    def add(self, api: Api, size: int, read: Callable[[Contents], T]) -> T:
        """Upload what `read` puts in the contents, which is `size` bytes. Give what it returns."""
        with self._meters("Reading") as bar:
            bar.expect(size)
            made = read(contents := _Contents(bar.advance, {} if self._rereads else self._known))
        new = [each for each in contents.sources.values() if each.digest not in self._sent]
        self._sent.update(each.digest for each in new)
        if (more := sum(each.size for each in new)) + self._held_bytes >= self._hold:
            self.flush(api, new)
        else:
            self._held_bytes += more
            for each in new:
                self._held.add(read_and_check(each))
        return made

    def flush(self, api: Api, others: Iterable[Source] = ()) -> None:
        if not (sources := [*self._held.sources.values(), *others]):
            return
        api.connection.close()  # It may have been idle for too long.
        with self._meters("Uploading") as bar:
            transfer = Transfer(api.connection, patience=PATIENCE, progress=bar.advance)
            try:
                missing = transfer.missing(source.digest for source in sources)
                bar.expect(sum(s.size - missing[s.digest] for s in sources if s.digest in missing))
                transfer.upload(sources, missing)
            except Unreachable as error:
                advice = "Nothing has been accepted. The same command goes on from where this one"
                raise Unreachable(f"{error}. {advice} stopped") from None
        self._held, self._held_bytes = Contents(), 0
