"""Keeps the latest heartbeat of each running service, for the status and the metrics."""

import time
from itertools import count

from runrig_shared.events.runtime import HEARTBEAT_INTERVAL, Heartbeat

SILENT = 3 * HEARTBEAT_INTERVAL  # After this long without a heartbeat, a sender counts as gone.


class Heartbeats:
    def __init__(self) -> None:
        self._beats: dict[str, tuple[float, Heartbeat]] = {}
        self._numbers: dict[str, tuple[str, int]] = {}
        self._began = time.monotonic()

    def begin(self) -> None:
        """A standby gateway hears nothing before this."""
        self._began = time.monotonic()

    @property
    def is_new(self) -> bool:
        """Whether it has listened too briefly for silence to mean anything."""
        return time.monotonic() - self._began < SILENT

    def record(self, beat: Heartbeat) -> None:
        self._beats[beat.sender] = (time.monotonic(), beat)
        if beat.leaving:
            del self._beats[beat.sender]

    def alive(self) -> list[Heartbeat]:
        now = time.monotonic()
        self._beats = {name: beat for name, beat in self._beats.items() if now - beat[0] < SILENT}
        return [heartbeat for _, heartbeat in self._beats.values()]

    def numbered(self) -> list[tuple[int, Heartbeat]]:
        """Number each service's replicas from 1, since a sender's name is new at each start."""
        beats = self.alive()
        numbers = self._numbers = {s: n for s, n in self._numbers.items() if s in self._beats}
        for beat in beats:
            if beat.sender not in numbers:
                free = (n for n in count(1) if (beat.service, n) not in numbers.values())
                numbers[beat.sender] = (beat.service, next(free))
        return [(numbers[beat.sender][1], beat) for beat in beats]
