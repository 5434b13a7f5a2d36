"""Sends spooled output to the gateway, a bounded chunk at a time, until it is durable there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from runrig_agent.core.messages import ReadSpool
from runrig_agent.core.pacing import Pacing
from runrig_agent.ipc.entry import Entry, spool_name, with_cut
from runrig_shared import limits
from runrig_shared.events.agent import OutputDropped, OutputSent
from runrig_shared.events.gateway import OutputStored
from runrig_shared.job.states import STREAMS, Stream
from runrig_shared.service.core import Effects, Now, read


class Source(NamedTuple):
    allocation: int
    task: int
    attempt: int
    stream: Stream


@dataclass
class _Upload:
    job: int
    size: int = 0
    stored: int = 0
    sent_at: float | None = None
    began: bool = False
    final: bool = False  # Its attempt has ended.
    refused: str = ""  # It says why the gateway did not store the latest chunk.


class Shipping:
    def __init__(self, node: str, pacing: Pacing) -> None:
        self._node, self._pacing = node, pacing
        self._uploads: dict[Source, _Upload] = {}
        self._unfinished: dict[Source, _Upload] = {}

    def offer(self, source: Source, job: int, size: int) -> None:
        upload = self._uploads.setdefault(source, _Upload(job))
        upload.size = max(upload.size, size)
        if upload.size > upload.stored:
            self._unfinished[source] = upload

    def offer_final(self, allocation: int, job: int, entry: Entry) -> None:
        for source, size in _sources(allocation, entry):
            if size > limits.INLINE_OUTPUT:
                self.offer(source, job, size)
                upload = self._uploads[source]
                upload.final = True
                if upload.refused:  # Try one last time, at once.
                    upload.sent_at = None
            else:
                self._uploads.setdefault(source, _Upload(job))
                self._unfinished.pop(source, None)

    def shipped(self, allocation: int, entry: Entry) -> Entry | None:
        """Return the entry once the gateway has its output, or as much as it will ever get."""
        for source, size in _sources(allocation, entry):
            if source in self._unfinished:
                return None
            if size > limits.INLINE_OUTPUT and (upload := self._uploads[source]).stored < size:
                entry = _shortened(entry, source.stream, upload)
        return entry

    def confirm(self, allocation: int, entry: Entry) -> Iterator[OutputDropped]:
        for source, size in _sources(allocation, entry):
            self._unfinished.pop(source, None)
            upload = self._uploads.pop(source, None)
            # An earlier agent may have sent the output of a returned attempt's setup.
            was_sent = upload and (upload.began or entry.outcome == "returned")
            if upload and was_sent and size <= limits.INLINE_OUTPUT:
                yield OutputDropped(node=self._node, job=upload.job, **source._asdict())

    def forget(self, allocation: int) -> None:
        for source in [source for source in self._uploads if source.allocation == allocation]:
            del self._uploads[source]
            self._unfinished.pop(source, None)

    def rewind(self) -> None:
        for upload in self._unfinished.values():
            upload.sent_at = None

    def take_receipt(self, receipt: OutputStored) -> None:
        source = Source(receipt.allocation, receipt.task, receipt.attempt, receipt.stream)
        upload = self._unfinished.get(source)
        if upload and receipt.refused:
            upload.stored, upload.refused = receipt.size, receipt.refused
            del self._unfinished[source]
            if not upload.final:  # There may be room again before its task ends.
                self._unfinished[source] = upload
        elif upload and receipt.size != upload.stored:  # A restored gateway may have less.
            upload.stored, upload.sent_at, upload.refused = receipt.size, None, ""
            del self._unfinished[source]
            self.offer(source, upload.job, 0)  # It goes to the back of the line.

    def ship(self, now: Now) -> Effects:
        pacing = self._pacing
        for source, upload in list(self._unfinished.items())[: pacing.chunks_in_flight]:
            if upload.sent_at is not None and now.mono < upload.sent_at + pacing.chunk_again:
                continue
            size = min(pacing.chunk, upload.size - upload.stored)
            name = spool_name(*source[1:])
            if data := (yield from read(ReadSpool(source.allocation, name, upload.stored, size))):
                upload.sent_at, upload.began = now.mono, True
                where = {"node": self._node, "job": upload.job, **source._asdict()}
                yield OutputSent(**where, offset=upload.stored, data=data, final=upload.final)
            else:
                del self._unfinished[source]

    def wake_at(self) -> float | None:
        uploads = list(self._unfinished.values())[: self._pacing.chunks_in_flight]
        again = self._pacing.chunk_again
        return min((0 if u.sent_at is None else u.sent_at + again for u in uploads), default=None)


def _shortened(entry: Entry, stream: Stream, upload: _Upload) -> Entry:
    """Mark output that the gateway refused, or that a loss of power took from the spool."""
    size = upload.stored if upload.stored > limits.INLINE_OUTPUT else 0  # Less is read inline.
    entry = entry._replace(**{f"{stream}_size": size})  # type: ignore[arg-type]
    if not upload.refused and stream == "stdout" and entry.outcome == "ok":
        entry = entry._replace(outcome="lost")
    return with_cut(entry, stream, upload.refused or "its node went down before it was sent")


def _sources(allocation: int, entry: Entry) -> Iterator[tuple[Source, int]]:
    for stream, size in zip(STREAMS, (entry.stdout_size, entry.stderr_size), strict=True):
        if stream in entry.spooled:
            yield Source(allocation, entry.task, entry.attempt, stream), size
