"""Blobs, in which whatever is large, or shared by many calls, is sent to a node only once."""

import pickle
import threading
from collections.abc import Iterable
from functools import cached_property, partial

from runrig.executor.worker.memory import Bytes, as_file
from runrig_shared import limits
from runrig_shared.files import manifest
from runrig_shared.files.trees import Source
from runrig_shared.units import format_size

REMEMBERED = 4096


class Payload:
    """Bytes that can be uploaded."""

    def __init__(self, data: Bytes) -> None:
        if len(data) > limits.MAX_OUTPUT:
            size, limit = format_size(len(data)), format_size(limits.MAX_OUTPUT)
            raise pickle.PicklingError(
                f"its pickle has {size}, past the limit of {limit}: give a file in `inputs` instead"
            )
        self.data = data

    @cached_property
    def digest(self) -> str:
        return manifest.digest_of(self.data)

    def source(self) -> Source:
        return Source(self.digest, len(self.data), partial(as_file, self.data), "a pickle")


class Blob:
    """A payload that an item refers to."""

    def __init__(self, payload: Payload) -> None:
        self.digest, self.size = payload.digest, len(payload.data)
        self.name = f"{self.digest}-{self.size}"
        self.unsent: Payload | None = payload  # It is None once it is uploaded.
        self.counted = False  # Whether it counts toward the bytes that wait in the client.
        self.job = 0  # The latest job that was told of it.


def listing(blobs: Iterable[Blob]) -> Payload:
    """Make a manifest of them, by which the gateway keeps them for as long as a job."""
    sizes = {blob.digest: blob.size for blob in blobs}
    entries = [manifest.Entry(d.encode(), "file", 0o644, size, d) for d, size in sizes.items()]
    return Payload(manifest.encode(entries))


class Blobs:
    """Remembers the latest blobs, so that equal bytes are held and sent only once."""

    def __init__(self) -> None:
        self._latest: dict[str, Blob] = {}
        self._lock = threading.Lock()

    def wrap(self, payload: Payload) -> Blob:
        digest = payload.digest
        with self._lock:
            known = self._latest.pop(digest, None)
            blob = self._latest[digest] = known or Blob(payload)
            if len(self._latest) > REMEMBERED:
                del self._latest[next(iter(self._latest))]
        return blob

    def find(self, digest: str) -> Blob | None:
        """Return the blob of the payload that has this digest, if it is remembered."""
        return self._latest.get(digest)

    def discard(self, blob: Blob) -> None:
        """Free the memory of a blob that no call may ever send."""
        if blob.unsent:
            with self._lock:
                self._latest.pop(blob.digest, None)

    def clear(self) -> None:
        with self._lock:
            self._latest.clear()
