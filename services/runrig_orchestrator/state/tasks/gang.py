"""A gang: the ranks of one attempt, each in an allocation of its own."""

from dataclasses import dataclass, field

from runrig_orchestrator.state.tasks.attempts import Tries
from runrig_orchestrator.state.tasks.result import Result
from runrig_shared.events.ranks import Peer, Site

# When one rank fails its peers often do too, so the likeliest first cause is the one to report.
_WEIGHT = {
    "lost": 4,
    **dict.fromkeys(("start-failed", "out-of-memory", "timeout", "output-lost"), 3),
    **dict.fromkeys(("signal", "exit"), 2),
}


@dataclass(eq=False)
class Gang:
    id: int  # Its ranks' allocations are numbered from this.
    job: int
    task: int
    tries: Tries
    sites: tuple[Site, ...]
    placed: float  # By the wall clock, as is the next.
    started: float | None = None  # It starts once all its ranks are prepared.
    peers: dict[int, Peer] = field(default_factory=dict)  # By rank.
    ended: set[int] = field(default_factory=set)  # Ranks.
    first: Result | None = None  # The result of rank 0.
    cause: tuple[int, Result] | None = None  # The rank that failed, and how.
    cpu_time: float | None = 0.0  # It is None once a rank has been lost with its own.
    peak_memory: int = 0
    io_bytes: int = 0
    cancelled: bool = False
    planned: bool = False  # It is being evicted or moved, whatever its ranks then say.
    evicted_for: int | None = None
    violation: str = ""  # How it breaks its contract.
    migrating: bool = False
    concluded: bool = False
    gpu_time: float | None = None  # It is None if any rank that has ended has none.
    peak_gpu_memory: int | None = None

    @property
    def allocations(self) -> range:
        return range(self.id, self.id + len(self.sites))

    @property
    def is_stopping(self) -> bool:
        return self.cause is not None or self.planned or self.cancelled or self.concluded

    def add_result(self, rank: int, result: Result, cancelled: bool) -> None:
        self._add_use(result)
        self.ended.add(rank)
        self.cancelled |= cancelled
        self.first = result if rank == 0 else self.first

    def _add_use(self, result: Result) -> None:
        """A sum with a part missing would pass for the whole."""
        is_lost = result.outcome == "lost" and result.cpu_time is None
        self.cpu_time = _plus(self.cpu_time, None if is_lost else result.cpu_time or 0.0)
        self.gpu_time = _plus(self.gpu_time, result.gpu_time) if self.ended else result.gpu_time
        self.peak_memory = max(self.peak_memory, result.peak_memory or 0)
        self.peak_gpu_memory = max(self.peak_gpu_memory or 0, result.peak_gpu_memory or 0) or None
        self.io_bytes += result.io_bytes

    def blame(self, rank: int, result: Result) -> None:
        weight = _WEIGHT.get(result.outcome, 1)
        if self.cause is None or weight > _WEIGHT.get(self.cause[1].outcome, 1):
            self.cause = (rank, result._replace(stdout=b"", stderr=b""))


def _plus(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other
