"""Dask's `map` of a function that does nothing, with two workers of one thread each."""

import logging
import time

from dask.distributed import Client, LocalCluster

from benchmarks.peers import serve


def nothing(item):
    return item


def measure(items, _):
    began = time.perf_counter()
    results = client.gather(client.map(nothing, range(items), pure=False))
    took = time.perf_counter() - began
    assert results == list(range(items))
    return took


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        serve(measure)
