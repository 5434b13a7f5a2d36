"""The amdgpu driver's answer as the GPUs that this agent may offer."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence

from runrig_agent.hardware.gpus import masks, peak_flops
from runrig_agent.hardware.gpus.card import Card, Raw, busy_fraction, held_by_pid
from runrig_agent.hardware.gpus.opencl_devices import Device
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu

# The graphics that are built into AMD's processors, by LLVM's names for them.
_INTEGRATED = ("gfx801", "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1103")
_INTEGRATED_FAMILY = "gfx115"
_LANES = (64,)  # Every generation has this many in a compute unit.


def read(answer: Raw) -> tuple[list[Card], list[str]]:
    """Return every card that may be opened, before any mask."""
    if "error" in answer:
        return [], [f"amdgpu: {answer['error']}"]
    cards, notes = list[Card](), []
    partitions = Counter(tuple(raw["pci"]) for raw in answer["cards"])
    for raw in answer["cards"]:
        name = raw["name"][: limits.MAX_NAME] or f"AMD {_target(raw)}"
        if raw["denied"]:
            notes.append(
                f"{name} is left out, as the agent may not open /dev/kfd or its file in /dev/dri: "
                "add the agent's account to their group, which is usually render"
            )
            continue
        pci, memory = tuple(raw["pci"]), raw["memory"] or raw["own_memory"]
        gpu = Gpu(
            uuid=_uuid(raw),
            vendor="amd",
            name=name,
            memory=max(1, min(limits.MAX_MEMORY, memory)),
            driver=answer["driver"][: limits.MAX_NAME],
            flops=peak_flops.amd(raw["units"], _LANES, raw["megahertz"] * 1e6),
            ordinal=len(cards),
            unified=memory > raw["own_memory"],
        )
        # The driver gives these two figures only for a whole card.
        used, busy = (raw["used"], busy_fraction(raw)) if partitions[pci] == 1 else (0, None)
        cards.append(Card(gpu, pci, used, held_by_pid(raw, memory), busy))
    return cards, list(dict.fromkeys(notes))


def choose(
    answer: Raw, seen: Sequence[Device], env: Mapping[str, str], has_nvidia: bool
) -> tuple[list[tuple[Card, Gpu]], list[str]]:
    """Return the cards to offer, each with what OpenCL adds to its description."""
    cards, notes = read(answer)
    raws = [raw for raw in answer.get("cards", ()) if not raw["denied"]]
    names = [f"GPU-{raw['serial']:016x}" if raw["serial"] else "" for raw in raws]
    places, hidden = masks.of_opencl("amd", names, env, has_nvidia) if cards else ([], [])
    has_better = has_nvidia or not all(map(_is_integrated, raws))
    may_choose = has_better and masks.ROCM not in env and masks.HIP not in env
    chosen, unpaired = [], [device for device in seen if device.gpu.vendor == "amd"]
    for place, (card, raw) in enumerate(zip(cards, raws, strict=True)):
        twin = next((each for each in unpaired if _is_at(each, card.pci)), None)
        if twin:
            unpaired.remove(twin)
        if place not in places:
            continue
        if twin:  # Its UUID stays OpenCL's, by which tasks that are running know it.
            own = {"ordinal": card.gpu.ordinal, "unified": card.gpu.unified}
            chosen.append((card, twin.gpu.model_copy(update=own)))
        elif may_choose and _is_integrated(raw):  # As the smallest, it would get every task.
            notes.append(
                f"{card.gpu.name} is left out, as it is the processor's own graphics: "
                f"to offer it, list {place} in the agent's {masks.HIP}"
            )
        else:
            chosen.append((card, card.gpu))
    return chosen, notes + hidden


def without_a_driver(addresses: Sequence[str]) -> list[str]:
    advice = "load the amdgpu driver, and in a container pass in /dev/kfd and /dev/dri"
    return [f"the AMD card at {each} cannot be used to compute: {advice}" for each in addresses]


def _is_at(device: Device, pci: tuple[int, ...]) -> bool:
    """AMD's own extension of OpenCL does not tell the domain."""
    return device.pci in (pci, (0, *pci[1:]))


def _uuid(raw: Raw) -> str:
    """A card's partitions share its serial number, and many cards have none."""
    identity = f"amdgpu/{raw['serial']}/{raw['pci'][0]}/{raw['location']}"
    return f"AMD-{uuid.uuid5(uuid.NAMESPACE_URL, identity)}"


def _target(raw: Raw) -> str:
    version = raw["target"]
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else "GPU"


def _is_integrated(raw: Raw) -> bool:
    return _target(raw) in _INTEGRATED or _target(raw).startswith(_INTEGRATED_FAMILY)
