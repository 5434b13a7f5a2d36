"""The memory of the arrays that come as blobs."""

from collections.abc import Callable

# A pickle looks up one of these, with the digest of an array that is writable or is not.
COPIED, KEPT = "<copied>", "<kept>"


class Buffers:
    """A read-only array is kept for as long as each call has it, so it is fetched only once."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._latest: dict[str, bytes] = {}  # Those of the last call that was unpickled.
        self._wanted: dict[str, bytes] = {}

    def look_up(self, kind: str, digest: str) -> bytes | bytearray:
        if kind == COPIED:
            return bytearray(self._read(digest))
        if digest not in self._wanted:
            self._wanted[digest] = self._latest.get(digest) or self._read(digest)
        return self._wanted[digest]

    def drop_unwanted(self) -> None:
        self._latest, self._wanted = self._wanted, {}
