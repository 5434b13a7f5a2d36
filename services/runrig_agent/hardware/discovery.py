"""The probe at an agent's start: all the drivers at once, and the CPU meanwhile."""

import glob
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import psutil

from runrig_agent.hardware import host
from runrig_agent.hardware.gpus import (
    amd_cards,
    foreign_memory,
    masks,
    nvml_cards,
    opencl_devices,
    sysfs,
)
from runrig_agent.hardware.gpus.card import Card, Raw
from runrig_agent.hardware.gpus.driver_process import DriverProcess, NoAnswer, TooSlow
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu, Host

T = TypeVar("T")


class Found(NamedTuple):
    host: Host
    gpus: tuple[Gpu, ...]
    notes: tuple[str, ...]  # They go to the log and to `runrig probe`.
    # The drivers for a Watcher to ask, even if no card works now. A key is the driver's own UUID.
    watched: Mapping[str, Mapping[str, Card]] = {}


def find(opencl_cpus: bool = False) -> Found:
    """Probe the machine. It blocks, and never raises. All GPU memory in use counts as foreign."""
    env, notes = dict(os.environ), list[str]()
    nvml, opencl = DriverProcess("nvml"), _start_opencl(env, opencl_cpus, notes)
    addresses = sysfs.amd_addresses()
    amdgpu = DriverProcess("amdgpu") if addresses else None
    machine = host.describe()
    memory = psutil.virtual_memory().total
    found = _read("NVML", nvml, lambda answer: nvml_cards.read(answer, env, memory), notes)
    seen = _read("OpenCL", opencl, lambda answer: opencl_devices.read(answer, opencl_cpus), notes)
    try:
        listed = watch = bool(nvml.answer().get("cards"))
    except NoAnswer as failure:  # A driver may be slow only as it starts.
        listed, watch = False, isinstance(failure, TooSlow)
    nvidia = {card.gpu.uuid: _offered(card, opencl_devices.add_to(card, seen)) for card in found}
    has_nvidia = listed or any(device.gpu.vendor == "nvidia" for device in seen)
    chosen = _read("amdgpu", amdgpu, lambda a: amd_cards.choose(a, seen, env, has_nvidia), notes)
    amd = {card.gpu.uuid: _offered(card, gpu) for card, gpu in chosen}
    # What a vendor's driver leaves out, such as the parent of MIG instances, must stay out.
    is_listed = {"nvidia": listed, "amd": _lists_cards(amdgpu)}
    rest = [device for device in seen if not is_listed.get(device.gpu.vendor)]
    others, new_notes = opencl_devices.visible(rest, env, has_nvidia)
    if not is_listed["amd"] and all(device.gpu.vendor != "amd" for device in seen):
        new_notes += amd_cards.without_a_driver(addresses)
    watched = {"nvml": nvidia} if watch and all(gpu.vendor != "nvidia" for gpu in others) else {}
    watched |= {"amdgpu": amd} if amd else {}
    gpus = (*(card.gpu for card in (nvidia | amd).values()), *others)
    return Found(machine, gpus[: limits.MAX_GPUS], (*notes, *new_notes), watched)


def _offered(card: Card, gpu: Gpu) -> Card:
    held = foreign_memory.rounded(max(card.used, sum(card.processes.values())))
    return card._replace(
        gpu=gpu.model_copy(update={"foreign": min(held, gpu.memory)}), processes={}
    )


def _lists_cards(child: DriverProcess | None) -> bool:
    try:
        return bool(child and child.answer().get("cards"))
    except NoAnswer:
        return False


def _start_opencl(env: Mapping[str, str], wanted: bool, notes: list[str]) -> DriverProcess | None:
    package = importlib.util.find_spec("pyopencl")
    if not _has_opencl_drivers(env, package.origin if package else None):
        if wanted:
            notes.append("--opencl-cpus needs an OpenCL driver, such as pocl: none is installed")
        return None
    if not package:
        notes.append("OpenCL drivers are installed but pyopencl is not: install runrig[opencl]")
        return None
    # It must see every device to number them, so the masks are applied to its answer instead.
    unmasked = {name: value for name, value in env.items() if name not in masks.ALL}
    return DriverProcess("opencl", unmasked | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})


def _has_opencl_drivers(env: Mapping[str, str], pyopencl: str | None) -> bool:
    """Looks where the loaders do, since importing pyopencl takes a third of a second."""
    chosen = env.get("OCL_ICD_VENDORS") or env.get("OPENCL_VENDOR_PATH")
    if env.get("OCL_ICD_FILENAMES") or (chosen and not os.path.isdir(chosen)):  # It is one driver.
        return True
    usual = [f"{prefix}/etc/OpenCL/vendors" for prefix in ("", sys.prefix, sys.base_prefix)]
    folders = [chosen] if chosen else usual
    if pyopencl:  # Some drivers come as wheels.
        folders.append(os.path.join(os.path.dirname(pyopencl), ".libs"))
    return any(glob.glob("*.icd", root_dir=folder) for folder in folders)


def _read(
    library: str,
    child: DriverProcess | None,
    read: Callable[[Raw], tuple[list[T], list[str]]],
    notes: list[str],
) -> list[T]:
    try:
        found, new_notes = read(child.answer()) if child else ([], [])
    except NoAnswer as failure:
        found, new_notes = [], [f"the {library} probe {failure}"]
    except (ValueError, TypeError, KeyError) as error:
        found, new_notes = [], [f"{library} gave an answer that makes no sense: {error}"]
    notes += new_notes
    return found
