"""MPI programs that srun starts, on two agents, with real Open MPI and real MPICH."""

import pytest

from tests.slurm.test_beyond_slurm import shell
from tests.support.programs.conda import installed

pytestmark = pytest.mark.root

# It needs no compiler. Each rank adds a digit, so the sum shows how many took part.
PROGRAM = """
import ctypes, os, sys
mpi = ctypes.CDLL(os.environ["LIBRARY"], ctypes.RTLD_GLOBAL)
if hasattr(mpi, "ompi_mpi_int"):
    names = ("comm_world", "int", "op_sum")
    world, integer, add = (ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{n}")) for n in names)
else:
    world, integer, add = 0x44000000, 0x4C000405, 0x58000003
rank, total = ctypes.c_int(), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
own = ctypes.c_int(10**rank.value)
mpi.MPI_Allreduce(ctypes.byref(own), ctypes.byref(total), 1, integer, add, world)
names = ("SLURM_PROCID", "SLURM_NODEID", "WORD", "RUNRIG_NODE")
os.write(1, f"{rank.value} {total.value} {' '.join(map(os.getenv, names))}\\n".encode())
mpi.MPI_Finalize()
sys.exit(int(sys.argv[1]) if sys.argv[1:] and rank.value == 3 else 0)
"""


@pytest.fixture(params=[("openmpi", "libmpi.so.40"), ("mpich", "libmpi.so.12")], ids=lambda p: p[0])
def run(request, two_nodes):
    """Runs a line in a job of four tasks on two nodes, and gives its status and its output."""
    folder, cluster = installed(request.param[0]), two_nodes
    (cluster.cwd / "sum.py").write_text(PROGRAM)
    env = {
        "PATH": f"{folder}/bin:{cluster.env['PATH']}",
        "LIBRARY": f"{folder}/lib/{request.param[1]}",
    }
    # The two nodes share memory and a host name, unlike real ones.
    env |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "MPIR_CVAR_NOLOCAL": "1"}
    env["OMPI_MCA_btl_tcp_if_include"] = "lo"

    def line(text):
        (cluster.cwd / "job.sh").write_text(f"#!/bin/sh\nexport WORD=hello\n{text}\n")
        done = shell(cluster, "run -N 2 -n 4 -o out -e err job.sh; sort out; cat err >&2", **env)
        status, *lines = done.stdout.splitlines()
        print(done.stderr)
        return int(status.split()[1]), [line.split() for line in lines]

    return line


def test_its_tasks_find_each_other_across_nodes(run):
    status, lines = run("srun --mpi=pmix python3 sum.py")
    assert status == 0
    assert [line[:5] for line in lines] == [
        [n, "1111", n, node, "hello"] for n, node in ("00", "10", "21", "31")
    ]
    assert {lines[0][5], lines[2][5]} == {"node1", "node2"}


def test_a_script_that_names_mpi4py_needs_no_option_and_a_steps_options_hold(run):
    status, lines = run(
        "echo '# mpi4py' >> sum.py; srun -l -m cyclic -o own.%t python3 sum.py; cat own.*"
    )
    assert status == 0
    assert [(line[0], line[2], line[4]) for line in lines] == [
        (f"{n}:", "1111", str(n % 2)) for n in range(4)
    ]


def test_a_task_that_fails_fails_the_step(run):
    assert run("srun --mpi=pmi2 python3 sum.py 7")[0] == 7


def test_a_program_that_is_not_seen_to_use_mpi_fails_rather_than_run_four_times_alone(run):
    status, lines = run("srun python3 sum.py")
    assert status != 0
    assert not [line for line in lines if "hello" in line]
