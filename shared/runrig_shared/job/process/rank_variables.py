"""The variables that tell a rank about the others, for Runrig, PyTorch and Open MPI."""

from collections.abc import Sequence

# Ranks get made-up host names, or Open MPI might mistake another node for the one that it is on.
RANK_HOST = "runrig-rank-"


def of_a_rank(rank: int, addresses: Sequence[str], ports: Sequence[int]) -> dict[str, str]:
    count, port = str(len(addresses)), str(ports[0])
    return {
        "RUNRIG_RANK": str(rank),
        "RUNRIG_NODES": count,
        "RUNRIG_HOSTS": ",".join(addresses),
        "RUNRIG_PORTS": ",".join(map(str, ports)),
        **dict.fromkeys(("RANK", "NODE_RANK", "PET_NODE_RANK"), str(rank)),  # PET is for torchrun.
        **dict.fromkeys(("WORLD_SIZE", "PET_NNODES"), count),
        **dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), addresses[0]),
        **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), port),
        "LOCAL_RANK": "0",
    }


def for_launchers(rsh: str, hostfile: str) -> dict[str, str]:
    """Open MPI 4 reads the OMPI names, and 5 the PRTE ones."""
    return {
        "RUNRIG_RSH": rsh,
        "RUNRIG_HOSTFILE": hostfile,
        **dict.fromkeys(("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"), f"{rsh} --daemon"),
        **dict.fromkeys(
            ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"), hostfile
        ),
        # Its daemons then start no others, so each needs the gateway only for a moment.
        **dict.fromkeys(("OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"), "1"),
        # Otherwise every job on a node would be bound to its first core.
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }


def for_reports(descriptor: int, path: str) -> dict[str, str]:
    return {"RUNRIG_REPORT_FD": str(descriptor), "RUNRIG_REPORT_PATH": path}


NAMES = frozenset(of_a_rank(0, [""], [0]) | for_launchers("", "") | for_reports(0, ""))
