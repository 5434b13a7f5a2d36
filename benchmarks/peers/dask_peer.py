"""Dask, with two workers of one thread each."""

import logging
import subprocess
import time

from dask.distributed import Client, LocalCluster

from benchmarks.peers import serve


def measure(tasks, command):
    began = time.perf_counter()
    client.gather(client.map(subprocess.check_call, [command] * tasks, pure=False))
    return time.perf_counter() - began


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        serve(measure)
