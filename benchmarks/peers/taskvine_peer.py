"""TaskVine, with one worker of two cores. It keeps no durable record, and syncs no file.

It runs in the Python that conda-forge's `ndcctools` comes with, which `make bench` installs.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers import serve

PREFIX = Path(__file__).parents[2] / ".venv/taskvine"


def measure(tasks, command, own=None, shared=None):
    """Time `tasks` separate tasks, from declaring their files until their outputs are there.

    With the folder `own`, task N gets its in/N as `in`, and leaves `out` as its out/N.
    With the folder `shared`, each task gets that as `shared`.
    """
    began = time.perf_counter()
    folder = shared and manager.declare_file(shared, cache="workflow")
    for index in range(1, tasks + 1):
        task = vine.Task(shlex.join(command), cores=1)
        if folder:
            task.add_input(folder, "shared")
        if own:
            task.add_input(manager.declare_file(f"{own}/in/{index}"), "in")
            task.add_output(manager.declare_file(f"{own}/out/{index}"), "out")
        manager.submit(task)
    while not manager.empty():
        task = manager.wait(5)
        assert task is None or task.successful(), task.output
    return time.perf_counter() - began


if not (PREFIX / "bin/vine_worker").exists():
    print("it is not installed (`make bench` does that if micromamba is on the PATH)")
    sys.exit()
if Path(sys.prefix).resolve() != PREFIX.resolve():
    os.execl(PREFIX / "bin/python", PREFIX / "bin/python", "-m", __spec__.name)

import ndcctools.taskvine as vine  # noqa: E402

with contextlib.ExitStack() as stack:
    # This is on the disk that Runrig's cluster is on.
    home = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
    os.environ.update(HOME=home, TMPDIR=home)
    os.chdir(home)
    manager = stack.enter_context(vine.Manager(port=0))
    argv = [PREFIX / "bin/vine_worker", "--cores", "2", "127.0.0.1", str(manager.port)]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    worker = stack.enter_context(subprocess.Popen(argv, **quiet))
    stack.callback(worker.terminate)
    serve(measure)
