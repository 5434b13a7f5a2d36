"""OpenCL's answer as the GPUs that this agent may offer, each counted once."""

import hashlib
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runrig_agent.hardware.gpus import masks, peak_flops
from runrig_agent.hardware.gpus.card import Card, Raw
from runrig_agent.hardware.gpus.visibility import POCL, is_vendors_own
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu

_BY_ID = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x106B: "apple", 0x5143: "qualcomm"}
_BY_WORDS = {"advanced micro devices": "amd"} | {name: name for name in _BY_ID.values()}


class Device(NamedTuple):
    gpu: Gpu
    pci: tuple[int, ...]  # It is empty if unknown.
    platform: int
    maker: str  # It tells apart the vendors that are all "other".
    name_in_masks: str
    available: bool


def read(answer: Raw, admit_cpus: bool) -> tuple[list[Device], list[str]]:
    if "error" in answer:
        return [], [f"OpenCL: {answer['error']}"]
    seen, notes = [], []
    for number, platform in enumerate(answer.get("platforms", ())):
        name = _short(platform["name"])
        if "error" in platform:
            notes.append(f"OpenCL: {name}: {platform['error']}")
        elif name == POCL and admit_cpus and not platform["devices"]:
            notes.append("OpenCL: pocl has no device: set POCL_CACHE_DIR to a folder it may write")
        counts: dict[str, int] = {}
        for raw in platform["devices"]:
            if raw["kind"] == "gpu" or (raw["kind"] == "cpu" and admit_cpus):
                ordinal = counts[_maker(raw)] = counts.get(_maker(raw), -1) + 1
                seen.append(_device(raw, number, name, ordinal))
            elif raw["kind"] == "cpu":
                notes.append(f"OpenCL: {_short(raw['name'])} is a CPU: --opencl-cpus admits it")
    # A vendor's own platform knows its cards best, and is the one that obeys its variables.
    seen.sort(key=lambda each: (not is_vendors_own(each.gpu), each.gpu.opencl_platform))
    kept: list[Device] = []
    for device in seen:
        if not any(_same(device, other) for other in kept):
            kept.append(_with_own_uuid(device, kept))
    return kept, list(dict.fromkeys(notes))  # Two platforms may list one CPU.


def visible(
    devices: Sequence[Device], env: Mapping[str, str], has_nvidia: bool
) -> tuple[list[Gpu], list[str]]:
    gpus, notes = [], []
    for vendor in dict.fromkeys(device.gpu.vendor for device in devices):
        own = [device for device in devices if device.gpu.vendor == vendor]
        names = [device.name_in_masks for device in own]
        places, new_notes = masks.of_opencl(vendor, names, env, has_nvidia)
        notes += new_notes
        for device in (own[place] for place in sorted(places)):
            if device.available:
                gpus.append(device.gpu)
            else:
                notes.append(f"OpenCL: {device.gpu.name} is not available")
    return gpus, notes


def add_to(card: Card, devices: Sequence[Device]) -> Gpu:
    """Add to an NVML card what only OpenCL knows about it."""
    gpu, nvidia = card.gpu, [each for each in devices if each.gpu.vendor == "nvidia"]
    same = [d.gpu for d in nvidia if d.gpu.uuid == gpu.uuid or (d.pci and d.pci == card.pci)]
    # One driver serves them all, and it lists only one of a machine's MIG instances.
    like = same or [each.gpu for each in nvidia if gpu.mig or not (each.pci and card.pci)]
    if not like:
        return gpu
    flops = same[0].flops if same and not gpu.mig and gpu.flops == peak_flops.UNKNOWN else gpu.flops
    known = {"opencl": like[0].opencl, "opencl_platform": like[0].opencl_platform, "flops": flops}
    return gpu.model_copy(update=known)


def _same(one: Device, other: Device) -> bool:
    """Without addresses, two platforms' devices of one maker are taken to be the same ones."""
    if one.platform == other.platform or one.maker != other.maker:
        return False
    return one.pci == other.pci or not (one.pci and other.pci)


def _with_own_uuid(device: Device, others: Sequence[Device]) -> Device:
    """The tiles of one card share an address, and some drivers give every card one UUID."""
    if all(device.gpu.uuid != other.gpu.uuid for other in others):
        return device
    made = _made_uuid(device.gpu.uuid, device.gpu.opencl_platform, device.gpu.ordinal)
    return device._replace(gpu=device.gpu.model_copy(update={"uuid": made}))


def _made_uuid(*parts: object) -> str:
    return f"OCL-{uuid.UUID(bytes=hashlib.sha256(repr(parts).encode()).digest()[:16])}"


def _vendor(raw: Raw) -> str:
    if raw["kind"] == "cpu":  # An app built for AMD's GPUs must not be sent to AMD's CPUs.
        return "other"
    named = (name for words, name in _BY_WORDS.items() if words in raw["vendor"].lower())
    return _BY_ID.get(raw["vendor_id"]) or next(named, "other")


def _maker(raw: Raw) -> str:
    if raw["kind"] == "cpu":
        return "cpu"
    return str(raw["vendor_id"]) if _vendor(raw) == "other" else _vendor(raw)


def _device(raw: Raw, number: int, platform: str, ordinal: int) -> Device:
    vendor, name, pci = _vendor(raw), _short(raw["name"]), tuple(raw.get("pci", ()))
    if "uuid" in raw:
        identity = f"{'GPU' if vendor == 'nvidia' else 'OCL'}-{uuid.UUID(raw['uuid'])}"
    else:  # Use nothing that changes between runs, as pocl's memory does.
        identity = _made_uuid(_maker(raw), name, pci or (platform, ordinal))
    version = re.match(r"OpenCL (\d{1,2})\.(\d{1,2})", raw["version"])
    gpu = Gpu(
        uuid=identity,
        vendor=vendor,
        name=name,
        memory=max(1, min(limits.MAX_MEMORY, raw["memory"])),
        capability=raw.get("capability", 0),
        driver=_short(raw["driver"]),
        opencl=100 * int(version[1]) + int(version[2]) if version else 0,
        flops=_flops(raw, vendor),
        cpu=raw["kind"] == "cpu",
        unified=raw["unified"],
        ordinal=ordinal,
        opencl_platform=platform,
    )
    in_masks = f"GPU-{raw['serial']}" if raw.get("serial") else identity
    return Device(gpu, pci, number, _maker(raw), in_masks, raw["available"] and raw["memory"] > 0)


def _flops(raw: Raw, vendor: str) -> float:
    units, hertz, capability = raw["units"], raw["megahertz"] * 1e6, raw.get("capability", 0)
    if vendor == "nvidia":
        return peak_flops.nvidia(units * peak_flops.cores_per_unit(capability), capability, hertz)
    if vendor == "amd":
        return peak_flops.amd(units, raw.get("simd", ()), hertz)
    return peak_flops.other(vendor, units, hertz)


def _short(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())[: limits.MAX_NAME]
