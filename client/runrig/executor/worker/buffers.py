"""The memory of the arrays that come as blobs."""

from collections.abc import Callable

from .memory import Bytes, writable

# A pickle looks up one of these, with the digest of an array that is writable or is not.
COPIED, KEPT = "<copied>", "<kept>"


class Buffers:
    """A read-only array is kept for as long as each call has it, so it is fetched only once."""

    def __init__(self, read: Callable[[str], Bytes]) -> None:
        self._read = read
        self._latest: dict[str, Bytes] = {}  # Those of the last call that was unpickled.
        self._wanted: dict[str, Bytes] = {}

    def look_up(self, kind: str, digest: str) -> Bytes:
        if kind == COPIED:
            return writable(self._read(digest))
        if digest not in self._wanted:
            self._wanted[digest] = self._latest.get(digest) or self._read(digest)
        return memoryview(self._wanted[digest]).toreadonly()

    def drop_unwanted(self) -> None:
        self._latest, self._wanted = self._wanted, {}
