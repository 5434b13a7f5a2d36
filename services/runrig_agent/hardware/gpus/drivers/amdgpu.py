"""AMD's cards, as the kernel's amdgpu driver describes them in sysfs. No device is opened."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

_FRAME_BUFFERS = (1, 2)  # These are the heap types of a card's memory, public and private.


def ask(root: str) -> dict[str, Any]:
    top = Path(root)
    nodes = [each for each in top.glob("sys/class/kfd/kfd/topology/nodes/*") if each.name.isdigit()]
    cards = (_card(top, node) for node in sorted(nodes, key=lambda node: int(node.name)))
    return {"driver": _text(top / "sys/module/amdgpu/version"), "cards": [*filter(None, cards)]}


def _card(top: Path, node: Path) -> dict[str, Any] | None:
    """ROCm numbers the nodes in order. It skips CPUs, and cards that a container was not given."""
    ident, about = _number(node / "gpu_id"), _properties(node)
    render = top / f"dev/dri/renderD{about.get('drm_render_minor')}"
    if not (ident and about.get("simd_count") and render.exists()):
        return None
    domain, location = about.get("domain", 0), about.get("location_id", 0)
    bus, slot = location >> 8 & 0xFF, location >> 3 & 0x1F  # The low bits may number a partition.
    device = top / f"sys/bus/pci/devices/{domain:04x}:{bus:02x}:{slot:02x}.0"
    banks = map(_properties, node.glob("mem_banks/*"))
    is_asleep = _text(device / "power/runtime_status") == "suspended"  # Asking would wake it.
    busy = None if is_asleep else _number(device / "gpu_busy_percent")
    held = top.glob(f"sys/class/kfd/kfd/proc/[0-9]*/vram_{ident}")
    return {
        "pci": [domain, bus, slot],
        "location": location,
        "serial": about.get("unique_id", 0),
        "denied": not all(os.access(each, os.R_OK | os.W_OK) for each in (top / "dev/kfd", render)),
        "name": _text(device / "product_name") or _name_in_libdrm(top, device),
        "target": about.get("gfx_target_version", 0),
        "units": about["simd_count"] // (about.get("simd_per_cu") or 4),
        "megahertz": about.get("max_engine_clk_fcompute", 0),
        "memory": sum(b["size_in_bytes"] for b in banks if b.get("heap_type") in _FRAME_BUFFERS),
        "own_memory": _number(device / "mem_info_vram_total") or 0,
        "used": _number(device / "mem_info_vram_used") or 0,
        "busy": 0 if is_asleep else busy,
        "processes": [[int(each.parent.name), size] for each in held if (size := _number(each))],
    }


def _name_in_libdrm(top: Path, device: Path) -> str:
    """Only a server's card knows its own name. libdrm lists `DEVICE, REVISION, NAME` for others."""
    wanted = [_text(device / name).removeprefix("0x").upper() for name in ("device", "revision")]
    for line in _text(top / "usr/share/libdrm/amdgpu.ids").splitlines():
        *ids, name = map(str.strip, line.split(",", 2))
        if ids == wanted:
            return name
    return ""


def _properties(folder: Path) -> dict[str, int]:
    pairs = (line.partition(" ") for line in _text(folder / "properties").splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}


def _number(file: Path) -> int | None:
    return int(text) if (text := _text(file)).isdecimal() else None


def _text(file: Path) -> str:
    with suppress(OSError):  # Kernels and cards differ in which files they have.
        return file.read_text(errors="replace").strip()
    return ""
