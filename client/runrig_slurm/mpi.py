"""Starts an MPI program's tasks through its own launcher, which tells them of each other."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from runrig_slurm import messages

KINDS = re.compile(r"none|pmi2|pmix(_v\d)?|openmpi")
TASK = "RUNRIG_SLURM_TASK_"  # With its rank, this names the variable that has a task's script.
# With these and no launcher, MPI_Init fails. Otherwise each task would be rank 0 of 1, and succeed.
NO_LAUNCHER = {"PMI_PORT": "srun-needs-its-option--mpi.invalid:1", "OMPI_MCA_pmix": "srun--mpi"}

_START = f"""eval "runrig_task=\\${TASK}${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}"
eval "${{runrig_task:?the launcher did not pass it on}}\""""
_LIBRARY = re.compile(r"^\s*(libmpi(?:ch)?\.so\S*) => (/\S*)?", re.MULTILINE)
_IN_A_SCRIPT = re.compile(rb"\b(mpi4py|horovod|Rmpi|pbdMPI|MPI\.Init)\b")
_WORDS_LOOKED_AT = 8


class Launcher(NamedTuple):
    path: str
    is_open_mpi: bool

    def command(self, nodes: Sequence[int], is_cyclic: bool, variables: list[str]) -> list[str]:
        """`nodes` has each task's. Variables are passed by name, since arguments are public."""
        prefix = "runrig-rank-" if self.is_open_mpi else ""  # Hydra would wait to look a name up.
        counts = Counter(f"{prefix}{node}" if node else "localhost" for node in nodes)
        slots = ",".join(f"{host}:{count}" for host, count in counts.items())
        if self.is_open_mpi:
            own = ["--allow-run-as-root", "--bind-to", "none", "--host", slots]
            own += ["--map-by", f"{'node' if is_cyclic else 'slot'}:oversubscribe"]
            own += (word for name in variables for word in ("-x", name))
        else:
            own = [
                "-rmk",
                "user",
                "-launcher",
                "rsh",
                "-hosts",
                ",".join(counts) if is_cyclic else slots,
            ]
            if any(nodes):
                address = os.environ["RUNRIG_HOSTS"].partition(",")[0]
                own += ["-launcher-exec", os.environ["RUNRIG_RSH"], "-localhost", address]
        return [self.path, *own, "-n", str(len(nodes)), "/bin/sh", "-c", _START]


def launcher_for(command: list[str], kind: str | None, path: str | None) -> Launcher | None:
    """Return None unless `kind` asks for one, or the command is seen to use MPI."""
    if kind == "none":
        return None
    files = [found for word in command[:_WORDS_LOOKED_AT] if (found := _file(word, path))]
    library = next(filter(None, map(_library_of, files)), None)
    is_seen = library or "mpi4py" in command or any(map(_is_mpi_script, files))
    if not (is_seen or kind) or any(re.match(r"mpi(run|exec)", os.path.basename(f)) for f in files):
        return None
    names = ["mpirun", "mpiexec"]
    if library:  # Debian has both kinds side by side. Others keep a launcher beside its library.
        own = "mpirun.openmpi" if library[0].startswith("libmpi.so.40") else "mpiexec.hydra"
        names = [os.path.join(os.path.dirname(library[1]), "..", "bin", "mpiexec"), own, *names]
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        version = subprocess.run(
            [found, "--version"], capture_output=True, stdin=subprocess.DEVNULL
        )
        return Launcher(
            os.path.normpath(found), bool(re.search(b"Open ?(MPI|RTE)", version.stdout))
        )
    if library:
        raise messages.error(f"{command[0]} uses MPI, and there is no mpirun on the PATH")
    return None


def _file(word: str, path: str | None) -> str | None:
    return word if os.path.isfile(word) else shutil.which(word, path=path)


def _head(file: str, size: int) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(size)
    except OSError:
        return b""


def _library_of(file: str) -> tuple[str, str] | None:
    if _head(file, 4) != b"\x7fELF" or not shutil.which("ldd"):
        return None
    listed = subprocess.run(["ldd", os.path.abspath(file)], capture_output=True).stdout
    found = _LIBRARY.search(os.fsdecode(listed))
    return (found[1], found[2] or "/") if found else None


def _is_mpi_script(file: str) -> bool:
    return file.endswith((".py", ".R", ".jl")) and bool(_IN_A_SCRIPT.search(_head(file, 1 << 20)))
