"""Three stages joined task by task, beside the same work as three separate sweeps."""

import time

from benchmarks import report
from benchmarks.peers import TRUE, forking
from benchmarks.rig import cpu_seconds, megabytes, rig

TASKS, WITH_FILES, STAGES = 100_000, 1000, 3
PASS_ON = ("/bin/sh", "-c", "echo {index} >> out")


def apart(client, tasks, command, **options):
    for _ in range(STAGES):
        job = client.submit(command, array=f"1-{tasks}", **options).wait()
        assert job.counts.succeeded == tasks


def joined(client, tasks, command, **options):
    job = client.submit(command, array=f"1-{tasks}", **options)
    for _ in range(STAGES - 1):
        source = job if "output" in options else ()
        job = client.submit(command, after_each=job, input_from=source, **options)
    assert job.wait().counts.succeeded == tasks


def measure(way, tasks, command, again=False, **options):
    """Each has a new cluster, so that its orchestrator's memory is its own."""
    with rig("--broker", "local") as system, forking(STAGES * tasks):
        home = system.cluster.home
        system.time(100)
        if again:
            way(system.client, tasks, command, **options)
        before, began = cpu_seconds(home)["orchestrator"], time.perf_counter()
        way(system.client, tasks, command, **options)
        took, used = time.perf_counter() - began, cpu_seconds(home)["orchestrator"] - before
        return (
            1e6 * took / STAGES / tasks,
            1e6 * used / STAGES / tasks,
            megabytes(home)["orchestrator"],
        )


def show(title, figures):
    rows = [(name, *(f"{value:,.0f}" for value in each)) for name, each in figures.items()]
    header = ("", "µs for each task", "of the orchestrator's CPU", "its memory, MB")
    report.table(title, header, rows)
    return [one / other for one, other in zip(figures["joined"], figures["apart"], strict=True)]


def main(tasks=TASKS, with_files=WITH_FILES):
    figures = {way.__name__: measure(way, tasks, TRUE) for way in (apart, joined)}
    took, _, memory = show(f"{STAGES} x {tasks:,} x /bin/true on 2 slots", figures)
    report.target("time with --after-each / as separate sweeps", took, at_most=2)
    report.target("the orchestrator's memory / the same", memory, at_most=1.2)

    work = (with_files, PASS_ON)
    figures = {way.__name__: measure(way, *work, output="out") for way in (apart, joined)}
    figures["joined, cached"] = measure(joined, *work, again=True, output="out", cache=True)
    took, _, _ = show(f"{STAGES} x {with_files:,} tasks that each leave a file", figures)
    report.target("time with --input-from too / as separate sweeps", took, at_most=2)
