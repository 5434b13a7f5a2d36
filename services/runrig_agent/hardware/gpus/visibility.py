"""The variables with which a task sees the devices that it was given, and no others."""

import re
from collections.abc import Mapping, Sequence

from runrig_agent.hardware.gpus import masks
from runrig_agent.hardware.gpus.card import Card
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu

POCL = "Portable Computing Language"
LOADER = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")  # They list drivers.


def environment(
    gpus: Sequence[Gpu],
    given: Sequence[str],
    agents: Mapping[str, str] | None = None,
    cards: Mapping[str, Card] | None = None,
) -> dict[str, str]:
    """Return a task's variables. `gpus` are all of the node's. `agents` is the agent's own
    environment, which tells a task with an OpenCL device where the drivers are. `cards` are
    those that are watched, by UUID."""
    known = {gpu.uuid: gpu for gpu in gpus}
    own = [known[uuid] for uuid in given if uuid in known]
    # By its name, since a card may have been withdrawn for a moment.
    nvidia = [uuid for uuid in given if uuid.startswith(("GPU-", "MIG-"))]
    nvidia += [str(gpu.ordinal) for gpu in own if gpu.vendor == "nvidia" and gpu.uuid not in nvidia]
    indices = [cards[uuid].cuda_index if cards and uuid in cards else None for uuid in nvidia]
    if None not in indices:  # Many programs, such as vLLM, take each entry for a number.
        nvidia = [*map(str, indices)]
    env = {"RUNRIG_GPUS": ",".join(given), masks.NVIDIA: ",".join(nvidia)}
    if nvidia:
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    # Other vendors' variables only where they have devices: some programs refuse to start if
    # they find two vendors' at once.
    vendors = {gpu.vendor for gpu in gpus}
    if "amd" in vendors:
        # HIP reads the first and OpenCL the second. Ray and verl refuse ROCR_VISIBLE_DEVICES.
        env[masks.HIP] = env[masks.AMD_OPENCL] = ",".join(_ordinals(own, "amd")) or "-1"
    if "intel" in vendors:  # An empty mask would hide nothing.
        env[masks.INTEL] = ",".join(_ordinals(own, "intel")) or str(limits.MAX_GPUS)
    if any(map(_is_pocl_cpu, gpus)):
        env["POCL_DEVICES"] = " ".join(map(_pocl_driver, filter(_is_pocl_cpu, own))) or "none"
    if opencl := [gpu for gpu in own if gpu.opencl_platform]:
        env["PYOPENCL_CTX"] = _context(opencl, gpus)
        env |= {name: value for name, value in (agents or {}).items() if name in LOADER}
    return env


def is_vendors_own(gpu: Gpu) -> bool:
    """Whether its platform is one that the variables above restrict."""
    return _is_pocl_cpu(gpu) or (
        gpu.vendor in ("nvidia", "amd", "intel")
        and gpu.opencl_platform.lower().startswith(gpu.vendor)
    )


def _ordinals(gpus: Sequence[Gpu], vendor: str) -> list[str]:
    return [str(gpu.ordinal) for gpu in gpus if gpu.vendor == vendor and gpu.ordinal is not None]


def _is_pocl_cpu(gpu: Gpu) -> bool:
    return gpu.cpu and gpu.opencl_platform == POCL


def _pocl_driver(gpu: Gpu) -> str:
    """Use the older names, which every release knows."""
    return "basic" if gpu.name.startswith(("basic", "cpu-minimal")) else "pthread"


def _context(own: Sequence[Gpu], gpus: Sequence[Gpu]) -> str:
    """Return PLATFORM:DEVICE,DEVICE, each a number or part of a name. It has one platform."""
    platform = own[0].opencl_platform
    own = [gpu for gpu in own if gpu.opencl_platform == platform]
    names = [_word(gpu.name) for gpu in gpus if gpu.opencl_platform == platform]
    choices = []
    for at, gpu in enumerate(own):
        if is_vendors_own(gpu):
            choices.append(str(at))
        elif sum(_word(gpu.name) in name for name in names) == 1:
            choices.append(_word(gpu.name))
        else:
            choices.append(str(gpu.ordinal or 0))
    return f"{_word(platform)}:{','.join(choices)}"


def _word(name: str) -> str:
    return re.split("[:,]", name)[0]
