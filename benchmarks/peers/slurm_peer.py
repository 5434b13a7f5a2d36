"""Slurm, tuned to start work at once, with no accounting. It runs one task, or holds many."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers import serve
from tests.support.waiting import until

CONFIGURATION = """
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
MpiDefault=none
MaxArraySize=1000001
# A cancelled array counts until it is purged, minutes later.
MaxJobCount=25000000
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=p Nodes=ALL Default=YES State=UP
"""


def accept(tasks):
    """Held, since Runrig's are on a drained cluster."""
    argv = ["sbatch", "--parsable", "--hold", f"--array=1-{tasks}", "-o/dev/null", "--wrap=true"]
    began = time.perf_counter()
    job = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()
    took = time.perf_counter() - began
    subprocess.run(["scancel", job], check=True)
    return took


def measure(tasks, command):
    if not command:
        return accept(tasks)
    assert tasks == 1
    began = time.perf_counter()
    subprocess.run(["srun", "-Q", "-n1", *command], stdin=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def start(*argv):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    daemon = stack.enter_context(subprocess.Popen(argv, **quiet))
    stack.callback(daemon.terminate)


if not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))):
    print("it is not installed (on Debian: apt install slurm-wlm munge)")
    sys.exit()
with contextlib.ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder))
    (folder / "munge.key").write_bytes(os.urandom(64))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log"))
    start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    until((folder / "munge.socket").exists)
    start("slurmctld", "-D")
    start("slurmd", "-D", "-N", "localhost")
    until(lambda: subprocess.run(["sinfo", "-ho", "%t"], capture_output=True).stdout == b"idle\n")
    serve(measure)
