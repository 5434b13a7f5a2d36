"""Short tasks on two slots: their rate, their efficiency, and the time for one when idle."""

import contextlib
import itertools
import time
from statistics import median

from benchmarks import report
from benchmarks.floor import UNLIKE_TASK, floor
from benchmarks.peers import peer
from benchmarks.rig import rig

TASKS, ROUNDS = 5000, 5
SLEEPS, SLEEP_ROUNDS = 200, 3
SINGLES, PAUSE = 40, 0.3
ECHO, SLEEP = ("/bin/echo", "{index}"), ("/bin/sleep", "0.1")


def in_turn(rounds, measures, pause=0.0):
    figures = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            time.sleep(pause)
            figures[name].append(measure())
    return figures


def show(title, unit, figures, digits):
    """Gives the ratio of any two medians."""

    def ratio(name, other):
        if name in figures and other in figures:
            return median(figures[name]) / median(figures[other])
        return None

    rows = [(n, report.spread(v, digits), f"{ratio('runrig', n):.2f}") for n, v in figures.items()]
    report.table(title, ("system", f"{unit}: median (range)", "runrig / it"), rows)
    return ratio


def main():
    with contextlib.ExitStack() as stack:
        systems = {"runrig": stack.enter_context(rig("--broker", "local"))}
        systems["embedded"] = stack.enter_context(rig())
        for name in ("xargs", "hyperqueue", "dask", "slurm"):
            if started := stack.enter_context(peer(name)):
                systems[name] = started
        quick = {name: each for name, each in systems.items() if name != "slurm"}  # 2 a second
        for system in quick.values():
            system.time(100)

        measures = {name: lambda s=s: TASKS / s.time(TASKS) for name, s in quick.items()}
        for name in ("runrig", "embedded", "xargs"):
            measures[f"{name}, with output"] = lambda s=systems[name]: TASKS / s.time(TASKS, ECHO)
        rates = in_turn(ROUNDS, measures)
        measures = {
            name: lambda s=s: 5 * SLEEPS / s.time(SLEEPS, SLEEP) for name, s in quick.items()
        }
        shares = in_turn(SLEEP_ROUNDS, measures)
        systems["floor"] = stack.enter_context(floor(systems["runrig"], broker=True))
        systems["floor, embedded"] = stack.enter_context(floor(systems["embedded"], broker=False))
        measures = {name: lambda s=s: 1000 * s.time(1) for name, s in systems.items()}
        times = in_turn(SINGLES, measures, PAUSE)
        # A job of another name is not placed as the last one was, so it goes by a scheduler.
        names = map(str, itertools.count())
        measures = {name: measures[name] for name in ("dask",) if name in measures}
        for name in ("runrig", "embedded"):
            measures[name] = lambda s=systems[name]: 1000 * s.time(1, name=next(names))
        measures["floor"] = lambda: 1000 * systems["floor"].time(1, UNLIKE_TASK)
        unlike = in_turn(SINGLES, measures, PAUSE)

    ratio = show(f"{TASKS:,} x /bin/true on 2 slots, {ROUNDS} rounds", "tasks a second", rates, 0)
    report.target("rate / xargs's", ratio("runrig", "xargs"), at_least=0.9)
    report.target("rate / HyperQueue's", ratio("runrig", "hyperqueue"), at_least=2)
    report.target(
        "rate with output / without", ratio("runrig, with output", "runrig"), at_least=0.8
    )
    ratio = show(f"{SLEEPS} x sleep 0.1, {SLEEP_ROUNDS} rounds", "efficiency, %", shares, 1)
    report.target("efficiency / HyperQueue's", ratio("runrig", "hyperqueue"), at_least=1)
    ratio = show(f"One task on an idle cluster, {SINGLES} rounds", "ms", times, 1)
    report.target("one task's speed / Dask's", ratio("dask", "runrig"), at_least=0.8)
    report.target("embedded / HyperQueue's", ratio("embedded", "hyperqueue"), at_most=1.5)
    ratio = show(f"One task, unlike the last, {SINGLES} rounds", "ms", unlike, 1)
    report.target("its speed / Dask's", ratio("dask", "runrig"), at_least=0.8)
