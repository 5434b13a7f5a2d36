"""A Runrig cluster with default settings and two slots, driven by the Python client."""

import contextlib
import tempfile
import time
from pathlib import Path

import psutil

import runrig
from benchmarks.peers import TRUE, forking
from runrig_cluster.process import processes
from tests.support.cluster import Cluster


class Rig:
    def __init__(self, cluster, client):
        self.cluster, self.client = cluster, client

    def time(self, tasks, command=TRUE, **options):
        """Seconds from submitting until the job is known to have finished."""
        self.client.status()  # the gateway may have closed its idle connection
        with forking(tasks):
            began = time.perf_counter()
            array = f"1-{tasks}" if tasks > 1 else None
            job = self.client.submit(command, array=array, **options).wait()
            took = time.perf_counter() - began
        assert job.counts.succeeded == tasks
        if "{index}" in command:
            assert job.logs().split() == [b"%d" % n for n in range(1, tasks + 1)]
        return took


@contextlib.contextmanager
def rig(*options):
    # Not in /tmp, which may be in memory: a durable result must cost what it does on a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Cluster(Path(folder)) as cluster:
        cluster.run("up", "--cpus", 2, *options)
        with runrig.Client(home=cluster.home.path) as client:
            yield Rig(cluster, client)
        assert not cluster.faults()


def of_each_process(home, figure):
    return {name: figure(psutil.Process(r["pid"])) for name, r in processes.running(home).items()}


def cpu_seconds(home):
    return of_each_process(home, lambda process: sum(process.cpu_times()[:2]))


def megabytes(home):
    return of_each_process(home, lambda process: process.memory_info().rss / 1e6)
