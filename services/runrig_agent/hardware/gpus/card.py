"""A GPU whose driver can be asked what is on it now."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runrig_shared.events.hardware import Gpu

Raw = Mapping[str, Any]


class Card(NamedTuple):
    gpu: Gpu
    pci: tuple[int, ...]  # It is empty if unknown, and for a MIG instance.
    used: int
    processes: dict[int, int]  # These are bytes by pid, where the driver tells.
    busy: float | None = None  # It is the fraction of the last moment in which it ran anything.
    cuda_index: int | None = None  # It is None where CUDA might give that number to another card.


def held_by_pid(raw: Raw, memory: int) -> dict[int, int]:
    """A figure that no card could hold is a driver's mistake, and must not get a task stopped."""
    return {pid: size for pid, size in raw["processes"] if 0 < size <= memory}


def busy_fraction(raw: Raw) -> float | None:
    return None if (percent := raw.get("busy")) is None else min(1.0, percent / 100)
