"""Graphs of futures in Dask, with two workers of one thread each."""

import logging
from functools import partial

from dask.distributed import Client, LocalCluster

from benchmarks.graph_shapes import timed
from benchmarks.peers import serve


def measure(size, shape):
    return timed(partial(client.submit, pure=False), shape, size)


if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        serve(measure, warm_up=(16, "tree of arrays"))
