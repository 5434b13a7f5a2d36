"""Works out how many tasks a job or a step has on each node, and what each takes."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from runrig_slurm import messages, units
from runrig_slurm.options import Given

T = TypeVar("T")

OPTIONS = """nodes,N= ntasks,n= ntasks-per-node= tasks-per-node= ntasks-per-gpu= cpus-per-task,c=
cpus-per-gpu= gpus,G= gpus-per-node= gpus-per-task= gres= mem= mem-per-cpu= mem-per-gpu=
mincpus="""
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class Layout(NamedTuple):
    tasks: list[int]  # The count on each node.
    cpus_per_task: int
    gpus: int  # On each node.
    memory: int | None  # On each node.
    model: str  # The GPUs' model.
    others: dict[str, int]  # The other generic resources, on each node.
    least_cpus: int = 0

    @property
    def cpus(self) -> int:
        return max(max(self.tasks) * self.cpus_per_task, self.least_cpus)


ONE_TASK = Layout([1], 1, 0, None, "", {})


def value(given: Given, name: str, read: Callable[[str], T]) -> T | None:
    try:
        return read(given[name]) if name in given else None
    except ValueError:
        raise messages.error(f"Invalid --{name} specification", status=255) from None


def of(given: Given) -> Layout:
    """Tasks are spread over as many nodes as are asked for, or as `--ntasks-per-node` needs."""
    nodes = value(given, "nodes", lambda text: units.count(text.partition("-")[0]))
    tasks, per_gpu = (value(given, name, units.count) for name in ("ntasks", "ntasks-per-gpu"))
    spelling = "tasks-per-node" if "tasks-per-node" in given else "ntasks-per-node"
    per_node = value(given, spelling, units.count)
    named = len(listed_nodes(given))
    nodes = nodes or named or (-(-tasks // per_node) if tasks and per_node else 1)
    gpus, model = _gpus(given, nodes)
    tasks = tasks or nodes * (per_node or (per_gpu or 0) * gpus or 1)
    if tasks < nodes:
        messages.say(
            f"Warning: can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}"
        )
        nodes = tasks
    if per_node and tasks > nodes * per_node:
        raise messages.error(f"{tasks} tasks do not fit on {nodes} nodes at {per_node} on each")
    if nodes > units.MOST_HOSTS:
        raise messages.error("Invalid --nodes specification", status=255)
    fewest, with_one_more = divmod(tasks, nodes)
    spread = [fewest + 1] * with_one_more + [fewest] * (nodes - with_one_more)
    if each := value(given, "gpus-per-task", _typed):
        gpus, model = max(gpus, each[0] * spread[0]), model or each[1]
    if per_gpu:
        gpus = gpus or -(-spread[0] // per_gpu)
    for_gpus = gpus * (value(given, "cpus-per-gpu", units.count) or 0)
    cpus = value(given, "cpus-per-task", units.count) or -(-for_gpus // spread[0]) or 1
    others = {name: count for name, _, count in value(given, "gres", _generic) or () if count}
    others.pop("gpu", None)
    memory, least = _memory(given, cpus * spread[0], gpus), value(given, "mincpus", units.count)
    return Layout(spread, cpus, gpus, memory, model, others, least or 0)


def hosts(given: Given, name: str) -> list[str]:
    """A value with a / in it is a file of names, as that of --nodefile always is."""
    if "/" in (text := given.get(name, "")) or (text and name == "nodefile"):
        try:
            with open(text) as file:
                text = re.sub("#.*", "", file.read())
        except (OSError, UnicodeError):
            raise messages.error(f"Unable to open file {text}") from None
    return list(dict.fromkeys(value({name: text}, name, units.hosts) or ()))


def listed_nodes(given: Given) -> list[str]:
    return hosts(given, "nodefile" if "nodefile" in given else "nodelist")


def takes_whole_nodes(given: Given) -> bool:
    """No other task could run beside one that has all of a node's memory."""
    return "exclusive" in given or any(re.fullmatch(r"0+\D*", given.get(n, "")) for n in MEMORY)


def is_cyclic(given: Given) -> bool:
    """The later parts of --distribution are about sockets and cores, to which nothing is bound."""
    over_nodes = re.split("[:,]", given.get("distribution", "block"))[0].lower()
    if over_nodes not in ("block", "cyclic", "*", "pack", "nopack"):
        raise messages.unsupported(f"--distribution={over_nodes}", "it has block and cyclic")
    return over_nodes == "cyclic"


def compressed(counts: list[int]) -> str:
    """Write counts as Slurm does, such as 2(x3),1."""
    runs = ((count, len(list(same))) for count, same in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def _gpus(given: Given, nodes: int) -> tuple[int, str]:
    if whole := value(given, "gpus", _typed):
        return -(-whole[0] // nodes), whole[1]
    generic = [
        (n, model) for name, model, n in value(given, "gres", _generic) or () if name == "gpu"
    ]
    if len(generic) > 1:
        raise messages.unsupported(f"--gres={given['gres']}, with GPUs of several types,")
    return value(given, "gpus-per-node", _typed) or next(iter(generic), (0, ""))


def _typed(text: str) -> tuple[int, str]:
    model, _, number = text.rpartition(":")
    if "," in text:
        raise messages.error(f"GPUs of several types ({text}) are not supported by Runrig")
    return 0 if number == "0" else units.count(number), model


def _generic(text: str) -> list[tuple[str, str, int]]:
    """Read NAME[:TYPE][:COUNT],... Only a GPU has a type, so another's is part of its name."""
    found = []
    for word in text.split(",") if text.lower() != "none" else ():
        pattern = r"(?:gres:)?([^:]+)(?::([^:]+?))??(?::(\d{1,9})([kmgt]?))?"
        if not (parts := re.fullmatch(pattern, word, re.ASCII | re.IGNORECASE)):
            raise ValueError(word)
        name = parts[1] if parts[1] == "gpu" or not parts[2] else f"{parts[1]}.{parts[2]}"
        power = " kmgt".index((parts[4] or " ").lower())
        found.append((name, parts[2] or "", int(parts[3] or 1) << 10 * power))
    return found


def _memory(given: Given, cpus: int, gpus: int) -> int | None:
    if len(named := [name for name in MEMORY if name in given]) > 1:
        words = "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."
        raise messages.Failure(f"{messages.program}: fatal: {words}")
    if not named:
        return None
    amount = value(given, named[0], units.size) or 0
    return amount * {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}[named[0]] or None
