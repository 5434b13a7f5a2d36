"""A job's environment: what it inherits, and the SLURM_ variables that are known at submission."""

import os
import re
import socket
from collections.abc import Mapping

from runrig_slurm import layout, messages, mpi, units
from runrig_slurm.layout import Layout
from runrig_slurm.options import Given

JOB = "RUNRIG_SLURM_JOB"  # srun reads this, since some tools remove SLURM_ variables.
# Runrig sets these for one process on each node, and Slurm does not.
MISLEADING = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
)

_PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"
_TO_REACH_THE_CLUSTER = ("RUNRIG_HOME", "RUNRIG_URL", "RUNRIG_TOKEN", "XDG_STATE_HOME")
# A user sets these, and they say nothing of a job.
_PREFERENCES = (
    *("SLURM_MPI_TYPE", "SLURM_LABELIO", "SLURM_KILL_BAD_EXIT", "SLURM_OVERLAP", "SLURM_EXACT"),
    *("SLURM_TIME_FORMAT", "SLURM_EXIT_ERROR", "SLURM_UMASK", "SLURM_EXPORT_ENV"),
)
_AS_GIVEN = (
    *("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu"),
    *("gpus", "gpus-per-node", "gpus-per-task"),
)


def inherited(export: str) -> dict[str, str]:
    """Choose variables by `--export`. A job always keeps those that `sbatch` and others need."""
    words = [word for word in export.split(",") if word]
    own = os.environ
    env = {"PATH": f"{_PLAIN_PATH}:{messages.folder}"}
    if any(word.upper() == "ALL" for word in words):
        env = {name: text for name, text in own.items() if name and not _describes_outer_job(name)}
    env |= {name: own[name] for name in _TO_REACH_THE_CLUSTER if name in own}
    for name, equals, text in (word.partition("=") for word in words):
        if equals or (name in own and name.upper() not in ("ALL", "NONE", "NIL")):
            env[name] = text if equals else own[name]
    return env


def for_job(given: Given, shape: Layout, name: str, partition: str, user: str) -> dict[str, str]:
    nodes, tasks = len(shape.tasks), sum(shape.tasks)
    found: dict[str, object] = {
        **{f"SLURM_{each.upper().replace('-', '_')}": given.get(each) for each in _AS_GIVEN},
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), nodes),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        "SLURM_CLUSTER_NAME": "runrig",
        "SLURM_JOB_NAME": name,
        "SLURM_JOB_USER": user,
        "SLURM_JOB_PARTITION": partition,
        "SLURM_JOB_ACCOUNT": given.get("account"),
        "SLURM_JOB_DEPENDENCY": given.get("dependency"),
        "SLURM_JOB_QOS": given.get("qos"),
        "SLURM_JOB_RESERVATION": given.get("reservation"),
        "SLURM_DISTRIBUTION": given.get("distribution"),
        "RUNRIG_SLURM_WHOLE": 1 if layout.takes_whole_nodes(given) else None,
        "SLURM_OPEN_MODE": given.get("open-mode", "")[:1].lower() or None,
        "SLURM_SUBMIT_DIR": os.getcwd(),
        "SLURM_SUBMIT_HOST": socket.gethostname(),
        "SLURM_CPUS_ON_NODE": shape.cpus,
        "SLURM_JOB_CPUS_PER_NODE": layout.compressed([shape.cpus] * nodes),
        "SLURM_TASKS_PER_NODE": layout.compressed(shape.tasks),
        "SLURM_GPUS_ON_NODE": shape.gpus or None,
        JOB: " ".join(map(str, (shape.cpus, shape.cpus_per_task, *shape.tasks))),
    }
    if given.keys() & {"ntasks", "ntasks-per-node", "tasks-per-node", "ntasks-per-gpu"}:
        found |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks)
    if "get-user-env" in given:
        has_path = {"ALL", "PATH"} & set(re.split("[,=]", given.get("export", "ALL").upper()))
        found["RUNRIG_SLURM_LOGIN"] = "yes" if has_path else "path"
    for option, ending in zip(layout.MEMORY, ("NODE", "CPU", "GPU"), strict=True):
        if option in given:
            found[f"SLURM_MEM_PER_{ending}"] = units.size(given[option]) // units.MEGABYTE
    return {name: str(value) for name, value in found.items() if value is not None}


def for_array(spans: list[range]) -> dict[str, str]:
    figures = {
        "COUNT": sum(map(len, spans)),
        "MIN": min(span[0] for span in spans),
        "MAX": max(span[-1] for span in spans),
        "STEP": spans[0].step if len(spans) == 1 else 1,
    }
    return {f"SLURM_ARRAY_TASK_{name}": str(figure) for name, figure in figures.items()}


def defaults(shape: Layout, env: dict[str, str]) -> dict[str, str]:
    """Open MPI would take the SLURM_ variables for a sign that it can start daemons by srun."""
    own = {f"{mpi}_MCA_{part}": "^slurm" for mpi in ("OMPI", "PRTE") for part in ("ras", "plm")}
    slots = ("OMPI_MCA_orte_set_default_slots", "PRTE_MCA_prte_set_default_slots")
    own |= dict.fromkeys(slots, str(max(shape.tasks)))
    own = {name: text for name, text in own.items() if name not in env}
    return own | {"RUNRIG_SLURM_DEFAULTS": " ".join(own)}


def threads_are_default(env: Mapping[str, str]) -> bool:
    """Whether OMP_NUM_THREADS is Runrig's value for the enclosing job, and not a user's."""
    return "RUNRIG_THREADS" in env and env.get("OMP_NUM_THREADS") in (None, env["RUNRIG_THREADS"])


def unwanted(export: str, env: dict[str, str]) -> list[str]:
    """List the variables that Runrig would add to `env` on the node, and Slurm would not."""
    plain = ("HOME", "USER", "LOGNAME", "LANG") if "ALL" in export.upper().split(",") else ()
    return [name for name in (*MISLEADING, *plain) if name not in env]


def past_a_shell(env: dict[str, str]) -> list[str]:
    """Make a command prefix that restores the variables that sh drops, such as bash functions."""
    odd = [f"{name}={text}" for name, text in env.items() if not name.isidentifier()]
    return ["/usr/bin/env", "--", *odd] if odd else []


def _describes_outer_job(name: str) -> bool:
    """Whether a variable describes the job that this one is submitted from."""
    of_a_launcher = "RUNRIG_RSH" in os.environ and name.startswith(("OMPI_MCA_", "PRTE_MCA_"))
    were_defaults = os.environ.get("RUNRIG_SLURM_DEFAULTS", "").split()
    if name in _PREFERENCES:
        return False
    if mpi.NO_LAUNCHER.get(name) == os.environ[name]:
        return True
    if name == "OMP_NUM_THREADS":
        return threads_are_default(os.environ)
    return (
        name.startswith(("SLURM_", "SLURMD_", "RUNRIG_")) or of_a_launcher or name in were_defaults
    )
