"""GPUs that jobs hold and leave idle, and the words for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runrig_shared.answers.use import IdleGpu
from runrig_shared.units import format_time, plural

NODES_NAMED = 3


@dataclass(frozen=True)
class IdleGpuLoad(IdleGpu):
    """A card that several jobs share is listed once for each."""

    job: int
    user: str


def by_job(gpus: Iterable[IdleGpuLoad]) -> list[list[IdleGpuLoad]]:
    found: dict[int, list[IdleGpuLoad]] = {}
    for gpu in gpus:
        found.setdefault(gpu.job, []).append(gpu)
    return list(found.values())


def in_words(gpus: Sequence[IdleGpuLoad], now: float) -> str:
    """Describe one job's, from its id on. The time is that for which all have been idle."""
    nodes = sorted({gpu.node for gpu in gpus})
    where = ", ".join(nodes[:NODES_NAMED])
    if len(nodes) > NODES_NAMED:
        where += f" and {len(nodes) - NODES_NAMED:,} more"
    idle = format_time(max(1, round(now - max(gpu.since for gpu in gpus))))
    held = f"holds {plural(len(gpus), 'GPU')} on {where}"
    return f"{gpus[0].job} of {gpus[0].user} {held}, idle for {idle}"
