"""Blobs, in which whatever is large, or shared by many calls, is sent to a node only once."""

import hashlib
import pickle
import threading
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
        return hashlib.sha256(self.data).hexdigest()

    def source(self) -> Source:
        return Source(self.digest, len(self.data), partial(as_file, self.data), "a pickle")


class Blob:
    """A payload, and the manifest by whose digest an item refers to it."""

    def __init__(self, payload: Payload) -> None:
        self.size = len(payload.data)
        entry = manifest.Entry(b"parcel", "file", 0o644, self.size, payload.digest)
        listing = Payload(manifest.encode([entry]))
        self.digest = listing.digest
        self.unsent: tuple[Payload, ...] = (payload, listing)  # Empty once they are uploaded.
        self.counted = False  # Whether it counts toward the bytes that wait in the client.
        self.job = 0  # The latest job that was told of it.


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
        if payloads := blob.unsent:
            with self._lock:
                self._latest.pop(payloads[0].digest, None)

    def clear(self) -> None:
        with self._lock:
            self._latest.clear()
