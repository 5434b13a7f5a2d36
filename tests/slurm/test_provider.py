"""A provider that takes its nodes from Debian's Slurm."""

import contextlib
import sys

import pytest

from tests.support.cluster import Cluster
from tests.support.net.machines import two_machines
from tests.support.net.web import need
from tests.support.programs.slurm import ALONE, Slurm
from tests.support.programs.wheel import run
from tests.support.waiting import lines_of, until

pytestmark = pytest.mark.root

CONFIG = """
cluster.node_timeout = "10s"
[providers.site]
kind = "slurm"
partition = "normal"
cpus = 2
memory = "1G"
time = "30s"
max_nodes = 3
idle_exit = "2s"
poll = "1s"
options = ["--chdir={0}"]
program = ["{1}", "-m", "runrig"]
"""
# All wait until one node has been cancelled, and two until another has reached its time limit.
TASK = """#!/bin/sh
echo $RUNRIG_NODE >> "$2/nodes"
[ $1 -gt 2 ] && gate=$2/cancelled || gate=$2/go
until [ -e "$gate" ]; do sleep 0.1; done
echo $1
"""


def test_a_shipped_sweep_outlives_its_allocations_and_leaves_the_queue_empty(tmp_path):
    need("slurmctld")
    with contextlib.ExitStack() as stack:
        prefix, _ = stack.enter_context(two_machines())
        run(*prefix, "sh", "-c", ALONE)
        slurm = Slurm(stack, tmp_path, prefix=prefix)
        slurm.start()
        cluster = stack.enter_context(Cluster(tmp_path))
        cluster.prefix, cluster.env = prefix, cluster.env | slurm.env
        (tmp_path / "runrig.toml").write_text(CONFIG.format(tmp_path, sys.executable))
        cluster.run("up", "--broker", "local", "--no-agent", "--config", "runrig.toml")

        def queue(*options):
            return slurm.said("squeue", "-ho", "%i", *options).split()

        cluster.cwd = tmp_path / "project"
        cluster.cwd.mkdir()
        (cluster.cwd / "task").write_text(TASK)
        assert not queue()
        sweep = ("--ship", "--array", "1-10000", "--memory", "64M")
        job = cluster.submit(*sweep, "--", "sh", "task", "{index}", tmp_path)
        until(lambda: {"site-1", "site-2"} <= set(lines_of(tmp_path / "nodes")))
        until(lambda: queue("-t", "PD"))  # Slurm's node has room for two of the three.
        until(lambda: "Slurm's queue" in cluster.run("why", job).out)
        slurm.said("scancel", "2")
        until(lambda: "2" not in queue())
        (tmp_path / "cancelled").touch()
        until(lambda: "done with its work" in (tmp_path / "runrig-site-1.log").read_text())
        (tmp_path / "go").touch()
        cluster.run("wait", job)
        assert cluster.run("logs", job).out.split() == [str(n + 1) for n in range(10000)]
        until(lambda: not cluster.json("providers")[0]["nodes"] and not queue())
        assert not cluster.json("nodes")
        assert not cluster.faults()
