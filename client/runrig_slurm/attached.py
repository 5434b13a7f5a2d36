"""Submits a job for srun or salloc, and stays attached to it."""

import os
import shlex
import signal
import sys
import threading

import runrig
from runrig_slurm import messages, stdin, submission, variables
from runrig_slurm.options import Given


def run(
    client: runrig.Client,
    job: submission.Submission,
    given: Given,
    name: str,
    command: list[str],
    reports: bool,
) -> int:
    """With `reports`, a status other than 0 is told as srun tells a task's."""
    if "test-only" in given:
        job.tell_forecast()
        return 0
    if "pty" in given:
        return _on_a_terminal(job.arguments(name, _script(given, command), []))
    relay = stdin.Relay.if_needed() if given.get("input", "0") in ("0", "all") else None
    text = _script(given, command, relay.script if relay else "")
    submitted = client.submit(**job.arguments(name, text, []), no_requeue=True)
    if relay:
        relay.start(client.job(submitted.id))
    status = _follow(submitted, reports)
    if relay:
        relay.finish()
    return status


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
        "uses": [f"{name}={count}" for name, count in arguments["uses"].items()],
        "memory": memory and f"{memory}B",
        "time": time and f"{time}s",
    }
    for name, value in {**arguments, **as_typed}.items():
        flag = "--" + name.removesuffix("_").replace("_", "-")
        for each in filter(None, value if isinstance(value, list) else [value]):
            words.append(flag if each is True else f"{flag}={each}")
    argv = [sys.executable, "-E", "-P", "-m", "runrig", "run", *words, "--", *arguments["command"]]
    os.execve(argv[0], argv, {**os.environ, **env})
