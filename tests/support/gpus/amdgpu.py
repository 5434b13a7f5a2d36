"""A made-up /sys and /dev with AMD's cards, laid out as in the kernel's amdkfd and amdgpu."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"


@dataclass
class AmdCard:
    name: str | None = "AMD Instinct MI210"  # a desktop's card has no `product_name`
    memory: int = 64 << 30
    target: int = 90010
    units: int = 104
    bus: int | None = None  # by default, its place in the list, from 0xC1
    partition: int = 0
    serial: int = 0
    own_memory: int | None = None  # by default, all of it
    processes: dict[int, int] = field(default_factory=dict)
    busy: int = 0
    passed_in: bool = True  # a container may lack its render node


class Sysfs:
    def __init__(self, root):
        self.root = Path(root)

    def write(self, path, text):
        (file := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (draft := file.with_name("draft")).write_text(f"{text}\n")
        draft.replace(file)

    def add_pci(self, bus, vendor="0x1002", kind="0x030000", power="active"):
        folder = f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
        for name, text in {"vendor": vendor, "class": kind, "power/runtime_status": power}.items():
            self.write(f"{folder}/{name}", text)
        return folder

    def set(self, cards):
        for folder in ("sys", "dev"):
            shutil.rmtree(self.root / folder, ignore_errors=True)
        self.write("dev/kfd", "")
        for node in range(9):  # the CPUs come first, and node 10 must follow node 9
            self.write(f"{TOPOLOGY}/{node}/gpu_id", 0)
            self.write(f"{TOPOLOGY}/{node}/properties", "cpu_cores_count 16\nsimd_count 0")
        for place, card in enumerate(cards):
            self._add(card, place)

    def _add(self, card, place):
        bus, node, ident = card.bus or 0xC1 + place, f"{TOPOLOGY}/{9 + place}", 40_000 + place
        about = {
            "cpu_cores_count": 0,
            "simd_count": 4 * card.units,
            "simd_per_cu": 4,
            "gfx_target_version": card.target,
            "vendor_id": 0x1002,
            "location_id": bus << 8 | card.partition,
            "domain": 0,
            "drm_render_minor": 128 + place,
            "max_engine_clk_fcompute": 1700,
            "local_mem_size": 0,
            "unique_id": card.serial,
        }
        self.write(f"{node}/gpu_id", ident)
        self.write(f"{node}/properties", "\n".join(f"{k} {v}" for k, v in about.items()))
        self.write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {card.memory}")
        if card.passed_in:
            self.write(f"dev/dri/renderD{128 + place}", "")
        for pid, size in card.processes.items():
            self.write(f"sys/class/kfd/kfd/proc/{pid}/vram_{ident}", size)
        files = {
            "device": "0x744c",
            "revision": "0xc8",
            "product_name": card.name,
            "mem_info_vram_total": card.own_memory or card.memory,
            "mem_info_vram_used": (11 << 20) + sum(card.processes.values()),
            "gpu_busy_percent": card.busy,
        }
        folder = self.add_pci(bus)
        for name, text in files.items():
            if text is not None:
                self.write(f"{folder}/{name}", text)
