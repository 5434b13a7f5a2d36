"""How a node could run a task: on which of its GPUs, and as which app version."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runrig_shared.events.apps import VersionChoice
from runrig_shared.events.hardware import Gpu
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.scheduling import requirements
from runrig_shared.scheduling.resources import NO_RESOURCES, GpuPart, Resources
from runrig_shared.units import GIGABYTE, MILLI


class DeviceChoice(NamedTuple):
    room: Resources  # CPUs, memory and counted resources
    gpus: int = 0
    parts: tuple[GpuPart, ...] = ()  # what it would take of each GPU that will do, smallest first
    version: VersionChoice | None = None
    speed: float = 1.0
    measured: bool = False  # whether `speed` has been measured on this node

    @property
    def version_id(self) -> str:
        return self.version.version.id if self.version else ""

    def _parts_in(self, free: Resources) -> list[GpuPart]:
        """The fullest GPUs come first, so that the others stay free for whole-GPU tasks."""
        left = {part[0]: part for part in free.parts}
        fitting = [
            (uuid, thousandths, memory)
            for uuid, thousandths, memory in self.parts
            if (has := left.get(uuid)) and has[1] >= thousandths and max(0, has[2]) >= memory
        ]
        return sorted(fitting, key=lambda part: left[part[0]][1])

    def fit_in(self, free: Resources) -> Resources | None:
        """What the task would take of `free`, or None if it does not fit."""
        if not free.holds(self.room):
            return None
        if not self.gpus:
            return self.room
        parts = self._parts_in(free)[: self.gpus]
        return self.with_gpus(parts) if len(parts) == self.gpus else None

    def with_gpus(self, parts: Iterable[GpuPart]) -> Resources:
        return self.room.with_parts([*self.room.parts, *parts])


def count_fitting(choices: Sequence[DeviceChoice], free: Resources) -> tuple[int, Resources]:
    """How many tasks fit, trying each choice in turn, and the room that they take."""
    tasks, taken = 0, NO_RESOURCES
    for choice in choices:
        while room := choice.fit_in(free):
            count = 1 if room.parts else free.count(room)
            if not count:
                break
            tasks, taken, free = tasks + count, taken.plus(room, count), free.minus(room, count)
    return tasks, taken


def capacity(millicpus: int, memory: int, gpus: Iterable[Gpu]) -> Resources:
    parts = {gpu.uuid: (gpu.uuid, MILLI, gpu.offered) for gpu in gpus}
    return Resources(millicpus, memory).with_parts(parts.values())


def part_of(gpu: Gpu, memory: int | None) -> GpuPart | None:
    """What a task takes of a GPU, if it could have it at all."""
    if memory:
        # A second process could not open an exclusive card, so a sharer has that to itself.
        thousandths = MILLI if gpu.exclusive else max(1, MILLI * memory // gpu.memory)
        return (gpu.uuid, thousandths, memory) if memory <= gpu.offered else None
    # A desktop holds a little memory. A process that holds more is using the GPU, outside Runrig.
    return (gpu.uuid, MILLI, 0) if gpu.foreign <= max(GIGABYTE, gpu.memory // 10) else None


def _preference(gpu: Gpu, memory: int | None) -> tuple[bool, bool, int, str, str]:
    """The smallest comes first, but a sharer would waste the rest of an exclusive card."""
    return gpu.cpu, gpu.exclusive and bool(memory), gpu.memory, gpu.name, gpu.uuid


def on_gpus(
    gpus: Iterable[Gpu], room: Resources, count: int, memory: int | None
) -> tuple[DeviceChoice, ...]:
    """A task's GPUs are of one model if they can be, and always of one vendor."""
    models: dict[tuple[str, bool, str], list[GpuPart]] = {}
    vendors: dict[tuple[str, bool], list[GpuPart]] = {}
    for gpu in sorted(gpus, key=lambda gpu: _preference(gpu, memory)):
        # A CUDA process cannot count on reaching more than one MIG instance.
        if (part := part_of(gpu, memory)) and not (gpu.mig and count > 1):
            unified = gpu.unified and bool(memory)
            models.setdefault((gpu.vendor, unified, gpu.name), []).append(part)
            vendors.setdefault((gpu.vendor, unified), []).append(part)
    groups = [*(models.items() if count > 1 else ()), *vendors.items()]
    sets = {tuple(parts): key[1] for key, parts in groups if len(parts) >= count}
    # What a task reserves of unified memory is the node's memory too, and no other task's to have.
    larger = room._replace(memory=room.memory + count * (memory or 0))
    return tuple(
        DeviceChoice(larger if unified else room, count, parts) for parts, unified in sets.items()
    )


def for_command(info: NodeInfo, needs: Needs) -> tuple[DeviceChoice, ...]:
    room = info.room_for(needs)
    if needs.uses and not needs.takes_node:
        room = room.with_counted(needs.uses)
    if not needs.gpus or needs.takes_node:
        return (DeviceChoice(room),)
    gpus = (gpu for gpu in info.gpus if requirements.gpu_meets(gpu, needs.require))
    return on_gpus(gpus, room, needs.gpus, needs.gpu_memory)


def refusal(info: NodeInfo, needs: Needs) -> str | None:
    """Why the node's labels, resources or GPUs will not do. `explain.REFUSALS` has the words."""
    if not requirements.labels_meet(info.labels, needs.require):
        return "label"
    if any(info.capacity.counted.get(name, 0) < count for name, count in needs.uses):
        return "resources"
    if not needs.gpus:
        return None
    if len(info.gpus) < needs.gpus:
        return "gpus"
    gpus = [gpu for gpu in info.gpus if requirements.gpu_meets(gpu, needs.require)]
    if choices := on_gpus(gpus, NO_RESOURCES, needs.gpus, needs.gpu_memory):
        unified = min(choice.room.memory for choice in choices)
        is_too_big = unified and unified + info.room_for(needs).memory > info.capacity.memory
        return "gpu-memory" if is_too_big and not needs.takes_node else None
    idle = (gpu.model_copy(update={"foreign": 0}) for gpu in info.gpus)
    gpus = [gpu for gpu in idle if requirements.gpu_meets(gpu, needs.require)]
    if len(gpus) < needs.gpus:
        return "gpu-kind"
    if on_gpus(gpus, NO_RESOURCES, needs.gpus, needs.gpu_memory):
        return "gpu-outsiders"
    return "gpu-memory" if on_gpus(gpus, NO_RESOURCES, needs.gpus, None) else "gpu-mix"
