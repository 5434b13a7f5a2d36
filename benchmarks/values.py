"""Arrays to an `Executor`'s workers and back, and many `submit` calls, beside Ray and Dask."""

import os
import tempfile
import time
from statistics import median

import runrig
from benchmarks import report
from benchmarks.peers import peer
from benchmarks.rig import rig
from benchmarks.value_shapes import by_futures, there_and_back

ROUNDS = 3
# Each has its peer, the count of calls, the bytes in each array, and its target.
WORK = {
    "100 arrays of 1M": ("ray", 100, 1 << 20, 1),
    "4,000 submit calls of a no-op": ("ray", 4000, 0, 3),
    "One array of 128M": ("dask_values", 1, 128 << 20, 1),
}


def disk(folder, count, size):
    """Seconds only to write and sync the arguments, and then the values, each as one file."""
    data = os.urandom(size)
    with tempfile.TemporaryFile(dir=folder) as first, tempfile.TemporaryFile(dir=folder) as second:
        began = time.perf_counter()
        for file in (first, second):
            file.writelines([data] * count)
            file.flush()
            os.fsync(file.fileno())
        return time.perf_counter() - began


def main():
    rows, ratios = [], {}
    with rig("--broker", "local") as cluster, runrig.Executor(2, client=cluster.client) as pool:
        run = by_futures(pool.submit)
        there_and_back(run, 60, 1 << 20)  # Both workers start, and import NumPy.
        for name in ("ray", "dask_values"):
            with peer(name) as other:
                for work, (against, count, size, _) in WORK.items() if other else ():
                    if against != name:
                        continue
                    ours, theirs, syncs = [], [], []
                    for _ in range(ROUNDS):
                        ours.append(there_and_back(run, count, size))
                        theirs.append(other.ask(count, size))
                        time.sleep(0.3)  # The peer is still releasing its values.
                        syncs.append(disk(cluster.cluster.folder, count, size))
                    ratios[work] = median(theirs) / median(ours)
                    spreads = (report.spread(each, 2) for each in (ours, theirs, syncs))
                    rows.append((work, name.partition("_")[0], *spreads, f"{ratios[work]:.2f}"))
    header = ("work", "peer", "runrig", "the peer", "the disk alone", "runrig's speed / its")
    report.table(f"Seconds on 2 slots, {ROUNDS} rounds", header, rows)
    for work, (*_, least) in WORK.items():
        report.target(f"{work}, speed / the peer's", ratios.get(work), at_least=least)
