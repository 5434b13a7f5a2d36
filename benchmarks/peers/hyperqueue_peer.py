"""The server inside HyperQueue's Python wheel, with output discarded and no journal."""

import contextlib
import os
import tempfile
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

from benchmarks.peers import serve


class Unfinished(Exception):
    pass


def look(progress):
    """Left alone, `wait_for_jobs` looks once a second. Raising here lets us look sooner."""
    if any(job["finished"] + job["failed"] < job["total"] for job in progress.values()):
        raise Unfinished


def measure(tasks, command):
    job = Job()
    for _ in range(tasks):
        job.program(list(command), stdout=None, stderr=None)
    began = time.perf_counter()
    ident = client.submit(job).id
    while True:
        with contextlib.suppress(Unfinished):
            failed = client.connection.wait_for_jobs([ident], look)
            break
        time.sleep(0.01 if tasks > 1 else 0.0005)
    assert not failed
    return time.perf_counter() - began


with (
    tempfile.TemporaryDirectory() as folder,
    LocalCluster(folder, WorkerConfig(cores=2)) as hq,
):
    os.chdir(folder)
    client = hq.client()
    serve(measure)
