"""The cost of a task, with ten times the nodes, the waiting jobs or the history."""

import contextlib
from statistics import median

from benchmarks import fleet, many_nodes, report
from benchmarks.many_nodes import AT_ONCE, JOBS, TASKS, costing
from benchmarks.rig import rig
from benchmarks.short_tasks import in_turn

NODES, WAITING, HISTORY, ROUNDS = 100, 3000, 10_000, 3  # each at a tenth


class Simulated:
    def __init__(self, stack, nodes=NODES, history=0):
        self.runrig = stack.enter_context(rig("--broker", "local", "--no-agent"))
        self.ran = stack.enter_context(fleet.apart(self.runrig.cluster, nodes))
        for _ in range(max(1, history // JOBS)):
            many_nodes.separate_jobs(self.runrig, self.ran)

    def sweep(self):
        return self._cost(TASKS, lambda: many_nodes.sweep(self.runrig, self.ran))

    def jobs(self, count=JOBS // 2):
        return self._cost(count, lambda: many_nodes.separate_jobs(self.runrig, self.ran, count))

    def queue(self, count):
        """They all become ready at once, so each is placed while the rest wait."""
        client, before = self.runrig.client, self.ran()
        gate = client.submit(AT_ONCE, hold=True)
        jobs = client.submit_many([AT_ONCE] * count, after=gate)

        def work():
            gate.release()
            many_nodes.wait_for_all(self.runrig, jobs)

        cost = self._cost(count, work)
        assert self.ran() - before == count + 1
        return cost

    def _cost(self, tasks, work):
        """CPU microseconds of all the services and the broker."""
        return sum(costing(self.runrig, tasks, work)[1].values())


def of_nodes(stack):
    few, many = Simulated(stack), Simulated(stack, 10 * NODES)
    yield f"{10 * NODES:,} nodes, a sweep", few.sweep, many.sweep
    yield f"{10 * NODES:,} nodes, one-task jobs", few.jobs, many.jobs


def of_waiting(stack):
    one = Simulated(stack)
    few, many = (lambda: one.queue(WAITING)), (lambda: one.queue(10 * WAITING))
    yield f"{10 * WAITING:,} waiting jobs", few, many


def of_history(stack):
    few, many = Simulated(stack, history=HISTORY), Simulated(stack, history=10 * HISTORY)
    yield f"{10 * HISTORY:,} ended jobs, one-task jobs", few.jobs, many.jobs


def main(cases=(of_nodes, of_waiting, of_history)):
    figures = {}
    for case in cases:
        with contextlib.ExitStack() as stack:
            for name, few, many in case(stack):
                figures[name] = in_turn(ROUNDS, {"few": few, "many": many}).values()
    ratios = {name: median(many) / median(few) for name, (few, many) in figures.items()}
    rows = [(n, *(report.spread(v, 1) for v in figures[n]), f"{r:.2f}") for n, r in ratios.items()]
    title = f"CPU microseconds for each task, {ROUNDS} rounds"
    report.table(title, ("cluster and work", "a tenth", "whole", "ratio"), rows)
    for name, ratio in ratios.items():
        report.target(f"{name} / a tenth", ratio, at_most=1.3)
