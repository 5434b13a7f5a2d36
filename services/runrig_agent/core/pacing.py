"""How much an agent says, and how often."""

from typing import NamedTuple

from runrig_shared.events.agent import CHUNK_BYTES, MAX_CHUNKS


class Pacing(NamedTuple):
    first_wait: float  # Results wait this long to be confirmed. It doubles.
    longest_wait: float
    longest_unwelcomed: float  # It caps the pause between unanswered heartbeats.
    gap: float  # Reports, and rounds of output, are at least this far apart.
    unconfirmed: int | None  # Sending stops while this many bytes are unconfirmed.
    chunk: int
    streams_in_flight: int
    bytes_in_flight: int  # No chunk is sent while this much output awaits a receipt,
    stream_ahead: int  # nor one of a stream of which this much does.
    chunk_again: float
    live: bool  # Output is sent while its task runs.


BRISK = Pacing(1.0, 4.0, 0.5, 0.0, None, CHUNK_BYTES, MAX_CHUNKS, 8 << 20, 4 << 20, 2.0, True)
# An untrusted node's link may be slow, there may be thousands, and services drop a flood. What is
# lost with a connection is sent again on the next, so these waits rarely run out. The
# gateway may vet its chunks out of order, so a stream has only one under way.
FRUGAL = Pacing(5.0, 120.0, 30.0, 0.1, 256 << 10, 128 << 10, 4, 512 << 10, 1, 30.0, False)
