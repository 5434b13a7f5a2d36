"""The floor: two processes at a time, and no scheduler."""

import subprocess
import time

from benchmarks.peers import serve


def measure(tasks, command):
    began = time.perf_counter()
    # It adds a word to each command, and a sleep of 0 more seconds is the same sleep.
    subprocess.run(["xargs", "-P2", "-n1", *command], input=b"0\n" * tasks, check=True)
    return time.perf_counter() - began


serve(measure)
