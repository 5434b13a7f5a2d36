"""Which nodes a job's tasks may reach: by trust, by assignment, and by class of machine."""

import math
import re
import zlib

from runrig_shared.events.hardware import Host
from runrig_shared.events.untrusted import ReplicaConstraint, Trust
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.options import Homogeneity
from runrig_shared.units import MILLI

DAY = 86400

_UNPROVEN = Trust()
_FAMILY = re.compile(
    r"Xeon|Core|Pentium|Celeron|Atom|EPYC|Threadripper|Ryzen|Opteron|Athlon|Phenom"
    r"|Cortex-\w+|Neoverse-\w+|POWER\d+"
)


def refusal(info: NodeInfo, needs: Needs) -> str | None:
    """Why the job may not use the node. `explain.REFUSALS` has the words."""
    if needs.on and info.name not in needs.on:
        return "name"
    if info.name in needs.not_on:
        return "not-on"
    if info.volunteer and not needs.reach:
        return "untrusted"
    only_apps = info.volunteer and info.volunteer.wishes.apps_only
    if only_apps and (not needs.app or (needs.reach and needs.reach.has_setup)):
        return "apps-only"
    if needs.container and not info.container_runtime:
        return "no-runtime"
    if needs.assign and not is_assigned(info, needs.assign):
        return "not-assigned"
    homogeneous = needs.reach.homogeneous if needs.reach else ""
    if homogeneous and not machine_class(info.host, homogeneous):
        return "unclassified"
    return None


def is_the_size_to_reserve(info: NodeInfo, needs: Needs) -> bool:
    """The CPUs or the memory must match, so that a big node is not spent on a small request."""
    assert needs.whole
    millicpus, memory, *_ = info.capacity
    spare = [millicpus - needs.millicpus]
    if needs.memory:
        spare.append(memory // needs.whole - math.ceil(needs.memory / needs.whole))  # in quanta
    elif needs.millicpus == MILLI:  # It asked for no size.
        return True
    return min(spare) == 0


def is_assigned(info: NodeInfo, to: AssignTarget) -> bool:
    names = {"node": info.name, "user": info.owner, "team": info.team}
    return to.scope == "all" or names[to.scope] == to.name


def machine_class(host: Host, homogeneous: Homogeneity) -> str:
    """Machines of one class should agree to the bit. It is empty if the class is unknown."""
    if not homogeneous or not host.platforms:
        return ""
    if homogeneous == "coarse":
        return host.platforms[0]
    family = _FAMILY.search(host.cpu)
    return f"{host.platforms[0]} {family[0]}" if family else ""


def voter(info: NodeInfo) -> str:
    """No two replicas of a task go to one voter: an owner, or a trusted node by itself."""
    return info.owner if info.volunteer else f"@{info.id}"


def trust(info: NodeInfo, version: str) -> Trust:
    return info.volunteer.trust.get(version, _UNPROVEN) if info.volunteer else _UNPROVEN


def admits(constraint: ReplicaConstraint, info: NodeInfo, kind: str, version: str) -> bool:
    if constraint.kind not in ("", kind) or voter(info) in constraint.owners:
        return False
    if not constraint.wants or not info.volunteer:
        return True
    return info.volunteer.fast if constraint.wants == "fast" else trust(info, version).reliable


def end_of_day(node: str, wall: float) -> float:
    """Each node's day begins at a time of its own, so that quotas are not all renewed at once."""
    offset = zlib.crc32(f"day {node}".encode()) % DAY
    return ((wall - offset) // DAY + 1) * DAY + offset
