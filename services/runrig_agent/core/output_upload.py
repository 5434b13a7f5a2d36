"""Sends spooled output to the gateway, many chunks to a message, until it is durable there."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from runrig_agent.core.messages import ReadSpool
from runrig_agent.core.pacing import Pacing
from runrig_agent.ipc.entry import Entry, spool_name, with_cut
from runrig_shared import limits
from runrig_shared.events.agent import MAX_CHUNKS, Chunk, OutputDropped, OutputSent
from runrig_shared.events.gateway import OutputStored, Receipt
from runrig_shared.job.grant import Grant
from runrig_shared.job.states import STREAMS, Stream
from runrig_shared.service.core import Effects, Now, Steps, earliest, read

# Each receipt lets results go, which cost a commit. So whole streams share larger messages.
MESSAGE_BYTES = 3 << 20
LONGEST_WAIT = 16.0  # The wait for a receipt doubles up to this, as the link may only be slow.
FULL_RATE = 200e6  # A gateway that is behind allows its share of these bytes a second.


class Source(NamedTuple):
    allocation: int
    task: int  # As orders number it.
    attempt: int
    stream: Stream


@dataclass
class _Upload:
    job: int
    task: int
    size: int = 0
    stored: int = 0
    sent: int = 0
    again_at: float | None = None  # With no receipt by then, it goes back to what is stored.
    began: bool = False
    final: bool = False  # Its attempt has ended.
    refused: str = ""  # It says why the gateway did not store the latest chunk.

    def where(self, source: Source) -> dict[str, Any]:
        return source._asdict() | {"job": self.job, "task": self.task}

    def rewind(self) -> None:
        self.sent, self.again_at = self.stored, None


class Shipping:
    def __init__(self, node: str, pacing: Pacing) -> None:
        self._node, self._pacing = node, pacing
        self._uploads: dict[Source, _Upload] = {}
        self._unfinished: dict[Source, _Upload] = {}
        self._wait, self._window = pacing.chunk_again, pacing.bytes_in_flight
        self._share, self._paused_until = 1.0, 0.0

    def offer(self, source: Source, grant: Grant, size: int) -> None:
        upload = self._uploads.setdefault(source, _Upload(*grant.task_of(source.task)))
        upload.size = max(upload.size, size)
        if upload.size > upload.stored:
            self._unfinished[source] = upload

    def offer_final(self, allocation: int, grant: Grant, entry: Entry) -> None:
        for source, size in _sources(allocation, entry):
            if size > limits.INLINE_OUTPUT:
                self.offer(source, grant, size)
                upload = self._uploads[source]
                upload.final = True
                if upload.refused:  # Try one last time, at once.
                    upload.rewind()
            else:
                self._uploads.setdefault(source, _Upload(*grant.task_of(source.task)))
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
                yield OutputDropped(node=self._node, **upload.where(source))

    def forget(self, allocation: int) -> None:
        for source in [source for source in self._uploads if source.allocation == allocation]:
            del self._uploads[source]
            self._unfinished.pop(source, None)

    def rewind(self) -> None:
        for upload in self._unfinished.values():
            upload.rewind()

    def take_receipts(self, stored: OutputStored, now: Now) -> None:
        self._share = stored.share
        self._window = max(1, int(stored.share * self._pacing.bytes_in_flight))
        for receipt in stored.receipts:
            for number in {receipt.task, receipt.job}:  # A line numbers its tasks by their jobs.
                source = Source(receipt.allocation, number, receipt.attempt, receipt.stream)
                upload = self._unfinished.get(source)
                if upload and (upload.job, upload.task) == (receipt.job, receipt.task):
                    self._take_receipt(source, upload, receipt, now)

    def _take_receipt(self, source: Source, upload: _Upload, receipt: Receipt, now: Now) -> None:
        if receipt.refused:
            upload.stored = upload.sent = receipt.size
            upload.refused, upload.again_at = receipt.refused, now.mono + self._pacing.chunk_again
            del self._unfinished[source]
            if not upload.final:  # There may be room again before its task ends.
                self._unfinished[source] = upload
        elif receipt.size != upload.stored:
            is_on_course = upload.stored < receipt.size < upload.sent
            upload.stored, upload.refused = receipt.size, ""
            upload.again_at = now.mono + self._wait
            if not is_on_course:  # It has all that was sent or, having been restored, less.
                upload.rewind()
            del self._unfinished[source]
            if upload.size > upload.stored:  # It goes behind the others.
                self._unfinished[source] = upload

    def ship(self, now: Now) -> Effects:
        """Give each stream a chunk in turn, so that a huge one holds up no other."""
        if self._paused_until <= now.mono:
            self._paused_until = 0.0
        if not (turn := self._front()):
            self._wait = self._pacing.chunk_again
        late = [each for _, each in turn if each.again_at is not None and each.again_at <= now.mono]
        if any(not upload.refused for upload in late):
            self._wait = max(self._wait, min(2 * self._wait, LONGEST_WAIT))
        for upload in late:
            upload.rewind()
        room, chunks, size = self._room(turn), list[Chunk](), 0
        while room > 0 and (turn := [each for each in turn if self._may_send(each[1])]):
            for source, upload in turn:
                if room <= 0 or not (chunk := (yield from self._next_chunk(source, upload, now))):
                    continue
                chunks.append(chunk)
                room, size = room - len(chunk.data), size + len(chunk.data)
                most = MESSAGE_BYTES if chunk.whole else self._pacing.chunk
                if size >= most or len(chunks) == MAX_CHUNKS:
                    yield OutputSent.of(self._node, chunks)
                    chunks, size = [], 0
            turn = [each for each in turn if each[0] in self._unfinished]
        if chunks:
            yield OutputSent.of(self._node, chunks)

    def wake_at(self) -> float | None:
        front = self._front()
        if any(self._may_send(upload) for _, upload in front) and self._room(front) > 0:
            return 0
        return earliest(self._paused_until or None, *(upload.again_at for _, upload in front))

    def _front(self) -> list[tuple[Source, _Upload]]:
        return list(islice(self._unfinished.items(), self._pacing.streams_in_flight))

    def _room(self, front: list[tuple[Source, _Upload]]) -> int:
        return self._window - sum(each.sent - each.stored for _, each in front)

    def _may_send(self, upload: _Upload) -> bool:
        if upload.refused:  # One chunk is enough to find out whether there is room again.
            return upload.again_at is None
        if self._paused_until and upload.sent >= self._pacing.chunk:  # Short logs never wait.
            return False
        return upload.sent < min(upload.size, upload.stored + self._pacing.stream_ahead)

    def _next_chunk(self, source: Source, upload: _Upload, now: Now) -> Steps[Chunk | None]:
        offset, name = upload.sent, spool_name(*source[1:])
        size = min(self._pacing.chunk, upload.size - offset)
        data = b""
        if size > 0:
            data = yield from read(ReadSpool(source.allocation, name, offset, size))
        if not data:  # A loss of power has cut the spool short, so there is no more to send.
            upload.size = offset
            if upload.stored >= offset:
                del self._unfinished[source]
            return None
        upload.sent, upload.began = offset + len(data), True
        if self._share < 1 and offset >= self._pacing.chunk:
            pause = len(data) / (self._share * FULL_RATE)
            self._paused_until = max(self._paused_until, now.mono) + pause
        upload.again_at = upload.again_at or now.mono + self._wait
        whole = upload.final and len(data) == upload.size and not offset
        where = upload.where(source)
        return Chunk(**where, offset=offset, data=data, final=upload.final, whole=whole)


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
