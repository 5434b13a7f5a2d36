"""What the gateway, nodes and clients agree on about the large values of calls."""

import struct

Address = tuple[int, int]  # A job, and a task of it.

SIZE = struct.Struct(">Q")  # It comes before each value in a download.
LARGE = 256 << 10  # A smaller value shares a message, or a page of results, with others.


def name(job: int, task: int, attempt: int, started: float) -> str:
    """It has the time because a restored cluster gives its jobs' ids out again."""
    return f"{job}.{task}.{attempt}.{round(started * 1e6)}"
