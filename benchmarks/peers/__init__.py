"""Each peer is a process of its own, which reads some work and prints its seconds."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

TRUE = ("/bin/true",)

# These cannot be told to listen on loopback alone, so they get a network to themselves. Some also
# need a second address to resolve their own name.
_ISOLATED = ("hyperqueue", "slurm", "taskvine", "ray")
_ALONE = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--net", "--map-root-user"]
_LOOPBACK = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'


class Peer:
    def __init__(self, process):
        self._process = process

    def time(self, tasks, command=TRUE):
        """With no `command`, it is work that starts no process."""
        with forking(tasks if command else 0):
            return self.ask(tasks, command)

    def ask(self, *work):
        print(json.dumps(work), file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


@contextlib.contextmanager
def forking(tasks):
    """The kernel must have counted a process for each task, whatever a scheduler says."""

    def forks():
        return int(Path("/proc/stat").read_text().partition("processes ")[2].split()[0])

    before = forks()
    yield
    assert forks() - before >= tasks


@contextlib.contextmanager
def peer(name):
    """None, with the reason printed, if it cannot start here."""
    alone = [*_ALONE, "sh", "-c", _LOOPBACK, "sh"] if name in _ISOLATED else []
    argv = [*alone, sys.executable, "-m", f"{__name__}.{name}_peer"]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        line = ""
        for line in map(str.strip, process.stdout):
            if line == "ready":
                break
        if line == "ready":
            yield Peer(process)
        else:
            print(f"{name} is left out: {line or 'it did not start'}", flush=True)
            yield None


def serve(measure, warm_up=(1, TRUE)):
    measure(*warm_up)
    print("ready", flush=True)
    for line in sys.stdin:
        print(measure(*json.loads(line)), flush=True)
