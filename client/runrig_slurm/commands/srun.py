"""srun: runs a step within a job, or elsewhere submits a job of one step."""

import os
import re
import shlex
import signal
import sys
import threading

import runrig
from runrig_slurm import layout, messages, stdin, submission, variables
from runrig_slurm.options import Given, Parser

PARSER = Parser(
    "[OPTIONS] COMMAND [ARG]...",
    f"""{submission.OPTIONS} label,l unbuffered,u exclusive? exact overlap kill-on-bad-exit,K? pty
    mpi=""",
    f"{submission.HARMLESS} wait,W= whole resv-ports? preserve-env,E",
    submission.REFUSED
    | {
        "use `runrig exec`": "jobid=",
        "start each in the script": """multi-prog prolog= epilog= task-prolog= task-epilog= bcast?
        relative,r= het-group= immediate,I? x11?""",
    },
    status=255,
)

_OF_A_STEP = (
    *("label", "output", "error", "input", "open-mode", "kill-on-bad-exit"),
    *("cpus-per-task", "gpus-per-task"),
)
_ONLY_OF_A_JOB = ("dependency", "hold", "signal")


def main(words: list[str]) -> int:
    given, command = PARSER.parse(words)
    inside = "RUNRIG_SLURM_JOB" in os.environ
    if given.get("cpu-bind") in ("q", "quiet", "none"):  # These ask for no binding.
        del given["cpu-bind"]
    given = PARSER.sift(given)
    if not command:
        raise messages.Failure("srun: fatal: No command given to execute.")
    if given.get("mpi", "none") != "none":
        raise messages.error(f"--mpi={given['mpi']} is not supported by Runrig: use mpirun")
    if inside:
        return _step(given, command)
    if "exclusive" in given:
        raise messages.error("--exclusive is not supported by Runrig, outside a job")
    with runrig.Client() as client:
        name = given.get("job-name") or os.path.basename(re.split(r"[\s=]", command[0])[0])
        if "pty" in given:
            text = _script(given, command)
            return _on_a_terminal(submission.arguments(client, given, name, text, []))
        flags = [f"--{n}={given[n]}" if given[n] else f"--{n}" for n in _OF_A_STEP if n in given]
        if is_step := bool(flags) or sum(layout.of(given).tasks) > 1:
            command = [os.path.join(messages.folder, "srun"), *flags, "--", *command]
        else:  # The node then needs nothing of this package.
            command = ["env", "RUNRIG_STEP=0", "SLURM_STEP_ID=0", "SLURM_NTASKS=1", *command]
        relay = stdin.Relay.if_needed() if given.get("input", "0") in ("0", "all") else None
        text = _script(given, command, relay.script if relay else "")
        job = client.submit(**submission.arguments(client, given, name, text, []), no_requeue=True)
        if relay:
            relay.start(client.job(job.id))
        status = _follow(job, reports=not is_step)
        if relay:
            relay.finish()
        return status


def _step(given: Given, command: list[str]) -> int:
    from runrig_slurm import steps  # Only a node has all that it imports.

    for name in (name for name in ("time", *_ONLY_OF_A_JOB) if name in given):
        raise messages.error(f"--{name} is not supported by Runrig for a step: give it to the job")
    if limits := [f"--{name}" for name in layout.MEMORY if name in given]:
        messages.say(f"ignoring {limits[0]}: a step shares its job's memory")
    return steps.run({"open-mode": os.environ.get("SLURM_OPEN_MODE", "t")} | given, command)


def _script(given: Given, command: list[str], before: str = "") -> str:
    restoring = variables.past_a_shell(variables.inherited(given.get("export", "ALL")))
    return f"#!/bin/sh\n{before}exec {shlex.join([*restoring, *command])}\n"


def _follow(job: runrig.Job, reports: bool) -> int:
    def copy(stderr: bool) -> None:
        stream = (sys.stderr if stderr else sys.stdout).buffer
        for data in job.stream_logs(follow=True, stderr=stderr):
            stream.write(data)
            stream.flush()

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    errors = threading.Thread(target=copy, args=[True], daemon=True)
    errors.start()
    try:
        copy(stderr=False)
    except (KeyboardInterrupt, BrokenPipeError):
        job.cancel()
        raise
    errors.join()
    task = next(job.wait().tasks())
    if task.outcome == "exit" and reports:
        messages.say(f"error: {task.node}: task 0: Exited with exit code {task.exit_code}")
    elif task.outcome not in ("ok", "exit"):
        messages.say(f"error: {task.node or 'its job'}: task 0: {task.detail or job.reason}")
    return submission.exit_status(task)


def _on_a_terminal(arguments: submission.Arguments) -> int:
    """Become `runrig run --pty`. Variables are passed by name, since arguments are public."""
    env, memory, time, words = arguments["env"], arguments["memory"], arguments["time"], ["--pty"]
    as_typed = {
        "command": None,
        "env": list(env),
        "require": [f"{key}={value}" for key, value in arguments["require"].items()],
        "memory": memory and f"{memory}B",
        "time": time and f"{time}s",
    }
    for name, value in {**arguments, **as_typed}.items():
        flag = "--" + name.removesuffix("_").replace("_", "-")
        for each in filter(None, value if isinstance(value, list) else [value]):
            words.append(flag if each is True else f"{flag}={each}")
    argv = [sys.executable, "-P", "-m", "runrig", "run", *words, "--", *arguments["command"]]
    os.execve(argv[0], argv, {**os.environ, **env})
