"""The floor: two processes at a time, and no scheduler."""

import subprocess
import time

from benchmarks.peers import serve


def measure(tasks, command):
    # With -n1 it would add a word, and with one word `true` first loads the locale.
    argv, lines = ["xargs", "-P2", "-I{index}", *command], b"0\n" * tasks
    began = time.perf_counter()
    subprocess.run(argv, input=lines, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - began


serve(measure)
