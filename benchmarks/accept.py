"""What it costs to accept a sweep of a million, beside a sweep of ten."""

import time
from statistics import median

import psutil

from benchmarks import report
from benchmarks.rig import rig
from tests.support.waiting import until

SIZES, ROUNDS = (10, 1_000_000), 20
RUN_FOR = 20_000  # tasks


def main():
    with rig("--broker", "local") as runrig:
        cluster = runrig.cluster
        services = [each for each in cluster.json("status")["services"] if each["name"] != "broker"]

        def memory():
            return {
                each["name"]: psutil.Process(each["pid"]).memory_info().rss / 1e6
                for each in services
            }

        runrig.time(10)
        (node,) = cluster.nodes()
        cluster.run("node", "drain", node)  # so that running tasks do not disturb the timing
        before, times, jobs = memory(), {size: [] for size in SIZES}, []
        for _ in range(ROUNDS):
            for size in SIZES:
                time.sleep(0.05)
                began = time.perf_counter()
                jobs.append(runrig.submit(array=f"1-{size}"))
                times[size].append(1000 * (time.perf_counter() - began))
        accepted = memory()
        cluster.call("POST", "/jobs/cancel", {"jobs": jobs[:-1]})
        cluster.run("node", "resume", node)
        until(lambda: time.sleep(0.5) or cluster.job(jobs[-1])["tasks"]["succeeded"] > RUN_FOR, 300)
        running = memory()

    rows = [(f"{size:,}", report.spread(values, 1)) for size, values in times.items()]
    report.table(f"Accepting a sweep, {ROUNDS} rounds", ("tasks", "ms: median (range)"), rows)
    report.table(
        "Resident memory, MB",
        ("service", "before", "growth with all those waiting", f"and after {RUN_FOR:,} results"),
        [
            (n, f"{mb:.0f}", f"{accepted[n] - mb:+.1f}", f"{running[n] - mb:+.1f}")
            for n, mb in before.items()
        ],
    )
    report.target(
        "time for a million / for ten", median(times[SIZES[1]]) / median(times[SIZES[0]]), at_most=2
    )
    growth = max(after[name] - before[name] for name in before for after in (accepted, running))
    report.target("most growth of a service, MB", growth, at_most=10)
