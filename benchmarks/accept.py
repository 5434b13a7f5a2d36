"""What it costs to accept a sweep of a million, beside a sweep of ten and beside Slurm."""

import time

from benchmarks import report
from benchmarks.peers import TRUE, peer
from benchmarks.rig import rig
from benchmarks.short_tasks import in_turn, show

MILLION, ROUNDS = 1_000_000, 20


def main():
    with rig("--broker", "local") as runrig, peer("slurm") as slurm:

        def accept(tasks):
            began = time.perf_counter()
            job = runrig.client.submit(TRUE, array=f"1-{tasks}", hold=True)
            took = time.perf_counter() - began
            assert job.cancel().counts.cancelled == tasks
            return 1000 * took

        runrig.time(10)
        measures = {"runrig": lambda: accept(MILLION), "runrig, ten tasks": lambda: accept(10)}
        if slurm:
            measures["slurm"] = lambda: 1000 * slurm.time(MILLION, None)
        times = in_turn(ROUNDS, measures, pause=0.2)

    ratio = show(f"Accepting a held sweep of {MILLION:,}, {ROUNDS} rounds", "ms", times, 1)
    report.target("time / Slurm's", ratio("runrig", "slurm"), at_most=1)
    report.target("time for a million / for ten", ratio("runrig", "runrig, ten tasks"), at_most=2)
