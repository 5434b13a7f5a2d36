"""How long it takes to list a sweep's tasks, in each way, and a tenth as many."""

import os
import subprocess
import sys
import time
from statistics import median

from benchmarks import fleet, many_nodes, report
from benchmarks.rig import cpu_seconds, rig

TASKS, NODES, ROUNDS = 100_000, 100, 5
TIMES = "JobID,State,NodeList,Start,End,Elapsed,TotalCPU,MaxRSS"
# Each command, with whether it prints a line for each task.
COMMANDS = {
    "sacct -j JOB": True,
    f"sacct -j JOB -P -o {TIMES}": True,
    "squeue -j JOB -t all": True,
    "squeue -j WAITING -r": True,
    "squeue -j WAITING": False,
    "runrig tasks JOB": True,
    "runrig tasks JOB --json": True,
    "runrig tasks JOB --state failed": False,
    "runrig results JOB": True,
    "runrig show JOB": False,
}


class Sweeps:
    """One that has ended, and one that waits, as no node is big enough."""

    def __init__(self, runrig, ran, tasks):
        many_nodes.sweep(runrig, ran, tasks)
        self.cluster, self.tasks, self.job = runrig.cluster, tasks, runrig.client.job("last")
        self.waiting = runrig.client.submit(many_nodes.AT_ONCE, array=f"1-{tasks}", cpus=99)

    def command(self, line):
        argv = (
            line.replace("JOB", str(self.job.id)).replace("WAITING", str(self.waiting.id)).split()
        )
        printed = subprocess.run(argv, env=self.cluster.env, capture_output=True, check=True).stdout
        assert (
            self.tasks * COMMANDS[line] <= printed.count(b"\n") < self.tasks * COMMANDS[line] + 50
        )

    def python(self, _):
        assert sum(task.state == "succeeded" for task in self.job.tasks()) == self.tasks

    def time(self, way, line):
        """Seconds, and the CPU seconds of the cluster and of the client."""

        def clocks():
            served = sum(cpu_seconds(self.cluster.home).values())
            return time.perf_counter(), served, sum(os.times()[:4])

        before = clocks()
        way(self, line)
        return [after - was for after, was in zip(clocks(), before, strict=True)]


def main():
    with (
        rig("--broker", "local", "--no-agent") as runrig,
        fleet.apart(runrig.cluster, NODES) as ran,
    ):
        cluster, rows, seconds = runrig.cluster, [], {}
        cluster.run("slurm", "install", folder := cluster.folder / "bin")
        cluster.env["PATH"] = f"{folder}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        tenth, whole = Sweeps(runrig, ran, TASKS // 10), Sweeps(runrig, ran, TASKS)
        ways = dict.fromkeys(COMMANDS, Sweeps.command) | {"job.tasks()": Sweeps.python}
        for line, way in ways.items():
            pairs = [(tenth.time(way, line)[0], *whole.time(way, line)) for _ in range(ROUNDS)]
            small, seconds[line], served, own = zip(*pairs, strict=True)
            cells = (report.spread(each, 2) for each in (small, seconds[line]))
            rows.append((line, *cells, f"{median(served):.2f}", f"{median(own):.2f}"))
    header = ("listing", "a tenth", f"{TASKS:,} tasks", "CPU of the cluster", "of the client")
    report.table(f"Seconds: median (range) of {ROUNDS}", header, rows)
    report.target("sacct, seconds", median(seconds["sacct -j JOB"]), at_most=1.2)
