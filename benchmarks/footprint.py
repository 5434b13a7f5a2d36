"""What Runrig costs with little to do: starting, idling, a running slot, a look at the jobs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks import report
from benchmarks.peers import TRUE
from benchmarks.rig import cpu_seconds, megabytes, rig
from benchmarks.short_tasks import in_turn, show
from runrig_cluster.process import processes
from tests.support.cluster import Cluster
from tests.support.waiting import until

STARTS, LOOKS, IDLE = 5, 40, 30.0
SLOTS, WARM_UP = 64, 50  # Each slot has first run about this many tasks.
BARE = (sys.executable, "-c", "import http.client, json")


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def starting(*options):
    """Seconds, in a new home."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Cluster(Path(folder)) as cluster:
        took = timed(lambda: cluster.run("up", *options))
        assert cluster.nodes()
        return took


def idling(runrig):
    """Each process's megabytes, and its percentage of a core, after it has run some tasks."""
    runrig.time(100)
    time.sleep(5)
    before = cpu_seconds(home := runrig.cluster.home)
    time.sleep(IDLE)
    after = cpu_seconds(home)
    return {
        name: (size, 100 * (after[name] - before[name]) / IDLE)
        for name, size in megabytes(home).items()
    }


def slot_megabytes(slots=SLOTS):
    """How much a node grows for each running task, beyond the task itself.

    Shared pages count once, by the proportional set size. Spare runners are there in both counts.
    """
    with rig("--broker", "local", "--cpus", slots) as runrig:
        agent = psutil.Process(processes.running(runrig.cluster.home)["agent"]["pid"])

        def family(is_task):
            everyone = (agent, *agent.children(recursive=True))
            return [each for each in everyone if (each.name() == "sleep") == is_task]

        def size():
            time.sleep(2)
            return sum(each.memory_full_info().pss for each in family(is_task=False)) / (1 << 20)

        runrig.time(1)
        before = size()
        sizes = {}
        for name, brief in (("new", 0), ("used", WARM_UP * slots)):
            if brief:
                runrig.time(brief, ("/bin/sh", "-c", "sleep 0.1; head -c 20000 /dev/zero"))
            job = runrig.client.submit(("sleep", "600"), array=f"1-{slots}")
            until(lambda: len(family(is_task=True)) == slots)
            sizes[name] = (size() - before) / slots
            job.cancel()
            job.wait()
        return sizes


def main():
    for name, size in slot_megabytes().items():
        report.target(f"M for each of {SLOTS} running slots, {name}", size, at_most=3)

    starts = in_turn(STARTS, {"embedded": starting, "RabbitMQ": lambda: starting("--broker=local")})
    rows = [(name, report.spread(times, 2)) for name, times in starts.items()]
    report.table(f"`runrig up`, {STARTS} rounds", ("cluster", "seconds"), rows)
    report.target("seconds to start", median(starts["embedded"]), at_most=2.2)

    with rig() as runrig:
        (embedded,) = idling(runrig).values()
        runrig.client.submit_many([TRUE] * 60)[-1].wait()
        measures = {
            "runrig": lambda: 1000 * timed(lambda: runrig.cluster.run("jobs")),
            "python": lambda: 1000 * timed(lambda: subprocess.run(BARE, capture_output=True)),
        }
        looks = in_turn(LOOKS, measures)
    with rig("--broker", "local") as runrig:
        idle = {"embedded": embedded} | idling(runrig)

    ratio = show(
        f"`runrig jobs`, and importing http.client and json, {LOOKS} rounds", "ms", looks, 1
    )
    report.target("time / that Python's", ratio("runrig", "python"), at_most=1.5)
    rows = [(name, f"{size:.0f}", f"{share:.2f}") for name, (size, share) in idle.items()]
    report.table(f"Idle for {IDLE:.0f} s", ("process", "MB", "% of a core"), rows)
    for name, most in (("embedded", 150), ("agent", 60)):
        report.target(f"{name}, MB", idle[name][0], at_most=most)
        report.target(f"{name}, % of a core", idle[name][1], at_most=1)
