"""The command `sinfo`."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import runrig
from runrig.answers import Node
from runrig_slurm import layout, messages, partitions, tables, units
from runrig_slurm.options import Parser, listed
from runrig_slurm.partitions import Partition
from runrig_slurm.tables import Field

PARSER = Parser(
    "[OPTIONS]",
    """partition,p= nodes,n= states,t= format,o= Node,N summarize,s long,l noheader,h all,a exact,e
    clusters,M=""",
    "verbose,v hide noconvert",
    {
        "use --format": "Format,O= list-reasons,R",
        "": "iterate,i= dead,d responding,r sort,S= reservation,T",
    },
    variables="SLURM_{CLUSTERS} SINFO_{ALL FORMAT PARTITION SORT}",
)
USUAL = "%9P %.5a %.10l %.6D %.6t %N"
SUMMARY = "%9P %.5a %.10l %.16F %N"
BY_NODE = "%#N %.6D %.9P %6t"
LONG = "%9P %.5a %.10l %.6D %.11T %.4c %.8m %N"

_SHORT = {"mixed": "mix", "allocated": "alloc", "draining": "drng", "drained": "drain"}
_MARKS = "*$"  # Not responding, and in maintenance.


class Group(NamedTuple):
    partition: Partition
    nodes: list[Node]


def state_of(node: Node) -> str:
    used = node.used.cpus if node.used else 0
    kept = node.reservation
    mark = "$" if kept and kept.maintenance and kept.under_way else ""
    if node.state == "lost" or not node.connected:
        return "drained*" if node.drained else "down*"
    if node.state != "up":
        return ("draining" if used else "drained") + mark
    if used:
        return ("allocated" if used >= node.cpus else "mixed") + mark
    return "maint" if mark else "idle"


def _short(state: str) -> str:
    bare = state.rstrip(_MARKS)
    return _SHORT.get(bare, bare) + state[len(bare) :]


def _names(group: Group) -> str:
    return units.show_hosts(node.name for node in group.nodes)


def _state(group: Group) -> str:
    return state_of(group.nodes[0]) if group.nodes else "n/a"


def _nodes_in_use(group: Group) -> str:
    states = [state_of(node).rstrip(_MARKS) for node in group.nodes]
    busy, idle = sum(s in ("mixed", "allocated", "draining") for s in states), states.count("idle")
    return f"{busy}/{idle}/{len(states) - busy - idle}/{len(states)}"


def _cpus_in_use(group: Group) -> str:
    def used(node: Node) -> int:
        return math.ceil(node.used.cpus) if node.used else 0

    every, busy = (sum(map(count, group.nodes)) for count in (lambda n: int(n.cpus), used))
    idle = sum(
        max(0, int(n.cpus) - used(n)) for n in group.nodes if state_of(n) in ("idle", "mixed")
    )
    return f"{busy}/{idle}/{every - busy - idle}/{every}"


def _limit(seconds: float | None, otherwise: str) -> str:
    return units.show_time(seconds) if seconds else otherwise


def _of_a_node(title: str, read: Callable[[Node], object]) -> Field[Group]:
    return Field(title, lambda group: read(group.nodes[0]) if group.nodes else "n/a")


_SPLITTING: dict[str, Field[Group]] = {  # nodes share a row only if they are alike in these
    "P": Field("PARTITION", lambda g: g.partition.name + "*" * g.partition.is_default),
    "R": Field("PARTITION", lambda g: g.partition.name),
    "a": Field("AVAIL", lambda g: "up"),
    "l": Field("TIMELIMIT", lambda g: _limit(g.partition.max_time, "infinite")),
    "L": Field("DEFAULTTIME", lambda g: _limit(g.partition.default_time, "n/a")),
    "t": Field("STATE", lambda g: _short(_state(g))),
    "T": Field("STATE", _state),
    "n": _of_a_node("HOSTNAMES", lambda n: n.name),
    "c": _of_a_node("CPUS", lambda n: int(n.cpus)),
    "m": _of_a_node("MEMORY", lambda n: n.memory // units.MEGABYTE),
    "G": _of_a_node("GRES", lambda n: f"gpu:{len(n.gpus)}" if n.gpus else "(null)"),
    "f": _of_a_node("AVAIL_FEATURES", lambda n: features(n)),
    "E": _of_a_node("REASON", lambda n: reason(n)),
}
FIELDS: dict[str, Field[Group]] = _SPLITTING | {
    "D": Field("NODES", lambda g: len(g.nodes)),
    "N": Field("NODELIST", _names),
    "F": Field("NODES(A/I/O/T)", _nodes_in_use),
    "C": Field("CPUS(A/I/O/T)", _cpus_in_use),
}


def _names_of_state(node: Node) -> set[str]:
    bare = (state := state_of(node)).rstrip(_MARKS)
    also = {"*": "down", "$": "maint"}.get(state[-1], bare)
    return {bare, _short(bare), also}


def reason(node: Node) -> str:
    return re.sub(r"^drained by \S+: ", "", node.reason or "none")


def features(node: Node) -> str:
    words = (key if value == "true" else f"{key}={value}" for key, value in node.labels.items())
    return ",".join(words) or "(null)"


def main(words: list[str]) -> int:
    given, rest = PARSER.read(words)
    if rest:
        raise messages.error(f"Unrecognized option: {rest[0]}")
    with runrig.Client() as client:
        known = partitions.list_all(client)
        nodes = [node for node in client.nodes(used=True) if node.trusted]
    if "nodes" in given:
        names = set(layout.value(given, "nodes", units.hosts) or ())
        nodes = [node for node in nodes if node.name in names]
    if states := [word.lower() for word in listed(given, "states")]:
        nodes = [node for node in nodes if _names_of_state(node) & set(states)]
    formats = {"Node": BY_NODE, "summarize": SUMMARY, "long": LONG}
    usual = next((text for option, text in formats.items() if option in given), USUAL)
    widest = 1 + max([8, *(len(node.name) for node in nodes)])
    table = tables.Formatted(given.get("format", usual), FIELDS, widest)
    splitting = [column.field for column in table.columns if column.field in _SPLITTING.values()]
    rows: dict[object, Group] = {}
    for partition in known:
        if "partition" in given and partition.name not in listed(given, "partition"):
            continue
        own = [[node] for node in nodes if node.pool in partition.pools]
        for some in own or ([] if "Node" in given else [[]]):
            alike = [field.read(Group(partition, some)) for field in splitting]
            key = (*alike, "Node" in given and (some[0].name, partition))
            row = rows.setdefault(key, Group(partition, []))
            row.nodes.extend(some)
    groups = sorted(rows.values(), key=lambda g: "Node" in given and g.nodes[0].name)
    for group in groups:  # A node in two partitions counts once in a row that has both.
        group.nodes[:] = {node.name: node for node in group.nodes}.values()
    table.show(groups, given)
    return 0
