"""Gives each large NumPy array a blob of its own, however deep in an argument it lies."""

import contextvars
import sys
import weakref
from typing import Any

from runrig.executor.pickling import library_objects
from runrig.executor.pickling.blobs import Blob, Blobs, Payload
from runrig.executor.worker.buffers import COPIED, KEPT
from runrig.executor.worker.by_value import Deferred
from runrig.executor.worker.memory import HUGE, copy_of
from runrig.executor.worker.pickling import look_up
from runrig_shared import limits

LARGE = 1 << 20
REPEATED = 1 << 10  # In a series, an array of this many bytes gets a blob if it comes again.
MAX_REPEATED, MAX_SEEN = 64, 10_000  # Each blob costs a few milliseconds.
MAX_IN_CALL = limits.MAX_BLOBS // 4


class Series:
    """Calls during which no large array changes, so that each is read and hashed only once.

    Arrays of more than `read_only_above` bytes are read-only on a worker, which need not copy them.
    """

    def __init__(self, read_only_above: int | None) -> None:
        self._read_only_above = read_only_above
        self._large: dict[int, tuple[weakref.ref[Any], str]] = {}  # Digests, by the array's id.
        self._seen: set[str] = set()
        self._repeated: set[str] = set()

    def is_read_only(self, array: Any) -> bool:
        """The client would never see what was written to a copy of a mapped file."""
        is_large = self._read_only_above is not None and array.nbytes > self._read_only_above
        return is_large or library_objects.is_shared(array)

    def large_blob(self, array: Any, blobs: Blobs) -> Blob:
        reference, digest = self._large.get(id(array), (None, ""))
        if reference and reference() is array and (blob := blobs.find(digest)):
            return blob
        if len(self._large) > MAX_SEEN:
            self._large.clear()
        payload = _payload(array)
        self._large[id(array)] = weakref.ref(array), payload.digest
        return blobs.wrap(payload)

    def repeated_blob(self, array: Any, blobs: Blobs) -> Blob | None:
        payload = _payload(array)
        if payload.digest in self._seen and len(self._repeated) < MAX_REPEATED:
            self._repeated.add(payload.digest)
        if len(self._seen) < MAX_SEEN:
            self._seen.add(payload.digest)
        return blobs.wrap(payload) if payload.digest in self._repeated else None


current_series = contextvars.ContextVar[Series | None]("current_series", default=None)


class Arrays:
    """Pickles the arrays among one call's arguments, and collects their blobs."""

    def __init__(self, blobs: Blobs) -> None:
        self._known, self._series = blobs, current_series.get()
        self.blobs: dict[str, Blob] = {}

    def reduce(self, obj: Any) -> Any:
        """Return None to leave it to NumPy."""
        numpy, series = sys.modules.get("numpy"), self._series
        if not numpy or type(obj) not in (numpy.ndarray, numpy.memmap if series else None):
            return None
        if obj.dtype.hasobject or obj.dtype.kind not in "biufcmMSUV":  # Its bytes are addresses.
            return None
        read_only = bool(series and series.is_read_only(obj))
        if blob := self._blob(obj):
            self.blobs[blob.digest] = blob
            # NumPy's own pickle keeps this flag only for a contiguous array.
            read_only = read_only or (obj.flags.forc and not obj.flags.writeable)
            buffer: object = Deferred(look_up, KEPT if read_only else COPIED, blob.name)
        elif read_only:
            buffer = obj.tobytes("A")
        else:
            return None
        return numpy.ndarray, (obj.shape, obj.dtype, buffer, 0, None, "F" if obj.flags.fnc else "C")

    def _blob(self, array: Any) -> Blob | None:
        series, known = self._series, self._known
        if array.nbytes < REPEATED or len(self.blobs) >= MAX_IN_CALL:
            return None
        if array.nbytes >= LARGE:
            return series.large_blob(array, known) if series else known.wrap(_payload(array))
        return series.repeated_blob(array, known) if series else None


def _payload(array: Any) -> Payload:
    if array.nbytes >= HUGE and array.flags.forc:
        return Payload(copy_of(array.reshape(-1, order="A").view("u1").data))
    return Payload(array.tobytes("A"))
