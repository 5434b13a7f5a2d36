"""Separate one-task jobs: their rate on two real slots, and the memory of one that waits."""

import time
from statistics import median

from benchmarks import report
from benchmarks.peers import TRUE, forking, peer
from benchmarks.rig import megabytes, rig
from benchmarks.short_tasks import in_turn, show

JOBS, ROUNDS = 1000, 5
WAITING, WAITING_ROUNDS = 20_000, 3


def wait_for_all(runrig, jobs):
    jobs[-1].wait()
    while runrig.cluster.get("/jobs", state=["waiting", "running"], limit=1)["jobs"]:
        time.sleep(0.02)


def rate(runrig, count=JOBS):
    """Jobs a second, from the first one's submission to the last one's end."""
    before = runrig.client.submit(TRUE, name="before").wait().id
    with forking(count):
        began = time.perf_counter()
        jobs = runrig.client.submit_many([*TRUE, str(n)] for n in range(count))
        wait_for_all(runrig, jobs)
        took = time.perf_counter() - began
    assert not runrig.cluster.get("/jobs", state=["failed", "cancelled"], limit=1)["jobs"]
    assert jobs[-1].id == before + count
    return count / took


def bytes_of_waiting_job(runrig):
    """All the services' growth for each job, on a cluster with no node."""
    before = sum(megabytes(runrig.cluster.home).values())
    runrig.client.submit_many([*TRUE, str(n)] for n in range(WAITING))
    time.sleep(1)
    return (sum(megabytes(runrig.cluster.home).values()) - before) * 1e6 / WAITING


def main():
    with rig("--broker", "local") as runrig, peer("taskvine") as taskvine:
        measures = {"runrig": lambda: rate(runrig)}
        if taskvine:
            measures["taskvine"] = lambda: JOBS / taskvine.time(JOBS)
        in_turn(1, measures)
        rates = in_turn(ROUNDS, measures, pause=1)
    ratio = show(f"{JOBS:,} separate jobs on 2 slots, {ROUNDS} rounds", "jobs a second", rates, 0)
    report.target("rate / TaskVine's", ratio("runrig", "taskvine"), at_least=1)

    with rig("--broker", "local", "--no-agent") as runrig:
        bytes_of_waiting_job(runrig)  # Buffers and caches reach their sizes.
        sizes = [bytes_of_waiting_job(runrig) / 1024 for _ in range(WAITING_ROUNDS)]
    print(f"\nA waiting job, over {WAITING_ROUNDS} x {WAITING:,}: {report.spread(sizes, 1)}K\n")
    report.target("a waiting job, K", median(sizes), at_most=3)
