"""Suggests better needs for a job, where what it asked for was far from what it used."""

import math
from collections.abc import Iterator

from runrig_shared.answers.use import Suggestion
from runrig_shared.events.use import UseShown
from runrig_shared.units import GIGABYTE, MILLI, format_cpus, format_size, format_time

MARGIN = 1.25
FAR = 2  # A need is lowered only if it is at least this many times what would do.
OVER = 1.5  # It is raised if this many times as much was used.
WORTH_SAVING = 256 << 20
ENOUGH_TASKS = 20  # A job that has not ended is judged once this many have succeeded.
GPU_SECONDS = 30.0  # Fewer are too few looks to judge by.
SHORTEST_LIMIT = 600.0


def suggest(shown: UseShown) -> list[Suggestion]:
    job, spec = shown.job, shown.spec
    if not shown.use.cpu_reserved or job.tasks.succeeded < (1 if job.ended else ENOUGH_TASKS):
        return []
    # A task that was cut short might have gone on to need more.
    may_lower = not (job.tasks.failed or job.tasks.cancelled)
    found = [*_time(shown)] if may_lower else []
    # An app's versions have needs of their own, and a whole node is taken whatever is asked for.
    if not (spec.resources.app or spec.resources.exclusive):
        found[:0] = (*_cpus(shown, may_lower), *_memory(shown, may_lower))
        found += _gpus(shown) if may_lower else ()
    return found


def _cpus(shown: UseShown, may_lower: bool) -> Iterator[Suggestion]:
    asked, most = shown.spec.resources.millicpus, shown.use.most_cpus
    if not most:
        return
    used = f"Its busiest task used {most:.2f} of {format_cpus(asked)}"
    if most * MILLI > OVER * max(asked, MILLI):
        yield _suggestion(used, "cpus", str(round(most)))
    elif may_lower and (enough := math.ceil(most / MARGIN)) * MILLI * FAR <= asked:
        yield _suggestion(used, "cpus", str(enough))


def _memory(shown: UseShown, may_lower: bool) -> Iterator[Suggestion]:
    asked, peak, use = shown.spec.resources.memory, shown.peak_memory, shown.use
    if not peak or shown.spec.retry.memory_growth:
        return
    used, enough = f"Its largest task used {format_size(peak)}", _round_size(peak)
    if not asked and use.memory_used > OVER * use.memory_reserved > 0:
        used += ", which is more memory than it reserved"
        yield _suggestion(used, "memory", format_size(enough))
    elif asked and may_lower and _is_far_below(enough, asked):
        used += f" of {format_size(asked)} of memory"
        yield _suggestion(used, "memory", format_size(enough))


def _time(shown: UseShown) -> Iterator[Suggestion]:
    """Passing a time limit loses the task, so this one has a wider margin."""
    asked = shown.spec.resources.time
    unit = 3600 if FAR * shown.longest > 3600 else SHORTEST_LIMIT
    enough = unit * max(1, math.ceil(FAR * shown.longest / unit))
    if asked and not shown.spec.files.checkpoint and FAR * FAR * enough <= asked:
        used = f"Its longest task took {format_time(shown.longest)} of {format_time(asked)}"
        yield _suggestion(used, "time", format_time(enough))


def _gpus(shown: UseShown) -> Iterator[Suggestion]:
    asked, use = shown.spec.resources, shown.use
    peak, enough = use.peak_gpu_memory, _round_size(use.peak_gpu_memory)
    busy = use.gpu_used / use.gpu_reserved if use.gpu_reserved >= GPU_SECONDS else None
    if busy == 0 and not peak:
        yield _suggestion("It never used the GPUs that it held", "gpus", "0")
    elif asked.gpu_memory and peak and _is_far_below(enough, asked.gpu_memory):
        used = f"It used {format_size(peak)} of {format_size(asked.gpu_memory)} of GPU memory"
        yield _suggestion(used, "gpu-memory", format_size(enough))
    elif not asked.gpu_memory and peak and busy is not None and FAR * FAR * busy < 1:
        used = f"Its GPUs were {busy:.0%} busy and held {format_size(peak)}, so it could share"
        yield _suggestion(used, "gpu-memory", format_size(enough))


def _is_far_below(enough: int, asked: int) -> bool:
    return FAR * enough <= asked and asked - enough >= WORTH_SAVING


def _round_size(peak: int) -> int:
    unit = GIGABYTE if peak * MARGIN > GIGABYTE else GIGABYTE // 8
    return unit * math.ceil(peak * MARGIN / unit)


def _suggestion(used: str, option: str, value: str) -> Suggestion:
    return Suggestion(option, value, f"{used}: try `--{option} {value}`.")
