"""Futures as arguments: trees and chains beside Dask, and the memory of a long chain."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil

import runrig
from benchmarks import graph_shapes, report
from benchmarks.peers import peer
from benchmarks.rig import megabytes, rig

SHAPES, ROUNDS = {"tree": 4096, "tree of arrays": 256, "chain": 1000}, 3
CHAINS = (10_000, 100_000)


def beside_dask():
    with (
        rig("--broker", "local") as cluster,
        runrig.Executor(2, client=cluster.client) as pool,
        peer("dask_graphs") as dask,
    ):
        if not dask:
            return
        graph_shapes.timed(pool.submit, "tree of arrays", 64)
        rows, ratios = [], {}
        for shape, size in SHAPES.items():
            ours, theirs = [], []
            for _ in range(ROUNDS):
                ours.append(graph_shapes.timed(pool.submit, shape, size))
                theirs.append(dask.ask(size, shape))
                time.sleep(2)  # Dask is still releasing its futures
            ratios[shape] = median(theirs) / median(ours)
            spreads = (report.spread(each, 2) for each in (ours, theirs))
            rows.append((f"{shape}, {size:,}", *spreads, f"{ratios[shape]:.2f}"))
    header = ("graph", "runrig", "dask", "runrig's speed / dask's")
    report.table(f"Seconds on 2 slots, {ROUNDS} rounds", header, rows)
    report.target("a tree's speed / Dask's", ratios["tree"], at_least=2)


def growth(links):
    """Return the most that each process grows by, in MB, and the seconds for a link."""
    with rig("--broker", "local") as cluster, runrig.Executor(2, client=cluster.client) as pool:

        def sizes():
            own = psutil.Process().memory_info().rss / 1e6
            return megabytes(cluster.cluster.home) | {"client": own}

        def watch():
            while not done.wait(1):
                samples.append(sizes())

        graph_shapes.timed(pool.submit, "chain", 300)
        samples, done = [sizes()], threading.Event()
        (watcher := threading.Thread(target=watch)).start()
        took = graph_shapes.timed(pool.submit, "chain", links)
        done.set()
        watcher.join()
    return {
        name: max(s[name] for s in samples) - was for name, was in samples[0].items()
    }, took / links


def long_chains():
    # Each has a new client and a new cluster, since a process keeps memory that it once needed.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        grown = dict(zip(CHAINS, processes.map(growth, CHAINS), strict=True))
    rows, per_link = [], []
    for links, (sizes, seconds) in grown.items():
        per_link.append(1000 * sum(sizes.values()) / links)
        others = sum(sizes.values()) - sizes["client"] - sizes["orchestrator"]
        parts = (f"{each:.0f}" for each in (sizes["client"], sizes["orchestrator"], others))
        rows.append((f"{links:,}", *parts, f"{per_link[-1]:.1f}", f"{1000 * seconds:.1f}"))
    header = ("links", "client", "orchestrator", "the others", "K a link", "ms a link")
    report.table("Growth in MB under a chain", header, rows)
    report.target(
        "memory for a link, in the long chain / the short", per_link[1] / per_link[0], at_most=1.1
    )


def main():
    beside_dask()
    long_chains()
