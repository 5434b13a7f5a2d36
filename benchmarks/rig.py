"""A Runrig cluster with default settings and two slots, driven over HTTP."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from runrig_shared.home import read_login
from runrig_shared.http import Connection
from tests.support.cluster import Cluster


class Rig:
    def __init__(self, cluster):
        self.cluster = cluster
        self.gateway = Connection(read_login(cluster.home.owner_login))

    def submit(self, **more):
        body = {"command": ["/bin/true"], "env": dict(os.environ), "folder": "/", **more}
        return self.gateway.call("POST", "/jobs", body)["id"]

    def time(self, tasks):
        """Seconds from submitting until the job is known to have finished."""
        self.gateway.close()  # it may have been idle for longer than the gateway keeps it
        self.gateway.call("GET", "/me")
        began = time.perf_counter()
        job = self.submit(array=f"1-{tasks}" if tasks > 1 else None)
        while not (found := self.gateway.call("GET", f"/jobs/{job}/wait"))["ended"]:
            pass
        took = time.perf_counter() - began
        assert found["tasks"]["succeeded"] == tasks
        return took


@contextlib.contextmanager
def rig(*options):
    # Not in /tmp, which may be in memory: a durable result must cost what it does on a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Cluster(Path(folder)) as cluster:
        cluster.run("up", "--cpus", 2, *options)
        yield Rig(cluster)
        assert not cluster.faults()
