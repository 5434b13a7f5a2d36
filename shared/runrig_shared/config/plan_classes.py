"""Plan classes: what a version of an app needs of a node, and how fast it should be there."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from runrig_shared import limits
from runrig_shared.config import table as values
from runrig_shared.config.table import Table
from runrig_shared.errors import BadInput
from runrig_shared.units import parse_size

MAX_PLAN_CLASSES = 1000
DEVICES = ("nvidia", "amd", "intel", "apple", "qualcomm", "other", "cpu", "any")
MIN_GPU_MEMORY = {
    "cuda": 256 << 20,
    "cuda23": 384 << 20,
    "cuda_fermi": 384 << 20,
    **{f"opencl_{each}": 256 << 20 for each in ("nvidia", "amd", "intel", "apple", "cpu", "any")},
}

Version = tuple[int, ...]


class Span(NamedTuple):
    """Both ends count. An empty one is no bound."""

    least: Version = ()
    most: Version = ()


ANY = Span()


@dataclass(frozen=True)
class PlanClass:
    scale: float = 1.0  # of the speed of its CPUs, or of its GPUs' peak
    cpus: float | None = None  # a fixed use, instead of threads or of a share of the work
    min_cpus: int = 1
    max_threads: int = 1
    base_memory: int = 0
    memory_per_thread: int = 0
    cpu_flags: tuple[str, ...] = ()
    os_regex: re.Pattern[str] | None = None
    libc: Span = ANY
    gpu: str = ""  # one of DEVICES, or empty for a class that runs on CPUs alone
    gpus: float = 1.0
    cpu_share: float = 0.1  # of the work
    min_gpu_memory: int = 0
    tests_free_memory: bool = False
    capability: Span = ANY
    cuda: Span = ANY
    opencl: Span = ANY
    driver: Span = ANY


def _cuda(scale: float, capability: Span, cuda: Version, driver: Version) -> PlanClass:
    return PlanClass(
        scale,
        gpu="nvidia",
        cpu_share=0.01,
        tests_free_memory=True,
        capability=capability,
        cuda=Span(cuda),
        driver=Span(driver),
    )


# A later set of instructions is given a little more, so that it is tried first.
_FLAGS = {"sse": 1.02, "sse2": 1.05, "ssse3": 1.12, "sse4_1": 1.14, "sse4_2": 1.15, "avx": 1.2}
_FLAGS |= {"fma": 1.25, "avx2": 1.3, "avx512f": 1.4, "avx512bw": 1.42, "asimd": 1.1, "sve": 1.2}
_BUILT_IN = {
    "": PlanClass(),
    "mt": PlanClass(0.99, min_cpus=2, max_threads=64),
    "nci": PlanClass(1.01, cpus=0.01),
    "sse3": PlanClass(1.1, cpu_flags=("pni",)),
    **{flag: PlanClass(scale, cpu_flags=(flag,)) for flag, scale in _FLAGS.items()},
    "cuda": _cuda(0.20, ANY, (), (177, 0)),  # BOINC's stops at compute capability 1.x
    "cuda23": _cuda(0.21, Span((1, 0), (1,)), (2, 3), (190, 38)),
    "cuda_fermi": _cuda(0.22, Span((2, 0)), (3, 0), (195, 0)),
}
_OPENCL = re.compile(
    r"opencl(?:_(nvidia|amd|ati|intel|apple|cpu|any)(?:_gpu)?)?(?:_?(\d{1,4}))?", re.ASCII
)


class PlanClasses:
    def __init__(self, section: Table, minima: Table) -> None:
        minima.only(MIN_GPU_MEMORY)
        self._minima = {key: minima.get(key, _size, size) for key, size in MIN_GPU_MEMORY.items()}
        self._named = {
            name: replace(each, min_gpu_memory=self._minima.get(name, 0))
            for name, each in _BUILT_IN.items()
        }
        self._named |= {table.name: _read(table) for table in section.tables(MAX_PLAN_CLASSES)}

    def find(self, name: str) -> PlanClass | None:
        if name in self._named or not (match := _OPENCL.fullmatch(name)):
            return self._named.get(name)
        device = "amd" if match[1] == "ati" else match[1] or "any"
        integrated = device in ("intel", "apple", "cpu")
        return PlanClass(
            0.2 if integrated else 0.14,
            gpu=device,
            cpu_share=0.1 if integrated else 0.01,
            min_gpu_memory=self._minima[f"opencl_{device}"],
            opencl=Span(max((1, 0), divmod(int(match[2] or 0), 100))),
        )

    def names(self) -> list[str]:
        """For a suggestion. Each of OpenCL's may also end in a version."""
        opencl = [name for name in MIN_GPU_MEMORY if name.startswith("opencl")]
        return [name for name in (*self._named, "opencl", *opencl) if name]


