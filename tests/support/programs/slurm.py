"""Debian's Slurm with one node, which needs root, and a network and a host name of its own."""

import os
import subprocess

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
MpiDefault=none
ProctrackType=proctrack/linuxproc
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=node1 NodeAddr=127.0.0.1 CPUs=4 RealMemory=4096
PartitionName=normal Nodes=ALL Default=YES State=UP
"""
# Slurm needs a second address to resolve its own name.
ALONE = "hostname node1 && ip link set lo up && ip address add 127.0.0.2/8 dev lo"


class Slurm:
    """`prefix` runs a command in its namespaces. Its daemons end with the `stack`."""

    def __init__(self, stack, folder, more="", prefix=()):
        self._stack, self._folder, self._prefix = stack, folder, prefix
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        (folder / "slurm.conf").write_text(SLURM.format(folder) + more)
        (folder / "munge.key").write_bytes(os.urandom(64))
        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log"))
        self.daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)

    def daemon(self, *argv):
        log = self._stack.enter_context(open(self._folder / f"{argv[0]}.log", "wb"))  # noqa: SIM115
        options = {"env": os.environ | self.env, "stdout": log, "stderr": log}
        daemon = self._stack.enter_context(subprocess.Popen([*self._prefix, *argv], **options))
        self._stack.callback(daemon.terminate)

    def start(self):
        self.daemon("slurmctld", "-D")
        self.daemon("slurmd", "-D", "-N", "node1")
        until(lambda: self.said("sinfo", "-ho", "%t") == "idle")

    def said(self, *argv):
        options = {"env": os.environ | self.env, "capture_output": True, "text": True}
        done = subprocess.run([*self._prefix, *argv], **options)
        return done.stdout.strip() if done.returncode == 0 else ""
