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
from tests.support.waiting import until

SLURM = """
ClusterName=runrig
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={0}/munge.socket
MpiDefault=none
Licenses=db:2
FirstJobId={1}
ProctrackType=proctrack/linuxproc
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=node1 NodeAddr=127.0.0.1 CPUs=4 RealMemory=4096
PartitionName=normal Nodes=ALL Default=YES State=UP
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
# Slurm needs a second address to resolve its own name.
ALONE = 'hostname node1 && ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'


def said(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    return done.stdout.strip() if done.returncode == 0 else ""


def start_slurm(stack, folder):
    def start(*argv):
        log = stack.enter_context(open(folder / f"{argv[0]}.log", "wb"))  # noqa: SIM115
        daemon = stack.enter_context(subprocess.Popen(argv, stdout=log, stderr=log))
        stack.callback(daemon.terminate)

    (folder / "slurm.conf").write_text(SLURM.format(folder, FIRST_JOB))
    (folder / "slurmdbd.conf").touch(0o600)
    (folder / "slurmdbd.conf").write_text(ACCOUNTING.format(folder))
    (folder / "munge.key").write_bytes(os.urandom(64))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log"))
    start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    database = ("--no-defaults", "--user=root", f"--datadir={folder}/database")
    subprocess.run(["mariadb-install-db", *database], check=True, capture_output=True)
    start("mariadbd", *database, "--skip-grant-tables", f"--socket={folder}/database.socket")
    until((folder / "database.socket").exists)
    start("slurmdbd", "-D")
    until(lambda: said("sacctmgr", "list", "cluster"))
    start("slurmctld", "-D")
    start("slurmd", "-D", "-N", "node1")
    until(lambda: said("sinfo", "-ho", "%t") == "idle")


def main(names):
    recorded = json.loads(RECORDING.read_text())["invocations"] if names else {}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        start_slurm(stack, folder)
        for name in names or INVOCATIONS:
            recorded[name] = outcome(name, tempfile.mkdtemp(dir=folder), os.environ)
            print(name, recorded[name], flush=True)
    kept = {name: recorded[name] for name in INVOCATIONS}
    whole = {"version": said("sbatch", "--version"), "invocations": kept}
    RECORDING.write_text(json.dumps(whole, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] != ["--alone"]:
        again = [sys.executable, "-m", __spec__.name, "--alone", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--net", "--uts", "sh", "-c", ALONE, "sh", *again])
    main(sys.argv[2:])
