"""Five million tasks on simulated nodes, as jobs that are kept for a while and then deleted."""

import time

from benchmarks import fleet, report
from benchmarks.many_nodes import sweep
from benchmarks.rig import megabytes, rig

NODES, TASKS, SWEEPS, REPORTS = 100, 100_000, 50, 10
KEEP = "30s"


def disk(home):
    """Megabytes of the databases, their logs of writes, and the services' logs."""
    files = (path for folder in (home.state, home.logs, home.output) for path in folder.rglob("*"))
    return sum(path.stat().st_size for path in files if path.is_file()) / 1e6


def main():
    with (
        rig("--broker", "local", "--no-agent") as runrig,
        fleet.apart(runrig.cluster, NODES) as ran,
    ):
        home, looks, began = runrig.cluster.home, [], time.perf_counter()
        (runrig.cluster.folder / "runrig.toml").write_text(f'cluster.keep_finished = "{KEEP}"')
        runrig.cluster.run("config", "apply", "runrig.toml")
        for number in range(1, SWEEPS + 1):
            sweep(runrig, ran, TASKS)
            if number % (SWEEPS // REPORTS) == 0:
                clock = {"seconds": time.perf_counter() - began}
                looks.append({"tasks": ran(), **clock, **megabytes(home), "disk": disk(home)})
    rows = [[f"{figure:,.0f}" for figure in look.values()] for look in looks]
    report.table(f"A soak, with jobs kept for {KEEP}: megabytes", tuple(looks[0]), rows)
    early, last = looks[: REPORTS // 2], looks[-1]
    for name in [name for name in last if name not in ("tasks", "seconds", "broker")]:
        growth = last[name] / max(look[name] for look in early)
        report.target(f"{name} at the end / its most in the first half", growth, at_most=1.1)
