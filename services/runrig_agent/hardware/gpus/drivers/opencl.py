"""Every platform's devices, as OpenCL describes them."""

import contextlib
import ctypes
import struct
import sys
from typing import Any

# From cl_ext.h. pyopencl cannot ask for all of these, so they are asked of its loader directly.
_UUID_KHR, _PCI_BUS_INFO_KHR = 0x106A, 0x410F
_SIMD_AMD = (0x4040, 0x4041, 0x4042)  # They are a unit's SIMDs, their width and instruction width.


def ask() -> dict[str, Any]:
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        if error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR:
            return {"error": "none of the installed drivers has a platform"}
        raise
    loader = ctypes.CDLL(sys.modules["pyopencl._cl"].__file__)
    found: list[dict[str, Any]] = []
    for platform in platforms:
        entry: dict[str, Any] = {"name": _maybe(platform, "name") or "", "devices": []}
        found.append(entry)
        try:
            for device in platform.get_devices():
                kinds = (("cpu", cl.device_type.CPU), ("gpu", cl.device_type.GPU))
                kind = next((name for name, bit in kinds if device.type & bit), "other")
                entry["devices"].append(_describe(device, loader) | {"kind": kind})
        except cl.Error as error:
            entry["error"] = str(error)
    return {"platforms": found}


def _describe(device: Any, loader: ctypes.CDLL) -> dict[str, Any]:
    extensions = device.extensions.split()

    def query(extension: str, name: int, size: int = 16) -> bytes:
        value, handle = ctypes.create_string_buffer(size), ctypes.c_void_p(device.int_ptr)
        if extension not in extensions:
            return b""
        failed = loader.clGetDeviceInfo(handle, name, ctypes.c_size_t(size), value, None)
        return b"" if failed else value.raw

    found = {
        "name": device.name,
        "vendor": device.vendor,
        "vendor_id": device.vendor_id,
        "available": bool(device.available),
        "memory": device.global_mem_size,
        "unified": bool(_maybe(device, "host_unified_memory")),
        "version": device.version,
        "driver": device.driver_version,
        "units": device.max_compute_units,
        "megahertz": device.max_clock_frequency,
    }
    if "cl_nv_device_attribute_query" in extensions:
        found |= _of_nvidia(device)
    if (amd := "cl_amd_device_attribute_query") in extensions:
        simd = [int.from_bytes(query(amd, name, 4), sys.byteorder) for name in _SIMD_AMD]
        found |= _of_amd(device) | {"simd": simd}
    if any(uuid := query("cl_khr_device_uuid", _UUID_KHR)):
        found["uuid"] = uuid.hex()
    if address := query("cl_khr_pci_bus_info", _PCI_BUS_INFO_KHR):
        found["pci"] = struct.unpack("4I", address)[:3]
    if "pci" in found:  # ROCm makes its own kind of UUID from amdgpu's serial number.
        path = "/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0/unique_id".format(*found["pci"])
        with contextlib.suppress(OSError), open(path) as file:
            found["serial"] = file.read().strip()
    return found


def _of_nvidia(device: Any) -> dict[str, Any]:
    major, minor = (_maybe(device, f"compute_capability_{part}_nv") for part in ("major", "minor"))
    found: dict[str, Any] = {"capability": 100 * (major or 0) + (minor or 0)}
    domain, bus, slot = (_maybe(device, f"pci_{part}_id_nv") for part in ("domain", "bus", "slot"))
    if bus is not None:
        found["pci"] = (domain or 0, bus, (slot or 0) >> 3)  # The low bits are the function.
    return found


def _of_amd(device: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if name := _maybe(device, "board_name_amd"):  # `name` gives only the chip, as gfx90a.
        found["name"] = name
    if place := _maybe(device, "topology_amd"):
        found["pci"] = (0, place.bus & 0xFF, place.device & 0xFF)
    return found


def _maybe(thing: Any, name: str) -> Any:
    """Drivers claim extensions that they implement only in part."""
    with contextlib.suppress(Exception):
        return getattr(thing, name)
    return None
