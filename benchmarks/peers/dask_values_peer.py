"""Large arguments and results in Dask, with two workers of one thread each."""

import logging
import warnings
from functools import partial

from dask.distributed import Client, LocalCluster

from benchmarks.peers import serve
from benchmarks.value_shapes import there_and_back


def run(function, given):
    return client.gather([client.submit(function, each, pure=False) for each in given])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sending large graph")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        serve(partial(there_and_back, run), warm_up=(20, 1 << 20))
