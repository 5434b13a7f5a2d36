"""Chooses the nodes and CPUs of a step, among those that its job holds."""

import contextlib
import fcntl
import itertools
import json
import os
import socket
import time
from typing import NamedTuple

from runrig_slurm import layout, messages, units, variables
from runrig_slurm.options import Given

STEP = "RUNRIG_STEP"  # A signal finds a step's processes by this variable.
LOOK_AGAIN = 0.1


class StepLayout(NamedTuple):
    number: int
    nodes: list[int]  # Each task's, as a rank of the job.
    cpus: int  # For each task.


class JobResources(NamedTuple):
    script: int  # The pid of the batch script.
    cpus: int  # On each node.
    cpus_per_task: int
    tasks: list[int]


class CpuLocks:
    """A file that the job holds open. Its length counts the steps, and a locked byte is a CPU."""

    def __init__(self, resources: JobResources) -> None:
        path, self._resources, self._file = f"/proc/{resources.script}/fd/8", resources, None
        with contextlib.suppress(OSError):  # A script may have reused the descriptor.
            if "/runrig-slurm." in os.readlink(path) and STEP not in os.environ:
                self._file = os.open(path, os.O_RDWR | os.O_APPEND)

    def next_step(self) -> int:
        if self._file is None:
            return 0
        os.write(self._file, b".")
        return os.lseek(self._file, 0, os.SEEK_CUR) - 1

    def acquire(self, cpus: list[int], among: list[int]) -> list[int]:
        """Wait until so many are free on different nodes, lock them until exit, and list those."""
        while self._file is not None:
            nodes, left = list[int](), iter(among)
            for wanted in cpus:
                nodes += itertools.islice((node for node in left if self._lock(node, wanted)), 1)
            if len(nodes) == len(cpus):
                return nodes
            fcntl.lockf(self._file, fcntl.LOCK_UN)
            time.sleep(LOOK_AGAIN * (1 + os.urandom(1)[0] / 256))  # Jitter keeps two apart.
        return among[: len(cpus)]

    def _lock(self, node: int, wanted: int) -> bool:
        assert self._file is not None
        first, size = node * self._resources.cpus, self._resources.cpus
        for cpu in range(first, first + size):
            with contextlib.suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, cpu)
                if not (wanted := wanted - 1):
                    return True
        fcntl.lockf(self._file, fcntl.LOCK_UN, size, first)
        return False


def hosts() -> list[str]:
    return os.environ.get("RUNRIG_HOSTS", os.environ["RUNRIG_NODE"]).split(",")


def acquire(given: Given) -> StepLayout:
    """Wait for the step's CPUs, which are then held until srun exits."""
    script, on_each_node, cpus_per_task, *tasks = map(int, os.environ[variables.JOB].split())
    resources = JobResources(script, on_each_node, cpus_per_task, tasks)
    named, excluded = _ranks(layout.listed_nodes(given)), _ranks(layout.hosts(given, "exclude"))
    first = layout.value(given, "relative", int) or 0
    among = [node for node in named or range(len(tasks)) if node >= first and node not in excluded]
    counts, cpus = _layout(resources, given, among)
    locks = CpuLocks(resources)
    nodes = among if "overlap" in given else locks.acquire([n * cpus for n in counts], among)
    places = [(node, n) for node, count in zip(nodes, counts, strict=False) for n in range(count)]
    if layout.is_cyclic(given):
        places.sort(key=lambda place: place[1])
    return StepLayout(locks.next_step(), [node for node, _ in places], cpus)


def _ranks(names: list[str]) -> list[int]:
    """A node goes by its address, as in SLURM_JOB_NODELIST, or by its name."""
    known = {os.environ["RUNRIG_NODE"]: 0, socket.gethostname(): 0}
    if names and "RUNRIG_RSH" in os.environ:
        with open(f"{os.environ['RUNRIG_RSH']}.json") as file:
            known |= json.load(file)["ranks"]
    known |= {host: rank for rank, host in reversed(list(enumerate(hosts())))}
    if not known.keys() >= set(names):
        raise _refusal("Requested node configuration is not available")
    return sorted({known[name] for name in names})


def _layout(resources: JobResources, given: Given, among: list[int]) -> tuple[list[int], int]:
    cpus = layout.value(given, "cpus-per-task", units.count) or resources.cpus_per_task
    own = {k: text for k, text in given.items() if k in ("nodes", "ntasks", "ntasks-per-node")}
    own |= {"ntasks-per-node": given["tasks-per-node"]} if "tasks-per-node" in given else {}
    if not own and STEP not in os.environ and (changed := os.environ.get("SLURM_NTASKS")):
        own = {"ntasks": changed} if changed != str(sum(resources.tasks)) else {}
    if not among:
        raise _refusal("Requested node configuration is not available")
    if not own:
        counts = [resources.tasks[node] for node in among]
    else:
        tasks = layout.value(own, "ntasks", units.count)
        if own.keys() == {"nodes"}:  # Use as many on each as the job has.
            own["ntasks-per-node"] = str(min(resources.tasks))
        if "nodes" not in own and not (tasks and "ntasks-per-node" in own):
            own["nodes"] = str(min(len(among), tasks or len(among)))
        counts = layout.of(own).tasks
    if len(counts) > len(among) or max(counts) * cpus > resources.cpus:
        raise _refusal("More processors requested than permitted")
    return counts, cpus


def _refusal(cause: str) -> messages.Failure:
    return messages.error(
        f"Unable to create step for job {os.environ.get('SLURM_JOB_ID')}: {cause}"
    )
