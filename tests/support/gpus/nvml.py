"""NVIDIA cards for any process that is given `Nvml.env`, seen through the real bindings.

nvml = Nvml(tmp_path / "nvml")
nvml.set([Card("NVIDIA A100", 80 << 30, "8.0"), Card(lost=True)])  # at any time
"""

import os
import uuid
from dataclasses import dataclass, field

from tests.support.gpus.stand_in import StandIn

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, FUNCTION_NOT_FOUND = 3, 4, 9, 13
GPU_IS_LOST, VERSION_MISMATCH = 15, 18
NOT_AVAILABLE = (1 << 64) - 1


@dataclass(kw_only=True)
class Device:
    uuid: str | None = None  # by default, made from the folder and its place in the list
    processes: dict[int, int | None] = field(default_factory=dict)  # bytes by pid; None: not told
    graphics: dict[int, int | None] = field(default_factory=dict)
    unlisted: int = 0  # bytes in use beyond those, as by another container
    errors: dict[str, int] = field(default_factory=dict)  # by function, or under "every"


@dataclass
class Instance(Device):
    name: str = "NVIDIA H100 80GB HBM3 MIG 1g.10gb"
    memory: int = 10 << 30
    units: int = 16
    gpu_instance: int | None = None  # by default, one of its own


@dataclass
class Card(Device):
    name: str = "NVIDIA H100 80GB HBM3"
    memory: int = 80 << 30
    capability: str = "9.0"
    cores: int = 16896
    megahertz: int = 1980
    mig: list[Instance | None] | None = None  # None in the list is an empty place
    lost: bool = False
    prohibited: bool = False
    exclusive: bool = False
    busy: int | None = 0  # percent
    bus: int | None = None  # by default, its place in the list, from 1
    reserve: int = 500 << 20  # the driver's own


class Nvml(StandIn):
    def __init__(self, folder, early_535=False):
        """Those drivers have a longer record for a process."""
        super().__init__(folder, "nvml", "libnvidia-ml.so.1", *["-DEARLY_535"] * early_535)
        path = filter(None, (str(self.folder), os.environ.get("LD_LIBRARY_PATH")))
        self.env = {"LD_LIBRARY_PATH": os.pathsep.join(path), "STAND_IN_NVML": str(self.file)}
        self.set([])

    def set(self, cards, driver="550.54.15", cuda=12040, error=0, hang=False, crash=False):
        """Gives each card and instance its `uuid`, if it has none. `error` is nvmlInit's."""
        system = {"driver": driver, "cuda": cuda, "count": len(cards), "nvmlInitWithFlags": error}
        things = [system | {"hang": hang, "crash": crash}]
        things += [self._card(card, place) for place, card in enumerate(cards)]
        for number, card in enumerate(cards, 1):
            for place, part in enumerate(card.mig or ()):
                if part:
                    things[number][f"instance{place}"] = len(things)
                    own = part.gpu_instance is None
                    ids = {"gi": place + 1 if own else part.gpu_instance, "ci": 0 if own else place}
                    common = self._device(part, "MIG", f"{card.uuid}/{place}")
                    things.append(common | ids | {"units": part.units})
        self.write(things)

    def _card(self, card, place):
        major, minor = card.capability.split(".")
        return {
            "major": major,
            "minor": minor,
            "cores": card.cores,
            "megahertz": card.megahertz,
            "bus": place + 1 if card.bus is None else card.bus,
            "mode": 2 if card.prohibited else 3 * card.exclusive,
            "busy": card.busy,
            "mig": None if card.mig is None else 1,
            "reserve": card.reserve,
            "every": GPU_IS_LOST if card.lost else None,
            **self._device(card, "GPU", place),
        }

    def _device(self, device, prefix, place):
        made = uuid.uuid5(uuid.NAMESPACE_URL, f"{self.folder}/{place}")
        device.uuid = device.uuid or f"{prefix}-{made}"
        held = device.processes | device.graphics
        thing = {"uuid": device.uuid, "name": device.name, "memory": device.memory}
        thing["used"] = device.unlisted + sum(filter(None, held.values()))
        for at, (pid, size) in enumerate(held.items()):
            thing[f"pid{at}"], thing[f"held{at}"] = pid, NOT_AVAILABLE if size is None else size
            thing[f"computes{at}"] = pid in device.processes
            thing[f"draws{at}"] = pid in device.graphics
        return thing | device.errors
