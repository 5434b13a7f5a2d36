"""Tasks with small files, in turn with TaskVine. Each round has content that no cache has seen.

The time runs from submitting, with the inputs on the client's disk, until the outputs are there.
`python -m benchmarks.small_files 0.1` tries a tenth of the sizes.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.peers import forking, peer
from benchmarks.rig import rig

ROUNDS, SIZE = 3, 4096
OWN_TASKS, SHARING_TASKS, SHARED_FILES = 1000, 100, 1000


@contextlib.contextmanager
def folder_of(name, count):
    """Work in a new folder, whose subfolder `name` has files named from 1 to `count`."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top, contextlib.chdir(top):
        Path(name).mkdir()
        for number in range(1, count + 1):
            Path(name, str(number)).write_bytes(os.urandom(SIZE))
        os.sync()
        yield top


def own_files(system, vine, tasks):
    """Each task adds a line to its input, so that no store has its output already."""
    script = "exec /bin/cat {} /proc/sys/kernel/ostype > out"
    with folder_of("in", tasks) as top, forking(tasks):
        Path("out").mkdir()
        if vine:
            took = vine.ask(tasks, ["/bin/sh", "-c", script.format("in")], top)
        else:
            began, command = time.perf_counter(), ["/bin/sh", "-c", script.format("in/{index}")]
            options = {"array": f"1-{tasks}", "input": "in/{index}", "output": "out"}
            system.client.submit(command, **options).wait().fetch("out")
            took = time.perf_counter() - began
        for task in range(1, tasks + 1):
            output = Path(f"out/{task}" if vine else f"out/{task}/out")
            assert output.read_bytes() == Path(f"in/{task}").read_bytes() + b"Linux\n"
    return took


def shared_folder(system, vine, tasks, files):
    command = ["/usr/bin/test", "-s", f"shared/{files}"]
    with folder_of("shared", files) as top, forking(tasks):
        if vine:
            return vine.ask(tasks, command, None, f"{top}/shared")
        return system.time(tasks, command, input="shared")


def main(scale=1.0, rounds=ROUNDS):
    tasks, files = round(OWN_TASKS * scale), round(SHARED_FILES * scale)
    works = {
        f"{tasks:,} tasks, each with its own 4K input and output": (own_files, tasks),
        f"{SHARING_TASKS} tasks that share a folder of {files:,} small files": (
            shared_folder,
            SHARING_TASKS,
            files,
        ),
    }
    rows, ratios = [], {}
    with rig("--broker", "local") as system, peer("taskvine") as vine:
        own_files(system, None, 10)
        for name, (work, *sizes) in works.items():
            ours, theirs = [], []
            for _ in range(rounds):
                ours.append(work(system, None, *sizes))
                theirs += [work(system, vine, *sizes)] if vine else []
            rows.append((name, report.spread(ours, 2), report.spread(theirs, 2) if vine else "-"))
            ratios[name] = median(theirs) / median(ours) if vine else None
    header = ("work", "Runrig, s", "TaskVine, s")
    report.table(f"Small files on 2 slots, {rounds} rounds: median (range)", header, rows)
    for name, ratio in ratios.items():
        report.target(f"{name}: speed / TaskVine's", ratio, at_least=1)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]), *map(int, sys.argv[2:]))
