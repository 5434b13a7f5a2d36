"""Run by the clients' Python."""

import os
import subprocess
import time

from dask.distributed import Client
from dask_jobqueue import SLURMCluster


def running():
    return set(subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).split())


if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    options = {"cores": 1, "memory": "1GB", "queue": "normal", "log_directory": "logs"}
    options["worker_extra_args"] = ["--host=127.0.0.1", "--no-dashboard"]
    with SLURMCluster(scheduler_options=loopback, **options) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        assert set(client.run(lambda: os.environ["SLURM_JOB_ID"]).values()) == running()
        assert client.submit(sum, client.map(lambda n: n * n, range(100))).result() == 328_350
        for jobs in (1, 0):
            cluster.scale(jobs=jobs)
            while len(running()) != jobs:
                time.sleep(0.1)
