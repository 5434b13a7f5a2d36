"""Tasks that print much, beside `xargs`, which only passes their output down a pipe."""

from benchmarks import report
from benchmarks.peers import peer
from benchmarks.rig import rig
from benchmarks.short_tasks import in_turn, show
from runrig_shared.units import format_size

ROUNDS = 5
TARGET = (1000, 64 << 10)
SHAPES = (TARGET, (1000, 9 << 10), (200, 640 << 10), (2, 128 << 20))  # Tasks, and bytes of each.


def printing(size):
    return ("/usr/bin/head", "-c", str(size), "/dev/zero")


def checked(runrig, tasks, size):
    took = runrig.time(tasks, printing(size))
    output = runrig.client.jobs(limit=1)[0].logs()
    assert len(output) == output.count(0) == tasks * size
    return took


def compare(runrig, xargs, tasks, size, rounds=ROUNDS):
    measures = {
        "runrig": lambda: tasks * size / checked(runrig, tasks, size) / 1e6,
        "xargs": lambda: tasks * size / xargs.time(tasks, printing(size)) / 1e6,
    }
    title = f"{tasks:,} tasks that print {format_size(size)} each, {rounds} rounds"
    return show(title, "MB a second", in_turn(rounds, measures), 1)("runrig", "xargs")


def main():
    with rig("--broker", "local") as runrig, peer("xargs") as xargs:
        checked(runrig, 100, TARGET[1])
        ratios = {shape: compare(runrig, xargs, *shape) for shape in SHAPES}
    report.target("64K of output: rate / xargs's", ratios[TARGET], at_least=0.6)
