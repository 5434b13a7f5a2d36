"""Runs a step: the tasks that srun starts on the CPUs that its job already holds."""

import contextlib
import fcntl
import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, NamedTuple

from runrig_slurm import layout, messages, patterns, submission, units, variables
from runrig_slurm.options import Given

STEP = "RUNRIG_STEP"  # A signal finds a step's processes by this variable.
LOOK_AGAIN = 0.1
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

# Each node has its own values of these, so they are not sent to another.
_NODE_SPECIFIC = re.compile(
    r"RUNRIG_(?!SLURM_|HOME$|URL$|TOKEN$|THREADS$).*|.*_MCA_.*|.*_VISIBLE_DEVICES"
)


class JobResources(NamedTuple):
    script: int  # The pid of the batch script.
    cpus: int  # On each node.
    cpus_per_task: int
    tasks: list[int]


class CpuLocks:
    """A file that the job holds open. Its length counts the steps, and a locked byte is a CPU."""

    def __init__(self, resources: JobResources) -> None:
        path, self._resources, self._file = f"/proc/{resources.script}/fd/8", resources, None
        with contextlib.suppress(OSError):  # A script may have reused the descriptor.
            if "/runrig-slurm." in os.readlink(path) and STEP not in os.environ:
                self._file = os.open(path, os.O_RDWR | os.O_APPEND)

    def next_step(self) -> int:
        if self._file is None:
            return 0
        os.write(self._file, b".")
        return os.lseek(self._file, 0, os.SEEK_CUR) - 1

    def acquire(self, cpus: list[int]) -> list[int]:
        """Wait until so many are free on different nodes, lock them until exit, and list those."""
        while self._file is not None:
            nodes, left = list[int](), iter(range(len(self._resources.tasks)))
            for wanted in cpus:
                nodes += itertools.islice((node for node in left if self._lock(node, wanted)), 1)
            if len(nodes) == len(cpus):
                return nodes
            fcntl.lockf(self._file, fcntl.LOCK_UN)
            time.sleep(LOOK_AGAIN * (1 + os.urandom(1)[0] / 256))  # Jitter keeps two apart.
        return list(range(len(cpus)))

    def _lock(self, node: int, wanted: int) -> bool:
        assert self._file is not None
        first, size = node * self._resources.cpus, self._resources.cpus
        for cpu in range(first, first + size):
            with contextlib.suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, cpu)
                if not (wanted := wanted - 1):
                    return True
        fcntl.lockf(self._file, fcntl.LOCK_UN, size, first)
        return False


def run(given: Given, command: list[str]) -> int:
    """Return the worst of the tasks' exit statuses."""
    script, on_each_node, cpus_per_task, *tasks = map(int, os.environ[variables.JOB].split())
    resources = JobResources(script, on_each_node, cpus_per_task, tasks)
    counts, cpus = _layout(resources, given)
    locks = CpuLocks(resources)
    nodes = range(len(counts)) if "overlap" in given else locks.acquire([n * cpus for n in counts])
    step = _Step(given, command, locks.next_step(), dict(zip(nodes, counts, strict=True)), cpus)
    return step.run()


def _layout(resources: JobResources, given: Given) -> tuple[list[int], int]:
    cpus = layout.value(given, "cpus-per-task", units.count) or resources.cpus_per_task
    own = {k: text for k, text in given.items() if k in ("nodes", "ntasks", "ntasks-per-node")}
    if not own:
        counts = resources.tasks
    else:
        tasks = layout.value(own, "ntasks", units.count)
        if own.keys() == {"nodes"}:  # Use as many on each as the job has.
            own["ntasks-per-node"] = str(min(resources.tasks))
        if "nodes" not in own and not (tasks and "ntasks-per-node" in own):
            own["nodes"] = str(min(len(resources.tasks), tasks or len(resources.tasks)))
        counts = layout.of(own).tasks
    if len(counts) > len(resources.tasks) or max(counts) * cpus > resources.cpus:
        job = os.environ.get("SLURM_JOB_ID")
        cause = "More processors requested than permitted"
        raise messages.error(f"Unable to create step for job {job}: {cause}")
    return counts, cpus


def _remote_script(
    argv: list[str], env: dict[str, str], stdin: IO[bytes] | int | None
) -> IO[bytes]:
    """Variables go in a file, and not in a command line, which every user of a node can read."""
    sent = [k for k in env if k.isidentifier() and (k == STEP or not _NODE_SPECIFIC.fullmatch(k))]
    lines = [shlex.join(["unset", *variables.MISLEADING])]
    # With `command`, a name that the shell keeps for itself, such as UID, does not end the script.
    lines += (f"command export {name}={shlex.quote(env[name])} 2>/dev/null" for name in sent)
    if stdin is not None and not isinstance(stdin, int):
        lines.append(f"exec <{shlex.quote(os.path.abspath(stdin.name))}")
    lines.append(f"exec {shlex.join(argv)}")
    script = tempfile.TemporaryFile()  # noqa: SIM115 - until srun exits
    script.write(os.fsencode("\n".join(lines)))
    script.seek(0)
    return script


