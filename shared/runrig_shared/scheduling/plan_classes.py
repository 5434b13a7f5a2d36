"""Applies a plan class to a node: it refuses the node, or says what a task would use there."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runrig_shared.config.plan_classes import PlanClass, PlanClasses, Span, Version
from runrig_shared.events.hardware import Gpu, Host
from runrig_shared.units import MILLI, format_cpus, format_size, from_millicpus

DEFAULT_CPU_FLOPS = 3.3e9  # of one CPU, on a node that has not measured it
DEFAULT_GPU_FLOPS = 1e11
LEAST_MILLICPUS = 10

_VENDORS = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel", "apple": "Apple"}


class Plan(NamedTuple):
    millicpus: int
    gpus: int
    gpu_memory: int | None  # reserved on a card that is shared; None for whole cards
    speed: float  # operations a second, as expected
    peak: float


def uses_gpu(classes: PlanClasses, name: str) -> bool:
    found = classes.find(name)
    return found is not None and bool(found.gpu)


def plan(
    classes: PlanClasses, name: str, host: Host, millicpus: int, memory: int, gpu: Gpu | None
) -> Plan | str:
    """Return a plan within `millicpus` and `memory`, or a phrase that says why there is none."""
    if (rules := classes.find(name)) is None:
        return f"the plan class {name} is not defined"
    flops = host.flops or DEFAULT_CPU_FLOPS
    if refusal := next(filter(None, _host_faults(rules, host, millicpus)), None):
        return refusal
    if not rules.gpu:
        return _on_cpus(rules, flops, millicpus, memory)
    if gpu is None:
        return f"needs {_describe_device(rules.gpu)}, and has none"
    if "opencl" in name and gpu.vendor == "amd" and not gpu.opencl:  # NVIDIA's driver includes it.
        return f"needs an OpenCL driver for {gpu.name}, and has none"
    return next(filter(None, _gpu_faults(rules, gpu)), None) or _on_gpus(rules, flops, gpu)


def _on_cpus(rules: PlanClass, flops: float, millicpus: int, memory: int) -> Plan | str:
    cpus = rules.cpus or min(rules.max_threads, max(1, millicpus // MILLI))
    fewest = min(rules.min_cpus, rules.max_threads)
    if memory < (needed := rules.base_memory + fewest * rules.memory_per_thread):
        return f"needs {format_size(needed)} of memory, and has {format_size(memory)}"
    if rules.memory_per_thread:
        cpus = min(cpus, (memory - rules.base_memory) // rules.memory_per_thread)
    # Work that mostly waits is no slower for using little of a CPU.
    return Plan(round(cpus * MILLI), 0, None, rules.scale * flops * max(1, cpus), flops * cpus)


def _on_gpus(rules: PlanClass, flops: float, gpu: Gpu) -> Plan:
    """The CPU's share of the work and the GPU's are done in turn."""
    peak = rules.gpus * (gpu.flops or DEFAULT_GPU_FLOPS)
    reached, share = rules.scale * peak, rules.cpu_share
    both = share * reached + (1 - share) * flops
    cpus = rules.cpus or share * reached / both
    return Plan(
        max(LEAST_MILLICPUS, round(cpus * MILLI)),
        max(1, int(rules.gpus)),
        max(1, int(rules.gpus * gpu.offered)) if rules.gpus < 1 else None,
        flops * reached / both,
        peak + cpus * flops,
    )


def _host_faults(rules: PlanClass, host: Host, millicpus: int) -> Iterator[str | None]:
    if rules.min_cpus > 1 and millicpus < rules.min_cpus * MILLI:
        least = format_cpus(rules.min_cpus * MILLI)
        yield f"needs {least} or more, and has {from_millicpus(millicpus)}"
    for flag in rules.cpu_flags:
        if f" {flag} " not in f" {host.cpu_flags} ":
            yield f"needs the CPU flag {flag}, which it lacks"
    if rules.os_regex and not rules.os_regex.search(host.os):
        yield f"needs a system that matches {rules.os_regex.pattern}, and has {host.os or 'none'}"
    yield _check_version("glibc", rules.libc, _split_version(host.libc))


def _gpu_faults(rules: PlanClass, gpu: Gpu) -> Iterator[str | None]:
    if rules.gpu not in ("any", "cpu" if gpu.cpu else gpu.vendor):
        yield f"needs {_describe_device(rules.gpu)}, and has {gpu.name}"
    yield _check_version("compute capability", rules.capability, _split_version(gpu.capability))
    yield _check_version("CUDA", rules.cuda, _split_version(gpu.cuda))
    yield _check_version("OpenCL", rules.opencl, _split_version(gpu.opencl))
    if driver := re.search(r"[0-9]+(\.[0-9]+)*", gpu.driver):  # Not every driver gives one.
        yield _check_version("driver", rules.driver, tuple(map(int, driver[0].split("."))))
    has = gpu.offered if rules.tests_free_memory else gpu.memory
    if has < rules.min_gpu_memory:
        what = "free GPU memory" if rules.tests_free_memory else "GPU memory"
        yield f"needs {format_size(rules.min_gpu_memory)} of {what}, and has {format_size(has)}"


def _check_version(what: str, span: Span, found: Version) -> str | None:
    """A bound is as exact as it is written: 535.104 is within a maximum of 535."""
    least, most = span
    if least and (not found or (*found, 0, 0, 0) < least):
        return f"needs {what} {_dotted(least)} or more, and has {_dotted(found) or 'none'}"
    if most and (not found or found[: len(most)] > most):
        bound = _dotted(most) if most[1:] else f"{most[0]}.x"
        return f"needs {what} {bound} or less, and has {_dotted(found) or 'none'}"
    return None


def _describe_device(device: str) -> str:
    if device in _VENDORS:
        return f"an {_VENDORS[device]} GPU"
    kinds = {"any": "a GPU", "cpu": "an OpenCL CPU device"}
    return kinds.get(device, f"a GPU whose vendor is {device}")


def _split_version(version: int) -> Version:
    return divmod(version, 100) if version else ()


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
