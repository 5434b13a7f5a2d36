"""Records the cluster's load over time from the orchestrator's heartbeats, in fixed memory."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from runrig_shared.events.runtime import HEARTBEAT_INTERVAL
from runrig_shared.job.states import Outcome
from runrig_shared.service.metrics import Samples

Span = Literal["10m", "1h", "1d", "7d"]

SPANS: dict[Span, int] = {"10m": 600, "1h": 3600, "1d": 86400, "7d": 7 * 86400}
POINTS = 120
LONGEST_GAP = 10 * HEARTBEAT_INTERVAL  # A longer gap between heartbeats is left out.
LATELY = 3  # how many points of the shortest span give the throughput

# An attempt is "lost" when the cluster stops it or loses its node, which is no failure of its own.
_FAILURES = sorted({*get_args(Outcome)} - {"ok", "cancelled", "lost", "dependency-failed"})


@dataclass(frozen=True)
class Point:
    """Means over the step that begins at `at`. The last two are attempts a second."""

    at: float
    cpus_used: float
    cpus: float
    memory_used: float
    memory: float
    gpus_used: float
    gpus: float
    waiting_tasks: float
    running_tasks: float
    succeeded: float
    failed: float


class History:
    def __init__(self) -> None:
        # By span and step: the seconds that were seen, then each figure's integral over them.
        self._sums: dict[Span, dict[int, list[float]]] = {span: {} for span in SPANS}
        self._last: tuple[float, float, float] | None = None

    def record(self, samples: Samples, wall: float) -> None:
        if "cpus:used" not in samples:  # The orchestrator is unhealthy.
            return
        succeeded = samples["attempts_ended:ok"]
        failed = sum(samples.get(f"attempts_ended:{outcome}", 0) for outcome in _FAILURES)
        last, self._last = self._last, (wall, succeeded, failed)
        if last is None or not 0 < (seconds := wall - last[0]) <= LONGEST_GAP:
            return
        levels: list[float] = []
        for name in ("cpus", "memory_bytes", "gpus"):
            levels += samples[f"{name}:used"], samples[f"{name}:used"] + samples[f"{name}:free"]
        levels += samples["tasks:waiting"], samples["tasks:running"]
        restarted = succeeded < last[1] or failed < last[2]
        counts = (succeeded, failed) if restarted else (succeeded - last[1], failed - last[2])
        more = [seconds, *(level * seconds for level in levels), *counts]
        for span, sums in self._sums.items():
            step = _step_at(span, wall)
            if step not in sums:
                sums[step] = [0.0] * len(more)
                for old in [each for each in sums if not 0 <= step - each < POINTS]:
                    del sums[old]
            sums[step] = [had + new for had, new in zip(sums[step], more, strict=True)]

    def points(self, span: Span, wall: float) -> list[Point]:
        """A step in which no heartbeat came has no point."""
        latest = _step_at(span, wall)
        return [
            Point(step * SPANS[span] / POINTS, *(each / seconds for each in sums))
            for step, (seconds, *sums) in sorted(self._sums[span].items())
            if 0 <= latest - step < POINTS
        ]

    def throughput(self, wall: float) -> tuple[float, float]:
        """Give the recent attempts a second that succeeded, and that failed."""
        latest, sums = _step_at("10m", wall), self._sums["10m"]
        recent = [sums[step] for step in range(latest - LATELY + 1, latest + 1) if step in sums]
        seconds = sum(each[0] for each in recent) or 1.0
        return sum(e[-2] for e in recent) / seconds, sum(e[-1] for e in recent) / seconds

    def to_stored(self, since: float = 0.0) -> dict[str, Any]:
        """Give the steps that may have changed since then."""
        return {
            span: [each for each in sums.items() if each[0] >= _step_at(span, since)]
            for span, sums in self._sums.items()
        }

    def restore(self, *parts: dict[str, Any]) -> None:
        """Of two copies of a step, the later is the one that has seen more seconds."""
        for span in SPANS:
            copies = (each for plain in parts for each in plain.get(span, ()))
            in_order = sorted(copies, key=lambda each: each[1][0])
            self._sums[span] = {step: list(sums) for step, sums in in_order}


def _step_at(span: Span, wall: float) -> int:
    return int(wall * POINTS // SPANS[span])