class _Step:
    def __init__(
        self, given: Given, command: list[str], number: int, counts: dict[int, int], cpus: int
    ) -> None:
        self._given, self._command, self._number, self._counts = given, command, number, counts
        self._hosts = os.environ.get("RUNRIG_HOSTS", os.environ["RUNRIG_NODE"]).split(",")
        self._cpus, self._files = cpus, dict[str, IO[bytes]]()
        self._labellers: list[threading.Thread] = []
        self._writing = threading.Lock()

    def run(self) -> int:
        places = [(node, local) for node, count in self._counts.items() for local in range(count)]
        tasks = [self._start(number, *place) for number, place in enumerate(places)]
        self._pass_signals_on([t for t, (node, _) in zip(tasks, places, strict=True) if not node])
        worst, left = 0, {task.pid: number for number, task in enumerate(tasks)}
        while left:
            pid, raw = os.wait()
            number = left.pop(pid)
            tasks[number].returncode = code = os.waitstatus_to_exitcode(raw)
            if code:
                how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
                messages.say(f"error: {self._hosts[places[number][0]]}: task {number}: {how}")
            if code and not worst and self._given.get("kill-on-bad-exit", "0") != "0":
                for other in left.values():
                    os.kill(tasks[other].pid, signal.SIGKILL)
            worst = max(worst, code if code >= 0 else 128 - code)
        for thread in self._labellers:
            thread.join()
        return worst

    def _pass_signals_on(self, local: list[subprocess.Popen[bytes]]) -> None:
        """Pass signals to the tasks and keep running, so that they have time to stop."""

        def forward(number: int, _: object) -> None:
            for task in (task for task in local if task.returncode is None):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(task.pid, number)

        for number in _FORWARDED:
            signal.signal(number, forward)

    def _start(self, number: int, node: int, local: int) -> subprocess.Popen[bytes]:
        env = self._environment(number, node, local)
        # Only its node knows which GPUs it has.
        shell = 'export SLURM_TASK_PID=$$ SLURMD_NODENAME="$RUNRIG_NODE"; '
        if each := layout.value(
            self._given, "gpus-per-task", lambda text: int(text.rpartition(":")[2])
        ):
            own = f"cut -d, -f{local * each + 1}-{(local + 1) * each}"
            shell += f'export CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES" | {own}); '
        folder = os.path.join(os.getcwd(), self._given.get("chdir", ""))
        shell += f'cd {shlex.quote(folder)} && exec "$@"'
        argv = ["/bin/sh", "-c", shell, "srun", *variables.past_a_shell(env), *self._command]
        values = self._values(number, node)
        stdin = self._input(number, values)
        if node:
            stdin = _remote_script(argv, env, stdin)
            argv, env = [os.environ["RUNRIG_RSH"], "--script", str(node)], dict(os.environ)
        out = self._output(self._given.get("output"), values, sys.stdout)
        err = self._output(self._given.get("error", self._given.get("output")), values, sys.stderr)
        labelled = "label" in self._given
        task = subprocess.Popen(
            argv,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE if labelled else out,
            stderr=subprocess.PIPE if labelled else err,
        )
        for pipe, file in ((task.stdout, out), (task.stderr, err)) if labelled else ():
            label = b"%*d: " % (len(str(sum(self._counts.values()) - 1)), number)
            self._labellers.append(threading.Thread(target=self._label, args=(label, pipe, file)))
            self._labellers[-1].start()
        return task

    def _environment(self, number: int, node: int, local: int) -> dict[str, str]:
        counts, tasks = list(self._counts.values()), sum(self._counts.values())
        env = dict(os.environ)
        if (export := self._given.get("export", "ALL")).upper() != "ALL":
            own = {k: v for k, v in env.items() if k.startswith(("SLURM", "RUNRIG_", "CUDA_"))}
            env = own | variables.inherited(export)
        first = number - local
        found: dict[str, object] = {
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), tasks),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(counts)),
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID", STEP), self._number),
            **dict.fromkeys(
                ("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), layout.compressed(counts)
            ),
            "SLURM_STEP_NODELIST": ",".join(self._hosts[each] for each in self._counts),
            "SLURM_GTIDS": ",".join(map(str, range(first, first + self._counts[node]))),
            "SLURM_NODEID": list(self._counts).index(node),
            "SLURM_PROCID": number,
            "SLURM_LOCALID": local,
        }
        if variables.threads_are_default(env):
            found |= dict.fromkeys(("OMP_NUM_THREADS", "RUNRIG_THREADS"), self._cpus)
        if "cpus-per-task" in self._given:
            found["SLURM_CPUS_PER_TASK"] = self._cpus
        return env | {name: str(value) for name, value in found.items()}

    def _values(self, number: int, node: int) -> dict[str, str]:
        env = os.environ
        job = env.get("SLURM_JOB_ID", env["RUNRIG_JOB_ID"])
        return {
            "A": env["RUNRIG_JOB_ID"],
            "a": env.get("SLURM_ARRAY_TASK_ID", patterns.NO_INDEX),
            "j": job,
            "J": f"{job}.{self._number}",
            "s": str(self._number),
            "t": str(number),
            "N": self._hosts[node],
            "n": str(list(self._counts).index(node)),
            "u": env.get("SLURM_JOB_USER", ""),
            "x": env.get("SLURM_JOB_NAME", ""),
        }

    def _input(self, number: int, values: dict[str, str]) -> IO[bytes] | int | None:
        pattern = self._given.get("input", "0")
        if pattern in ("0", "all", "none"):
            return subprocess.DEVNULL if number or pattern == "none" else None
        return open(patterns.filled(pattern, values), "rb")

    def _output(self, pattern: str | None, values: dict[str, str], own: IO[str]) -> IO[bytes]:
        if pattern in (None, "all"):
            return open(own.fileno(), "wb", 0, closefd=False)
        path = os.devnull if pattern == "none" else patterns.filled(pattern or "", values)
        if path not in self._files:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            self._files[path] = open(path, "ab", 0)  # noqa: SIM115 - until srun exits
            if not submission.appends(self._given) and os.path.isfile(path):
                self._files[path].truncate(0)
        return self._files[path]

    def _label(self, label: bytes, pipe: IO[bytes], file: IO[bytes]) -> None:
        for line in pipe:
            with self._writing:
                file.write(label + line.removesuffix(b"\n") + b"\n")
