"""Ray's tasks on two CPUs. It runs only in a network of its own, as it listens on every address."""

import contextlib
import logging
import os
import sys
import tempfile
from functools import cache, partial
from types import FunctionType

import psutil

from benchmarks.peers import serve
from benchmarks.value_shapes import there_and_back


@cache
def remote(code):
    """A user would decorate the function once, and Ray then sends it only once."""
    return ray.remote(FunctionType(code, {}))


def run(function, given):
    task = remote(function.__code__)
    return ray.get([task.remote(each) for each in given])


if __name__ == "__main__":
    if any(each.isup for name, each in psutil.net_if_stats().items() if name != "lo"):
        print("it must have a network of its own")
        sys.exit(1)
    with tempfile.TemporaryDirectory(prefix="ray") as folder, contextlib.ExitStack() as stack:
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", HOME=folder, TMPDIR=folder)
        # Without this, it looks for its own address by way of a public one.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        import ray

        stack.callback(ray.shutdown)
        ray.init(
            address="local",
            num_cpus=2,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        serve(partial(there_and_back, run), warm_up=(20, 1 << 20))
