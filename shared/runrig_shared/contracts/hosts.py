"""The machines that a model is given, in the order of their ranks."""

from typing import NamedTuple

MBIT = 131072  # bytes


class Hosts(NamedTuple):
    """The matrices are [from][to], and their diagonals mean nothing."""

    speed_mflops: tuple[float, ...]
    latency_ms: tuple[tuple[float, ...], ...]
    bandwidth_mbit: tuple[tuple[float, ...], ...]
