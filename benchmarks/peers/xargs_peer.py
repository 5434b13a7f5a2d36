"""The floor: two processes at a time, and no scheduler."""

import subprocess
import time

from benchmarks.peers import serve


def measure(tasks):
    began = time.perf_counter()
    subprocess.run(["xargs", "-P2", "-n1", "/bin/true"], input=b"x\n" * tasks, check=True)
    return time.perf_counter() - began


serve(measure)
