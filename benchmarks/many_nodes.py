"""What one orchestrator carries, on simulated nodes that finish each task at once."""

import time
from statistics import median

from benchmarks import fleet, report
from benchmarks.rig import cpu_seconds, rig

NODES, TASKS, JOBS, ROUNDS = 1000, 500_000, 5000, 3
AT_ONCE = ("/bin/sleep", "0")
WAITING, HISTORY = 1000, 10_000  # jobs, at a tenth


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
    jobs[-1].wait()
    while runrig.cluster.get(
        "/jobs", before=jobs[-1].id, state=["waiting", "running"], search="sleep", limit=1
    )["jobs"]:
        time.sleep(0.02)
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


def measure(runrig, finished, rounds):
    """For a sweep and for separate jobs: the rates, and the median round's costs."""
    figures = []
    for tasks, work in ((TASKS, sweep), (JOBS, separate_jobs)):
        found = [costing(runrig, tasks, lambda w=work: w(runrig, finished)) for _ in range(rounds)]
        found.sort(key=lambda each: each[0])
        figures.append(([rate for rate, _ in found], found[rounds // 2][1]))
    return figures


def main():
    with (
        rig("--broker", "local", "--no-agent") as runrig,
        fleet.apart(runrig.cluster, NODES) as ran,
    ):
        sweep(runrig, ran, TASKS // 10)
        figures = measure(runrig, ran, ROUNDS)
    names = ("orchestrator", "feeder", "scheduler", "gateway", "census", "broker")
    rows = [
        (work, report.spread(rates), *(f"{costs[name]:,.1f}" for name in names))
        for work, (rates, costs) in zip(("a sweep", "one-task jobs"), figures, strict=True)
    ]
    title = f"{NODES:,} simulated nodes: tasks a second, and CPU microseconds for each"
    report.table(title, ("work", "a second", *names), rows)
    report.target("durable results a second", median(figures[0][0]), at_least=20_000)
    report.target("one-task jobs a second", median(figures[1][0]), at_least=1000)
