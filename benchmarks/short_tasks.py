"""The rate of 5,000 x /bin/true on two slots, and the time for one on an idle cluster."""

import contextlib
import time
from statistics import median

from benchmarks import report
from benchmarks.peers import peer
from benchmarks.rig import rig

TASKS, ROUNDS = 5000, 3
SINGLES, PAUSE = 20, 0.3


def main():
    with contextlib.ExitStack() as stack:
        systems = {"runrig": stack.enter_context(rig("--broker", "local"))}
        systems["runrig, embedded"] = stack.enter_context(rig())
        for name in ("xargs", "hyperqueue", "dask", "slurm"):
            if started := stack.enter_context(peer(name)):
                systems[name] = started
        rates = {name: [] for name in systems if name != "slurm"}  # it starts about 2 a second
        times = {name: [] for name in systems}
        for name in rates:
            systems[name].time(100)
        for _ in range(ROUNDS):
            for name in rates:
                rates[name].append(TASKS / systems[name].time(TASKS))
        for _ in range(SINGLES):
            for name in times:
                time.sleep(PAUSE)
                times[name].append(1000 * systems[name].time(1))

    def ratio(figures, name):
        return median(figures["runrig"]) / median(figures[name])

    for title, unit, figures, digits in (
        (f"{TASKS:,} x /bin/true on 2 slots, {ROUNDS} rounds", "tasks a second", rates, 0),
        (f"One task on an idle cluster, {SINGLES} rounds", "ms", times, 1),
    ):
        rows = [
            (n, report.spread(v, digits), f"{ratio(figures, n):.2f}") for n, v in figures.items()
        ]
        report.table(title, ("system", f"{unit}: median (range)", "runrig / it"), rows)
    report.target("rate / xargs's", ratio(rates, "xargs"), at_least=0.5)
    if "hyperqueue" in systems:
        report.target("rate / HyperQueue's", ratio(rates, "hyperqueue"), at_least=1)
    if "slurm" in systems:
        report.target("one task's time / srun's", ratio(times, "slurm"), at_most=1)
