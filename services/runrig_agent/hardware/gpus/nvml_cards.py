"""NVML's answer as the GPUs that this agent may offer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from runrig_agent.hardware.gpus import masks, peak_flops
from runrig_agent.hardware.gpus.card import Card, Raw, busy_fraction, held_by_pid
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu


def read(answer: Raw, env: Mapping[str, str], host_memory: int) -> tuple[list[Card], list[str]]:
    if "error" in answer:
        return [], [f"NVML: {answer['error']}"]
    notes, parents = [], []
    for index, parent in enumerate(answer.get("cards", ())):
        parts = parent.get("instances")
        if "error" in parent:
            notes.append(f"NVML: card {index} is left out: {parent['error']}")
        elif parts == []:
            notes.append(f"NVML: card {index} is in MIG mode, with no instance that can be used")
        for part in parts or ():
            if "error" in part:
                notes.append(f"NVML: an instance of card {index} is left out: {part['error']}")
        # CUDA does not count a card that it may not open. A lost one keeps its place, so that an
        # index never comes to mean its neighbour.
        if not parent.get("denied"):
            parents.append({**parent, "index": index})
    if all("pci" in parent for parent in parents):
        parents.sort(key=lambda parent: parent["pci"])
    families = [_offered(answer, parent, host_memory) for parent in parents]
    if _is_numbered_alike(answer.get("cards", ())):
        families = [[each._replace(cuda_index=at)] for at, (each,) in enumerate(families)]
    cards = [card for family in families for card in family]
    if masks.NVIDIA not in env or not parents:
        return cards, notes
    visible, invalid = _visible(env[masks.NVIDIA], parents, families)
    notes += masks.describe(masks.NVIDIA, len(cards) - len(visible), len(cards), invalid)
    unlike = len({parent["name"] for parent in parents if "name" in parent}) > 1
    by_pci = env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if unlike and not by_pci and len(visible) < len(cards) and masks.has_indices(env[masks.NVIDIA]):
        notes.append(
            f"{masks.NVIDIA} is read in PCI order, as nvidia-smi lists cards, though CUDA puts "
            "the fastest first: give UUIDs to leave no doubt"
        )
    return [card for card in cards if card.gpu.uuid in visible], notes


def _is_numbered_alike(cards: Sequence[Raw]) -> bool:
    """Whether CUDA, in PCI order, is sure to number every card as NVML does."""
    if any("error" in card or "instances" in card for card in cards):
        return False
    addresses = [card.get("pci") for card in cards]
    return len(cards) == 1 or (
        None not in addresses and addresses == sorted(filter(None, addresses))
    )


def _visible(
    mask: str, parents: list[dict[str, Any]], families: list[list[Card]]
) -> tuple[set[str], str | None]:
    """Naming a card in MIG mode names all of its instances."""
    groups = [[card.gpu.uuid for card in family] for family in families]
    names = {parent["uuid"]: at for at, parent in enumerate(parents) if "uuid" in parent}
    for parent in parents:
        for part in _instances(parent):
            older = f"MIG-{parent['uuid']}/{part['gpu_instance']}/{part['compute_instance']}"
            names[part["uuid"]] = names[older] = len(groups)
            groups.append([part["uuid"]])
    chosen, invalid = masks.choose(mask, len(parents), names)
    return {uuid for at in chosen for uuid in groups[at]}, invalid


def _instances(parent: Raw) -> list[Raw]:
    return [part for part in parent.get("instances", ()) if "error" not in part]


def _offered(answer: Raw, parent: Raw, host_memory: int) -> list[Card]:
    if "error" in parent:
        return []
    capability, mig = parent["capability"], "instances" in parent
    parts = _instances(parent) if mig else [parent]
    # The compute instances of one GPU instance each report all of its memory.
    sharing = Counter(part.get("gpu_instance") for part in parts)
    cards = []
    for part in parts:
        among = 1 if part.get("gpu_instance") is None else sharing[part["gpu_instance"]]
        cores = part["units"] * peak_flops.cores_per_unit(capability) if mig else part["cores"]
        gpu = Gpu(
            uuid=part["uuid"],
            vendor="nvidia",
            name=part["name"] or f"{parent['name']} MIG",
            memory=min(limits.MAX_MEMORY, (part["memory"] or host_memory) // among),
            capability=capability,
            driver=answer["driver"],
            cuda=answer["cuda"] // 1000 * 100 + answer["cuda"] % 1000 // 10,
            flops=peak_flops.nvidia(cores, capability, parent["megahertz"] * 1e6),
            mig=mig,
            exclusive=parent.get("exclusive", False),
            unified=not part["memory"],
            ordinal=parent["index"],
        )
        used = part["used"] if among == 1 else 0
        held = held_by_pid(part, part["memory"] or host_memory)
        cards.append(Card(gpu, tuple(part.get("pci", ())), used, held, busy_fraction(part)))
    return cards
