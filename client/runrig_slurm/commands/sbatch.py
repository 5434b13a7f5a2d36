"""sbatch: submits a script as a job."""

import os
import re
from typing import TypedDict

import runrig
from runrig_slurm import layout, messages, patterns, script, submission, units, variables
from runrig_slurm.options import Given, Parser

PARSER = Parser(
    "[OPTIONS] [SCRIPT [ARG]...]",
    f"{submission.OPTIONS} array,a= wrap= parsable wait,W requeue no-requeue ignore-pbs",
    submission.HARMLESS,
    submission.REFUSED | {"use a partition whose class reserves whole nodes": "exclusive?"},
    status=255,
)
# The variables, after SBATCH_, whose names are not those of their options.
_RENAMED = {"TIMELIMIT": "time", "ARRAY_INX": "array", "MEM_PER_NODE": "mem", "DEBUG": "verbose"}
_EXCLUSIVE = (layout.MEMORY, ("requeue", "no-requeue"))


class Files(TypedDict):
    stdin: str | None
    stdout: str
    stderr: str
    append: bool


def main(words: list[str]) -> int:
    typed, rest = PARSER.parse(words)
    if "wrap" not in typed:
        text = script.read(rest[0] if rest else None)
        directives = list(script.directives(text, "ignore-pbs" in typed))
    elif rest:
        raise messages.error("Script arguments not permitted with --wrap option")
    else:
        text, directives = f"#!/bin/sh\n{typed['wrap']}\n", []
    written, strays = PARSER.parse(directives, anywhere=True)
    if strays or "wrap" in written:
        stray = strays[0] if strays else "--wrap"
        raise messages.error(f"Invalid directive found in batch script: {stray}", status=255)
    given = PARSER.sift(_merged(written, _from_environment(), typed))
    name = given.get("job-name") or (
        "wrap" if "wrap" in given else os.path.basename(rest[0]) if rest else "sbatch"
    )
    with runrig.Client() as client:
        arguments = submission.arguments(client, given, name, text, rest[1:])
        array, most = _array(given, arguments["env"])
        files, once = _files(given, arguments["env"]), "no-requeue" in given
        try:
            job = client.submit(
                **arguments, **files, array=array, max_running=most, no_requeue=once
            )
        except runrig.Refused as refusal:
            cause = "Job dependency problem" if refusal.cause == "unknown-dependency" else refusal
            raise messages.error(f"Batch job submission failed: {cause}") from None
        if "parsable" in given or "quiet" not in given:
            print(job.id if "parsable" in given else f"Submitted batch job {job.id}", flush=True)
        return _wait(job) if "wait" in given else 0


def _from_environment() -> Given:
    words = []
    for variable, text in os.environ.items():
        if (name := variable.removeprefix("SBATCH_")) != variable:
            option = _RENAMED.get(name, name.lower().replace("_", "-"))
            if PARSER.takes(option) is None:
                messages.say(f"ignoring {variable}, which names no option")
            else:
                words.append(f"--{option}={text}" if PARSER.takes(option) == "=" else f"--{option}")
    return PARSER.parse(words)[0]


def _merged(*sources: Given) -> Given:
    """A later source's option replaces an earlier one's, and those that it excludes."""
    given: Given = {}
    for source in sources:
        replaced = {name for group in _EXCLUSIVE if source.keys() & group for name in group}
        given = {name: text for name, text in given.items() if name not in replaced} | source
    return given


def _array(given: Given, env: dict[str, str]) -> tuple[str | None, int | None]:
    """Return the array's indices, and how many tasks may run at once."""
    if "array" not in given:
        return None, None
    indices, percent, most = given["array"].partition("%")
    indices = re.sub(r"^\[(.*)\]$", r"\1", indices)
    try:
        spans, limit = units.ranges(indices), int(most) if percent else None
        if max(span[-1] for span in spans) >= 10**9:
            raise ValueError(indices)
    except ValueError:
        raise messages.error(
            "Batch job submission failed: Invalid job array specification"
        ) from None
    env |= variables.for_array(spans)
    return indices, limit or None


def _files(given: Given, env: dict[str, str]) -> Files:
    is_array = "array" in given
    whose = (env["SLURM_JOB_NAME"], env["SLURM_JOB_USER"], is_array)

    def path(pattern: str) -> str:
        return os.devnull if pattern.lower() == "none" else patterns.for_runrig(pattern, *whose)

    stdin = path(given["input"]) if "input" in given else None
    stdout = path(given.get("output", "slurm-%A_%a.out" if is_array else "slurm-%j.out"))
    stderr = path(given["error"]) if "error" in given else stdout
    append, written = submission.appends(given), {stdout, stderr} - {os.devnull}
    has_several = int(env.get("SLURM_ARRAY_TASK_COUNT", 1)) > 1
    if has_several and not append and any("{index" not in each for each in written):
        messages.say("the array's tasks share a file, so they append to it: %a gives each its own")
        append = True
    return Files(stdin=stdin, stdout=stdout, stderr=stderr, append=append)


def _wait(job: runrig.Job) -> int:
    """Wait for the job, and return its tasks' worst status. A signal counts as 1."""
    if job.wait().state == "succeeded":
        return 0
    return max((task.exit_code or 1 for task in job.tasks("failed")), default=1)
