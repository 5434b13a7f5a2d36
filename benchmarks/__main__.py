import argparse
import importlib
import os
import platform
import timeit

BENCHMARKS = (
    "short_tasks",
    "output",
    "costs",
    "accept",
    "replicas",
    "feeder",
    "traces",
    "files",
    "object_store",
    "small_files",
    "storage",
    "ship",
    "stages",
    "separate_jobs",
    "functions",
    "values",
    "graphs",
    "grid_search",
    "volunteers",
    "contracts",
    "many_nodes",
    "scaling",
    "listings",
    "features",
    "dashboard",
    "flood",
    "footprint",
    "soak",
)

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; default: all")
names = parser.parse_args().names or BENCHMARKS
if unknown := set(names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark {unknown.pop()}")
print(f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}", flush=True)
for name in names:
    # A virtual machine's speed drifts, and figures with no peer drift with it.
    pace = 1000 * min(timeit.repeat("sum(range(10**6))", number=1, repeat=15))
    print(f"\n# {name}, while Python sums a million numbers in {pace:.0f} ms", flush=True)
    importlib.import_module(f"benchmarks.{name}").main()
