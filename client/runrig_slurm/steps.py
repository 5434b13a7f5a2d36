"""Runs a step: the tasks that srun starts on the CPUs that its job already holds."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from typing import IO

from runrig_slurm import layout, messages, mpi, patterns, step_layout, submission, units, variables
from runrig_slurm.options import Given
from runrig_slurm.step_layout import STEP, StepLayout

KILL_WAIT = 30  # SIGKILL follows SIGTERM after this long, at a step's time limit.
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

# Each node has its own values of these, so they are not sent to another.
_NODE_SPECIFIC = re.compile(
    r"RUNRIG_(?!SLURM_|HOME$|URL$|TOKEN$|THREADS$).*|.*_VISIBLE_DEVICES"
    r"|.*_MCA_.*(sh_agent|default_hostfile|default_slots)"
)


def run(given: Given, command: list[str]) -> int:
    """Return the worst of the tasks' exit statuses."""
    limit = layout.value(given, "time", units.time_limit)
    return _Step(given, command, step_layout.acquire(given)).run(limit)


def _sent(env: dict[str, str]) -> list[str]:
    return [k for k in env if k.isidentifier() and (k == STEP or not _NODE_SPECIFIC.fullmatch(k))]


def _remote_script(
    argv: list[str], env: dict[str, str], stdin: IO[bytes] | int | None
) -> IO[bytes]:
    """Variables go in a file, and not in a command line, which every user of a node can read."""
    lines = [shlex.join(["unset", *variables.MISLEADING])]
    # With `command`, a name that the shell keeps for itself, such as UID, does not end the script.
    lines += (f"command export {name}={shlex.quote(env[name])} 2>/dev/null" for name in _sent(env))
    if stdin is not None and not isinstance(stdin, int):
        lines.append(f"exec <{shlex.quote(os.path.abspath(stdin.name))}")
    lines.append(f"exec {shlex.join(argv)}")
    script = tempfile.TemporaryFile()  # noqa: SIM115 - until srun exits
    script.write(os.fsencode("\n".join(lines)))
    script.seek(0)
    return script


