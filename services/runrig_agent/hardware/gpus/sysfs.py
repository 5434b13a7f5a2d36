"""What the kernel says of cards and pids. None of it wakes a card, or waits for its driver."""

import os
from contextlib import suppress
from pathlib import Path

ROOT = "/"

_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # It is the kernel's PROC_PID_INIT_INO.
_GPU_CLASSES = ("0x03", "0x12")  # They are PCI's display controllers and accelerators.


def amd_addresses() -> list[str]:
    devices = sorted(Path(ROOT).glob("sys/bus/pci/devices/*"))
    amd = (each for each in devices if _text(each / "vendor") == "0x1002")
    return [each.name for each in amd if _text(each / "class").startswith(_GPU_CLASSES)]


def is_asleep(pci: tuple[int, ...]) -> bool:
    """A laptop turns off a card that nothing uses."""
    status = "sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0/power/runtime_status"
    return bool(pci) and _text(Path(ROOT, status.format(*pci))) == "suspended"


def has_the_hosts_pids() -> bool:
    """Drivers name processes as the host does. In a container, those numbers mean others."""
    with suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE
    return False


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text().strip()
    return ""
