"""The command `slurm install`, which writes a script for each of Slurm's commands."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from runrig.cli.output.printing import notice
from runrig_shared.errors import BadInput

COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "sinfo", "scontrol"),
    *("sacctmgr", "sshare"),
)
MARK = "# Made by `runrig slurm install`."


@click.group()
def slurm() -> None:
    """Let Slurm scripts and tools use this cluster.

    \b
    Example:
      runrig slurm install ~/runrig-slurm
    """


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def install(folder: Path) -> None:
    """Put sbatch, srun, salloc, squeue and Slurm's other common commands in DIR.

    It replaces only files that it wrote earlier, and does not change your PATH.

    \b
    Example:
      runrig slurm install ~/runrig-slurm && export PATH=~/runrig-slurm:$PATH
    """
    folder = folder.absolute()
    for path in (folder / name for name in COMMANDS):
        if os.path.lexists(path) and not _is_ours(path):
            raise BadInput(f"{path} is there already, and is not Runrig's: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    # A plain sh would drop bash's exported functions, such as `module`. -p passes them on unread.
    shell = "/bin/bash -p" if os.path.exists("/bin/bash") else "/bin/sh"
    for name in COMMANDS:
        # With -E, a script may load another Python, and still call these.
        program = shlex.join([sys.executable, "-E", "-P", "-m", "runrig_slurm", str(folder / name)])
        draft = folder / f".{name}.draft"  # A job may be running the script that is there.
        line = f'RUNRIG_SLURM_CTYPE="$LC_CTYPE" exec {program} "$@"'
        draft.write_bytes(os.fsencode(f"#!{shell}\n{MARK}\n{line}\n"))
        draft.chmod(0o755)
        draft.replace(folder / name)
    notice(f"Slurm's commands are in {folder}.")
    if (first := shutil.which("sbatch")) != str(folder / "sbatch"):
        notice(f"To use them: export PATH={shlex.quote(str(folder))}:$PATH")
        if first and not _is_ours(Path(first)):
            notice(f"That will put them ahead of {first}.")


def _is_ours(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return MARK.encode() in file.read(100)
    except OSError:
        return False
