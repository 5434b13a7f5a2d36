"""What one orchestrator carries, on simulated nodes that finish each task at once."""

import time
from statistics import median

from benchmarks import fleet, report
from benchmarks.peers import peer
from benchmarks.rig import cpu_seconds, rig
from benchmarks.separate_jobs import wait_for_all
from benchmarks.short_tasks import in_turn

NODES, TASKS, JOBS, ROUNDS = 1000, 500_000, 5000, 5
AT_ONCE = ("/bin/sleep", "0")
FOR_DASK = 5000  # calls of a function that does nothing


def sweep(runrig, finished, tasks=TASKS):
    """Results a second."""
    before, began = finished(), time.perf_counter()
    job = runrig.client.submit(AT_ONCE, array=f"1-{tasks}").wait()
    took = time.perf_counter() - began
    assert job.counts.succeeded == finished() - before == tasks
    (last,) = runrig.cluster.get(f"/jobs/{job.id}/tasks", first=tasks)["tasks"]
    assert last["outcome"] == "ok"
    settle(runrig)
    return tasks / took


def separate_jobs(runrig, finished, count=JOBS):
    """Jobs a second, from the first one's submission to the last one's end."""
    before, began = finished(), time.perf_counter()
    jobs = runrig.client.submit_many(["/bin/sleep", f"0e{n}"] for n in range(count))
    wait_for_all(runrig, jobs)
    took = time.perf_counter() - began
    assert finished() - before == count
    assert jobs[0].refresh().state == "succeeded"
    settle(runrig)
    return count / took


def settle(runrig):
    while runrig.client.load().used.cpus:
        time.sleep(0.1)
    time.sleep(1)


def costing(runrig, tasks, work):
    """Its rate, and each process's CPU microseconds for each task."""
    before = cpu_seconds(runrig.cluster.home)
    rate = work()
    after = cpu_seconds(runrig.cluster.home)
    return rate, {name: 1e6 * (after[name] - before[name]) / tasks for name in before}


def main():
    with (
        rig("--broker", "local", "--no-agent") as runrig,
        fleet.apart(runrig.cluster, NODES) as ran,
        peer("dask_functions") as dask,
    ):
        sweep(runrig, ran, TASKS // 10)
        measures = {
            "a sweep": lambda: costing(runrig, TASKS, lambda: sweep(runrig, ran)),
            "one-task jobs": lambda: costing(runrig, JOBS, lambda: separate_jobs(runrig, ran)),
        }
        if dask:
            measures["dask"] = lambda: (FOR_DASK / dask.time(FOR_DASK, None), {})
        figures = in_turn(ROUNDS, measures, pause=1)
    names = ("orchestrator", "feeder", "scheduler", "gateway", "census", "broker")
    rates, rows = {work: [rate for rate, _ in found] for work, found in figures.items()}, []
    for work, found in figures.items():
        costs = (f"{median(each[name] for _, each in found):,.1f}" for name in names)
        rows.append(
            (work, report.spread(rates[work]), *(costs if work != "dask" else [""] * len(names)))
        )
    title = f"{NODES:,} simulated nodes: tasks a second, and CPU microseconds for each"
    report.table(title, ("work", "a second", *names), rows)
    for work, least, times in (("a sweep", 20_000, 55), ("one-task jobs", 2060, 3.6)):
        report.target(f"{work}, a second", rate := median(rates[work]), at_least=least)
        report.target(f"{work} / Dask's", dask and rate / median(rates["dask"]), at_least=times)
