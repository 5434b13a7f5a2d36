"""The LU model's error on whole runs of examples/lu, on two agents.

`python -m benchmarks.contracts 3000 5000` tries other sizes. The ranks need both cores to
themselves, since speeds are measured as if nothing else ran.
"""

import math
import os
import re
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import report
from benchmarks.rig import rig
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[1] / "examples" / "lu"
SIZES, BLOCK, ROUNDS = (4000, 8000, 12000), 256, 3


class Run(NamedTuple):
    predicted: float
    actual: float  # by the example's own clock, from its first iteration to the end of its last
    residual: float
    violations: int

    @property
    def error(self):
        return 100 * (self.predicted - self.actual) / self.actual


def main(sizes=SIZES):
    runs = {n: [] for n in sizes}
    with rig("--broker", "local", "--no-agent") as runrig:
        for name in ("one", "two"):
            runrig.cluster.join(name, "--cpus", 1)
        for _ in range(ROUNDS):
            for n, found in runs.items():
                found.append(run(runrig.cluster, n))
    report.table(
        f"LU in blocks of {BLOCK} on two agents, {ROUNDS} rounds: median (range)",
        ("n", "predicted, s", "actual, s", "error, % of actual", "largest residual", "violations"),
        [row(n, found) for n, found in runs.items()],
    )
    error = median(abs(each.error) for each in runs[max(sizes)])
    report.target(f"the model's error at n = {max(sizes):,}, %", error, at_most=30)


def run(cluster, n):
    # A slot's environment is plain, and the ranks must use the kernels that the agents measured.
    kernels = [f"--env={name}" for name in os.environ if name.startswith("OPENBLAS_")]
    job = cluster.submit(
        *kernels,
        *("--nodes", 2, "--contract", f"lu:n={n},nb={BLOCK}", "--input", EXAMPLE),
        *("--", sys.executable, EXAMPLE.name, "--n", n, "--nb", BLOCK),
    )
    state, said = cluster.wait(job, timeout=3600), cluster.run("logs", job).out
    assert state == "succeeded", cluster.run("logs", job, "--stderr").out

    def whole():  # the last reports may reach the monitor after the job has ended
        shown = cluster.json("contract", job)
        return sum(each["count"] for each in shown["iterations"]) == math.ceil(n / BLOCK) and shown

    shown = until(whole)
    return Run(
        predicted=sum(each["predicted"] * each["count"] for each in shown["iterations"]),
        actual=float(re.search(r"factored in (\S+) s", said)[1]),
        residual=float(re.search(r"residual (\S+)", said)[1]),
        violations=len(shown["violations"]),
    )


def row(n, runs):
    predicted, actual, residuals, violations = zip(*runs, strict=True)
    errors = [each.error for each in runs]
    return (
        f"{n:,}",
        report.spread(predicted, 2),
        report.spread(actual, 2),
        f"{median(errors):+.0f} ({min(errors):+.0f} to {max(errors):+.0f})",
        f"{max(residuals):.2g}",
        sum(violations),
    )


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or SIZES)
