"""Makes a bundle of small files durable as one file, so that they need no syncs of their own.

A bundle stays here until the files that were made from it have reached the disk. After a loss of
power they are made again from it. Every method blocks.
"""

import contextlib
import os
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path

import msgpack

from runrig_gateway.files import disk
from runrig_shared.files.manifest import digest_of
from runrig_shared.files.private_files import private

MOST_BYTES = 256 << 20  # The upload that passes this waits until the journal is emptied.
FORMAT = 1


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._unpacked: list[Path] = []
        self._size = 0

    @contextlib.contextmanager
    def covering(self, owner: str, files: list[bytes]) -> Iterator[None]:
        """Store these durably, while the caller makes files of them on the same file system."""
        path, data = self.folder / secrets.token_hex(16), msgpack.packb((FORMAT, owner, files))
        data += digest_of(data).encode()
        try:
            with open(path, "wb", opener=private) as file:
                file.write(data)
            disk.flush([path, self.folder])
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        try:
            yield
        finally:
            with self._lock:
                self._unpacked.append(path)
                self._size += len(data)
        if self._size > MOST_BYTES:
            self.empty()

    def left_over(self) -> Iterator[tuple[str, list[bytes]]]:
        """Yield the bundles of an earlier gateway, for the caller to make files of."""
        for path in sorted(self.folder.iterdir()) if self.folder.exists() else ():
            whole = path.read_bytes()
            data, digest = whole[:-64], whole[-64:]
            if digest_of(data).encode() == digest:  # If not, its sender was never answered.
                _, owner, files = msgpack.unpackb(data)
                yield owner, files
            self._unpacked.append(path)

    def empty(self) -> None:
        """Flush the files that were made from the bundles so far, and delete those bundles."""
        with self._lock:
            done, self._unpacked, self._size = self._unpacked, [], 0
        if done:
            try:
                disk.flush_all(self.folder)
            except OSError:
                with self._lock:
                    self._unpacked += done
                raise
            for path in done:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
