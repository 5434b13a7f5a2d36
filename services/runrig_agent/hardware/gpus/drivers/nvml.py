"""NVIDIA's cards, as NVML describes them."""

from collections.abc import Callable
from typing import Any

import pynvml as nv


def ask() -> dict[str, Any]:
    nv.nvmlInit()
    return {
        "driver": _maybe(nv.nvmlSystemGetDriverVersion) or "",
        "cuda": _maybe(nv.nvmlSystemGetCudaDriverVersion) or 0,
        "cards": [_try(_card, index) for index in range(nv.nvmlDeviceGetCount())],
    }


def _try(describe: Callable[..., dict[str, Any]], *args: object) -> dict[str, Any]:
    try:
        return describe(*args)
    except nv.NVMLError as error:
        return {"error": str(error), "denied": error.value == nv.NVML_ERROR_NO_PERMISSION}


def _maybe(call: Callable[..., Any], *args: object) -> Any:
    """Return None for what this card or driver will not tell. A failed card still raises."""
    try:
        return call(*args)
    except nv.NVMLError as error:
        if error.value in (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_RESET_REQUIRED):
            raise
        return None


def _card(index: int) -> dict[str, Any]:
    handle = nv.nvmlDeviceGetHandleByIndex(index)
    card = {"uuid": nv.nvmlDeviceGetUUID(handle)}
    if pci := _maybe(nv.nvmlDeviceGetPciInfo, handle):
        card["pci"] = [pci.domain, pci.bus, pci.device]
    return card | _try(_details, handle) | {"denied": False}


def _details(handle: object) -> dict[str, Any]:
    if _maybe(nv.nvmlDeviceGetComputeMode, handle) == nv.NVML_COMPUTEMODE_PROHIBITED:
        return {"error": "its compute mode is Prohibited"}
    major, minor = _maybe(nv.nvmlDeviceGetCudaComputeCapability, handle) or (0, 0)
    card = {
        "name": _maybe(nv.nvmlDeviceGetName, handle) or "NVIDIA GPU",
        "capability": 100 * major + minor,
        "cores": _maybe(nv.nvmlDeviceGetNumGpuCores, handle) or 0,
        "megahertz": _maybe(nv.nvmlDeviceGetMaxClockInfo, handle, nv.NVML_CLOCK_SM) or 0,
    }
    current, _pending = _maybe(nv.nvmlDeviceGetMigMode, handle) or (None, None)
    if current != nv.NVML_DEVICE_MIG_ENABLE:
        return card | _memory(handle)
    places = range(nv.nvmlDeviceGetMaxMigDeviceCount(handle))
    handles = (_maybe(nv.nvmlDeviceGetMigDeviceHandleByIndex, handle, i) for i in places)
    return card | {"instances": [_try(_instance, each) for each in handles if each]}


def _instance(handle: object) -> dict[str, Any]:
    attributes = _maybe(nv.nvmlDeviceGetAttributes, handle)
    return {
        "uuid": nv.nvmlDeviceGetUUID(handle),
        "name": _maybe(nv.nvmlDeviceGetName, handle),
        "units": attributes.multiprocessorCount if attributes else 0,
        "gpu_instance": _maybe(nv.nvmlDeviceGetGpuInstanceId, handle),
        "compute_instance": _maybe(nv.nvmlDeviceGetComputeInstanceId, handle),
        **_memory(handle),
    }


def _memory(handle: object) -> dict[str, Any]:
    # Only the second version tells the driver's own reserve, which some drivers count as used.
    memory = _maybe(nv.nvmlDeviceGetMemoryInfo, handle, nv.nvmlMemory_v2)
    try:
        memory = memory or nv.nvmlDeviceGetMemoryInfo(handle)
    except nv.NVMLError_NotSupported:  # The card has no memory of its own.
        memory = None
    lists = (nv.nvmlDeviceGetComputeRunningProcesses, nv.nvmlDeviceGetGraphicsRunningProcesses)
    # A process that both computes and draws is in both lists, with the same total.
    held = {each.pid: each.usedGpuMemory for get in lists for each in _maybe(get, handle) or ()}
    return {
        "memory": memory.total if memory else None,
        "used": memory.total - memory.free - getattr(memory, "reserved", 0) if memory else 0,
        "processes": [[pid, size] for pid, size in held.items() if size],
    }