class _Step:
    def __init__(self, given: Given, command: list[str], shape: StepLayout) -> None:
        self._given, self._command, self._hosts = given, command, step_layout.hosts()
        self._number, self._nodes, self._cpus = shape
        self._tasks_on: dict[int, list[int]] = {node: [] for node in self._nodes}
        for task, node in enumerate(self._nodes):
            self._tasks_on[node].append(task)
        self._files = dict[str, IO[bytes]]()
        self._labellers: list[threading.Thread] = []
        self._writing = threading.Lock()

    def run(self, limit: int | None) -> int:
        kind, path = self._given.get("mpi"), self._inherited().get("PATH")
        if len(self._nodes) > 1 and (launcher := mpi.launcher_for(self._command, kind, path)):
            return self._run_by(launcher, limit)
        tasks = list(map(self._start, range(len(self._nodes))))
        self._pass_signals_on([tasks[number] for number in self._tasks_on.get(0, ())])
        self._stop_after(limit, tasks)
        worst, left = 0, {task.pid: number for number, task in enumerate(tasks)}
        while left:
            pid, raw = os.wait()
            number = left.pop(pid)
            tasks[number].returncode = code = os.waitstatus_to_exitcode(raw)
            if code:
                how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
                messages.say(f"error: {self._hosts[self._nodes[number]]}: task {number}: {how}")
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

    def _stop_after(self, limit: int | None, tasks: list[subprocess.Popen[bytes]]) -> None:
        stages = iter((signal.SIGTERM, signal.SIGKILL))

        def stop(*_: object) -> None:
            if (number := next(stages)) == signal.SIGTERM:
                messages.say(
                    f"error: *** STEP {self._values(0)['J']} CANCELLED DUE TO TIME LIMIT ***"
                )
                signal.alarm(KILL_WAIT)
            for task in (task for task in tasks if task.returncode is None):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(task.pid, number)

        signal.signal(signal.SIGALRM, stop)
        signal.alarm(limit or 0)

    def _run_by(self, launcher: mpi.Launcher, limit: int | None) -> int:
        env = {k: text for k, text in self._inherited().items() if mpi.NO_LAUNCHER.get(k) != text}
        scripts = {f"{mpi.TASK}{n}": self._script_of(n, env) for n in range(len(self._nodes))}
        argv = launcher.command(self._nodes, layout.is_cyclic(self._given), [*_sent(env), *scripts])
        stdin = None if self._given.get("input", "0") in ("0", "all") else subprocess.DEVNULL
        # Hydra passes on all that it has, or drops one of a long list.
        if not launcher.is_open_mpi:
            env = {name: env[name] for name in _sent(env)}
        process = subprocess.Popen(argv, env=env | scripts, stdin=stdin)
        self._pass_signals_on([process])
        self._stop_after(limit, [process])
        return code if (code := process.wait()) >= 0 else 128 - code

    def _script_of(self, task: int, env: dict[str, str]) -> str:
        """Write what a task does once an MPI launcher has started it."""
        given, values, last = self._given, self._values(task), len(self._nodes) - 1
        own = {} if self._nodes[task] else {k: env[k] for k in env if _NODE_SPECIFIC.fullmatch(k)}
        own = {k: text for k, text in own.items() if "_MCA_" not in k} | self._own_variables(
            task, env
        )
        lines = [
            f"n=0; while [ $n -le {last} ]; do unset {mpi.TASK}$n; n=$((n + 1)); done",
            shlex.join(["unset", *(name for name in variables.MISLEADING if name not in env)]),
            shlex.join(["export", *map("=".join, own.items())]),
        ]
        if (pattern := given.get("input", "0")) not in ("0", "all", "none"):
            lines.append(f"exec <{shlex.quote(os.path.abspath(patterns.filled(pattern, values)))}")
        for number, name in enumerate(
            (given.get("output"), given.get("error", given.get("output"))), 1
        ):
            if name not in (None, "all"):
                path = os.path.abspath(self._output(name, values, sys.stdout).name)
                lines.append(f"exec {number}>>{shlex.quote(path)}")
        argv = self._argv(task, env)
        if "label" in given:
            label = f"sed -u 's/^/{self._label_of(task)}/'"
            argv = ["bash", "-c", f'exec "$@" > >({label}) 2> >({label} >&2)', "srun", *argv]
        return "\n".join([*lines, f"exec {shlex.join(argv)}"])

    def _argv(self, task: int, env: dict[str, str]) -> list[str]:
        # Only its node knows which GPUs it has.
        shell = 'export SLURM_TASK_PID=$$ SLURMD_NODENAME="$RUNRIG_NODE"; '
        local = self._tasks_on[self._nodes[task]].index(task)
        if each := layout.value(
            self._given, "gpus-per-task", lambda text: int(text.rpartition(":")[2])
        ):
            own = f"cut -d, -f{local * each + 1}-{(local + 1) * each}"
            shell += f'export CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES" | {own}); '
        folder = os.path.join(os.getcwd(), self._given.get("chdir", ""))
        shell += f'cd {shlex.quote(folder)} && exec "$@"'
        return ["/bin/sh", "-c", shell, "srun", *variables.past_a_shell(env), *self._command]

    def _label_of(self, task: int) -> str:
        return f"{task:{len(str(len(self._nodes) - 1))}}: "

    def _start(self, number: int) -> subprocess.Popen[bytes]:
        node, env = self._nodes[number], self._inherited()
        if len(self._nodes) > 1 and self._given.get("mpi") != "none":
            env = mpi.NO_LAUNCHER | env
        env |= self._own_variables(number, env)
        argv, values = self._argv(number, env), self._values(number)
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
            label = self._label_of(number).encode()
            self._labellers.append(threading.Thread(target=self._label, args=(label, pipe, file)))
            self._labellers[-1].start()
        return task

    def _inherited(self) -> dict[str, str]:
        env = dict(os.environ)
        if (export := self._given.get("export", "ALL")).upper() == "ALL":
            return env
        own = {k: v for k, v in env.items() if re.match(r"SLURM|RUNRIG_|CUDA_|\w+_MCA_", k)}
        return own | variables.inherited(export)

    def _own_variables(self, number: int, env: dict[str, str]) -> dict[str, str]:
        counts, tasks = list(map(len, self._tasks_on.values())), len(self._nodes)
        node = self._nodes[number]
        found: dict[str, object] = {
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), tasks),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(counts)),
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID", STEP), self._number),
            **dict.fromkeys(
                ("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), layout.compressed(counts)
            ),
            "SLURM_STEP_NODELIST": ",".join(self._hosts[each] for each in self._tasks_on),
            "SLURM_GTIDS": ",".join(map(str, self._tasks_on[node])),
            "SLURM_NODEID": list(self._tasks_on).index(node),
            "SLURM_PROCID": number,
            "SLURM_LOCALID": self._tasks_on[node].index(number),
        }
        if variables.threads_are_default(env):
            found |= dict.fromkeys(("OMP_NUM_THREADS", "RUNRIG_THREADS"), self._cpus)
        if "cpus-per-task" in self._given:
            found["SLURM_CPUS_PER_TASK"] = self._cpus
        return {name: str(value) for name, value in found.items()}

    def _values(self, number: int) -> dict[str, str]:
        env, node = os.environ, self._nodes[number]
        job = env.get("SLURM_JOB_ID", env["RUNRIG_JOB_ID"])
        return {
            "A": env["RUNRIG_JOB_ID"],
            "a": env.get("SLURM_ARRAY_TASK_ID", patterns.NO_INDEX),
            "j": job,
            "J": f"{job}.{self._number}",
            "s": str(self._number),
            "t": str(number),
            "N": self._hosts[node],
            "n": str(list(self._tasks_on).index(node)),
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
