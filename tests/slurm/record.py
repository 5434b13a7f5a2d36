"""Records what real Slurm makes of each invocation, in a network of its own. As root, on Debian:

apt install slurm-wlm slurmdbd mariadb-server munge
python -m tests.slurm.record [NAME]...
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.slurm.invocations import FIRST_JOB, INVOCATIONS, RECORDING, outcome
from tests.support.programs.slurm import ALONE, Slurm
from tests.support.waiting import until

MORE = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={0}/munge.socket
Licenses=db:2
FirstJobId={1}
"""
ACCOUNTING = """
AuthInfo=socket={0}/munge.socket
DbdHost=localhost
DbdAddr=127.0.0.1
PidFile={0}/slurmdbd.pid
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def start_slurm(stack, folder):
    slurm = Slurm(stack, folder, MORE.format(folder, FIRST_JOB))
    (folder / "slurmdbd.conf").touch(0o600)
    (folder / "slurmdbd.conf").write_text(ACCOUNTING.format(folder))
    database = ("--no-defaults", "--user=root", f"--datadir={folder}/database")
    subprocess.run(["mariadb-install-db", *database], check=True, capture_output=True)
    slurm.daemon("mariadbd", *database, "--skip-grant-tables", f"--socket={folder}/database.socket")
    until((folder / "database.socket").exists)
    slurm.daemon("slurmdbd", "-D")
    until(lambda: slurm.said("sacctmgr", "list", "cluster"))
    slurm.start()
    return slurm


def main(names):
    recorded = json.loads(RECORDING.read_text())["invocations"] if names else {}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        slurm = start_slurm(stack, folder)
        for name in names or INVOCATIONS:
            recorded[name] = outcome(name, tempfile.mkdtemp(dir=folder), os.environ | slurm.env)
            print(name, recorded[name], flush=True)
    kept = {name: recorded[name] for name in INVOCATIONS}
    whole = {"version": slurm.said("sbatch", "--version"), "invocations": kept}
    RECORDING.write_text(json.dumps(whole, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] != ["--alone"]:
        again = [sys.executable, "-m", __spec__.name, "--alone", *sys.argv[1:]]
        os.execvp(
            "unshare",
            ["unshare", "--net", "--uts", "sh", "-c", f'{ALONE} && exec "$@"', "sh", *again],
        )
    main(sys.argv[2:])
