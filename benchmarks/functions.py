"""An `Executor` through RabbitMQ: a no-op `map` on two slots, one call, and the client's memory."""

import contextlib
import time
from statistics import median

import psutil

import runrig
from benchmarks import report
from benchmarks.floor import floor
from benchmarks.peers import peer
from benchmarks.rig import rig

# A round takes each of them some seconds.
ITEMS, ROUNDS = {"runrig": 50_000, "dask": 5000}, 3
SINGLES, PAUSE = 50, 0.05
MANY, SAMPLES = 1_000_000, 10


def no_op():
    """A closure travels as a script's function does, and no worker need import this module."""
    return lambda item: item


class Pool:
    def __init__(self, executor):
        self.executor, self.nothing = executor, no_op()

    def time(self, items, _=None):
        began = time.perf_counter()
        if items == 1:
            results = [self.executor.submit(self.nothing, 0).result()]
        else:
            results = list(self.executor.map(self.nothing, range(items)))
        took = time.perf_counter() - began
        assert results == list(range(items))
        return took

    def memory(self):
        """Megabytes resident, after each tenth of a long map."""
        sizes = []
        for count, result in enumerate(self.executor.map(self.nothing, range(MANY)), 1):
            assert result == count - 1
            if count % (MANY // SAMPLES) == 0:
                sizes.append(psutil.Process().memory_info().rss / 2**20)
        return sizes


def main():
    with contextlib.ExitStack() as stack:
        client = (cluster := stack.enter_context(rig("--broker", "local"))).client
        systems = {"runrig": Pool(stack.enter_context(runrig.Executor(2, client=client)))}
        if dask := stack.enter_context(peer("dask_functions")):
            systems["dask"] = dask
        rates, times = {name: [] for name in systems}, {name: [] for name in systems}
        for name, system in systems.items():
            system.time(ITEMS[name] // 5, None)
        for _ in range(ROUNDS):
            for name, system in systems.items():
                rates[name].append(ITEMS[name] / system.time(ITEMS[name], None))
                time.sleep(1)  # Dask is still releasing its futures
        systems["floor"], times["floor"] = stack.enter_context(floor(cluster, broker=True)), []
        for _ in range(SINGLES):
            for name, system in systems.items():
                time.sleep(PAUSE)
                times[name].append(1000 * system.time(1, None))
        began = time.perf_counter()
        sizes = systems["runrig"].memory()
        rate = MANY / (time.perf_counter() - began)

    def ratio(figures, name):
        return median(figures["runrig"]) / median(figures[name])

    for title, unit, figures, digits in (
        (f"map of a no-op on 2 slots, {ROUNDS} rounds", "items a second", rates, 0),
        (f"One call on a warm worker, {SINGLES} rounds", "ms", times, 1),
    ):
        rows = [
            (n, report.spread(v, digits), f"{ratio(figures, n):.2f}") for n, v in figures.items()
        ]
        report.table(title, ("system", f"{unit}: median (range)", "runrig / it"), rows)
    rows = [(f"{(n + 1) * MANY // SAMPLES:,}", f"{size:.1f}") for n, size in enumerate(sizes)]
    report.table(f"The client's memory, at {rate:,.0f} items a second", ("items", "MB"), rows)
    if "dask" in systems:
        report.target("rate / Dask's", ratio(rates, "dask"), at_least=30)
        report.target("one call's speed / Dask's", 1 / ratio(times, "dask"), at_least=1)
    report.target("memory at the end / after a tenth", sizes[-1] / sizes[0], at_most=1.1)