_OF_THREADS = ("max_threads", "base_memory", "memory_per_thread")
_OF_ANY = ("scale", "cpus", "min_cpus", "cpu_flags", "os_regex", "min_libc", "max_libc", "gpu")
_OF_GPUS = (
    *("gpus", "cpu_share", "min_gpu_memory"),
    *(f"{end}_{of}" for of in ("capability", "cuda", "opencl", "driver") for end in ("min", "max")),
)


def _read(table: Table) -> PlanClass:
    table.only((*_OF_ANY, *_OF_THREADS, *_OF_GPUS))
    gpu = table.get("gpu", values.one_of(*DEVICES), "")
    for key in table.values:
        if key in _OF_GPUS and not gpu:
            raise table.refuse(key, f'{key} is for a GPU: add gpu = "nvidia", or another kind')
        if key in _OF_THREADS and (gpu or "cpus" in table.values):
            raise table.refuse(key, f"{key} counts threads, so it cannot go with gpu or cpus")
    return PlanClass(
        scale=table.get("scale", _between(1e-6, 1e6), 1.0),
        cpus=table.get("cpus", _between(0.01, limits.MAX_CPUS), None),
        min_cpus=table.get("min_cpus", _count, 1),
        max_threads=table.get("max_threads", _count, 1),
        base_memory=table.get("base_memory", _size, 0),
        memory_per_thread=table.get("memory_per_thread", _size, 0),
        cpu_flags=tuple(flag.lower() for flag in table.get("cpu_flags", values.names, ())),
        os_regex=table.get("os_regex", values.regex, None),
        libc=_span(table, "libc"),
        gpu=gpu,
        gpus=table.get("gpus", _gpus, 1.0),
        cpu_share=table.get("cpu_share", _between(0, 1), 0.1),
        min_gpu_memory=table.get("min_gpu_memory", _size, 0),
        capability=_span(table, "capability"),
        cuda=_span(table, "cuda"),
        opencl=_span(table, "opencl"),
        driver=_span(table, "driver"),
    )


def _span(table: Table, of: str) -> Span:
    def parse(value: object) -> Version:
        if isinstance(value, float) and of in ("libc", "driver"):
            raise BadInput('write it in quotes, as in "2.30", which as a number would be 2.3')
        more = 3 if of == "driver" else 1
        if not re.fullmatch(rf"[0-9]{{1,9}}(\.[0-9]{{1,9}}){{0,{more}}}", str(value)):
            raise BadInput(f'{value!r} is not a version, such as "12.4"')
        return tuple(map(int, str(value).split(".")))

    least, most = (table.get(f"{end}_{of}", parse, ()) for end in ("min", "max"))
    if most and least[: len(most)] > most:
        raise table.refuse(f"max_{of}", f"max_{of} is below min_{of}, so nothing could pass")
    return Span(least, most)


def _between(least: float, most: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        if (
            not isinstance(value, int | float)
            or isinstance(value, bool)
            or not least <= value <= most
        ):
            raise BadInput(f"{value!r} is not a number from {least:g} to {most:g}")
        return float(value)

    return parse


def _count(value: object) -> int:
    if type(value) is not int or not 1 <= value <= limits.MAX_CPUS:
        raise BadInput(f"{value!r} is not a whole number from 1 to {limits.MAX_CPUS:,}")
    return value


def _gpus(value: object) -> float:
    if (count := _between(0.01, limits.MAX_GPUS)(value)) > 1 and count % 1:
        raise BadInput(f"{value!r} is neither a fraction of one GPU nor a whole number of them")
    return count


def _size(value: object) -> int:
    return 0 if type(value) is int and value == 0 else parse_size(str(value))
