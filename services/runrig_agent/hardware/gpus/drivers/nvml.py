"""NVIDIA's cards, as NVML describes them."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml as nv

MOST_PROCESSES = 4096

_FIELDS = (("pid", ctypes.c_uint), ("size", ctypes.c_ulonglong), ("instance", ctypes.c_uint * 2))
_NO_FIGURE = (1 << 64) - 1


class _Process(ctypes.Structure):
    _fields_ = _FIELDS


class _LongerProcess(ctypes.Structure):
    _fields_ = (*_FIELDS, ("protected", ctypes.c_ulonglong))


@cache
def _library() -> ctypes.CDLL:
    nv.nvmlInit()
    return ctypes.CDLL("libnvidia-ml.so.1")


def ask() -> dict[str, Any]:
    _library()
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
    except UnicodeDecodeError:
        return {"error": "its UUID is not text", "denied": False}


def _maybe(call: Callable[..., Any], *args: object) -> Any:
    """Return None for what this card or driver will not tell. A failed card still raises."""
    try:
        return call(*args)
    except nv.NVMLError as error:
        if error.value in (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_RESET_REQUIRED):
            raise
        return None
    except UnicodeDecodeError:  # Some drivers for WSL give a name that is not text.
        return None


def _card(index: int) -> dict[str, Any]:
    handle = nv.nvmlDeviceGetHandleByIndex(index)
    card = {"uuid": nv.nvmlDeviceGetUUID(handle)}
    if pci := _maybe(nv.nvmlDeviceGetPciInfo, handle):
        card["pci"] = [pci.domain, pci.bus, pci.device]
    return card | _try(_details, handle) | {"denied": False}


def _details(handle: object) -> dict[str, Any]:
    mode = _maybe(nv.nvmlDeviceGetComputeMode, handle)
    if mode == nv.NVML_COMPUTEMODE_PROHIBITED:
        return {"error": "its compute mode is Prohibited"}
    major, minor = _maybe(nv.nvmlDeviceGetCudaComputeCapability, handle) or (0, 0)
    card = {
        "name": _maybe(nv.nvmlDeviceGetName, handle) or "NVIDIA GPU",
        "capability": 100 * major + minor,
        "cores": _maybe(nv.nvmlDeviceGetNumGpuCores, handle) or 0,
        "megahertz": _maybe(nv.nvmlDeviceGetMaxClockInfo, handle, nv.NVML_CLOCK_SM) or 0,
        "exclusive": mode not in (None, nv.NVML_COMPUTEMODE_DEFAULT),
    }
    current, _pending = _maybe(nv.nvmlDeviceGetMigMode, handle) or (None, None)
    if current != nv.NVML_DEVICE_MIG_ENABLE:
        rates = _maybe(nv.nvmlDeviceGetUtilizationRates, handle)
        return card | _memory(handle) | {"busy": rates.gpu if rates else None}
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
    # A process that both computes and draws is in both lists, with the same total.
    held = _processes(handle, "Compute") | _processes(handle, "Graphics")
    return {
        "memory": memory.total if memory else None,
        "used": memory.total - memory.free - getattr(memory, "reserved", 0) if memory else 0,
        "processes": [[pid, size] for pid, size in held.items()],
    }


def _processes(handle: object, kind: str) -> dict[int, int]:
    """The first drivers of the 535 series fill a longer record, under the same function's name.

    Each release of the bindings knows only one of the two, and would mix up pids and sizes with
    the other. Those drivers are the ones that have the first function below and not the second.
    """
    library, name = _library(), f"nvmlDeviceGet{kind}RunningProcesses"
    is_longer = hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    )
    call = getattr(library, f"{name}_v3", None) or getattr(library, f"{name}_v2", None)
    records = ((_LongerProcess if is_longer else _Process) * MOST_PROCESSES)()
    count = ctypes.c_uint(MOST_PROCESSES)
    if not call or call(handle, ctypes.byref(count), records):
        return {}
    return {each.pid: each.size for each in records[: count.value] if each.size != _NO_FIGURE}
