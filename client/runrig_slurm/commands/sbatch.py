"""sbatch: submits a script as a job."""

import itertools
import os
import re
from typing import TypedDict

import runrig
from runrig_slurm import (
    dependencies,
    layout,
    messages,
    patterns,
    script,
    step_lines,
    submission,
    units,
    variables,
)
from runrig_slurm.commands import srun
from runrig_slurm.options import Given, Parser, named_variables

PARSER = Parser(
    "[OPTIONS] [SCRIPT [ARG]...]",
    f"{submission.OPTIONS} array,a= wrap= parsable wait,W requeue no-requeue ignore-pbs",
    submission.HARMLESS,
    submission.REFUSED,
    status=255,
)
VARIABLES = """SLURM_{CLUSTERS} SBATCH_{ACCOUNT ACCTG_FREQ ARRAY_INX=array BATCH BURST_BUFFER=bb
CLUSTERS CONSTRAINT CONTAINER CORE_SPEC CPUS_PER_GPU DEBUG=verbose DELAY_BOOT DISTRIBUTION ERROR
EXCLUSIVE EXPORT GET_USER_ENV GPU_BIND GPU_FREQ GPUS GPUS_PER_NODE GPUS_PER_TASK GRES GRES_FLAGS
HINT IGNORE_PBS INPUT JOB_NAME MEM_BIND MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE=mem NETWORK NO_KILL
NO_REQUEUE OPEN_MODE OUTPUT OVERCOMMIT PARTITION POWER PROFILE QOS REQ_SWITCH=switches REQUEUE
RESERVATION SIGNAL SPREAD_JOB THREAD_SPEC THREADS_PER_CORE TIMELIMIT=time USE_MIN_NODES WAIT
WAIT_ALL_NODES WAIT4SWITCH=switches WCKEY}"""
_EXCLUSIVE = (layout.MEMORY, ("requeue", "no-requeue"))


class Files(TypedDict):
    stdin: str | None
    stdout: str
    stderr: str
    append: bool


def main(words: list[str]) -> int:
    typed, rest = PARSER.parse(words)
    inherited, causes = _from_environment(), messages.Causes()
    if "wrap" not in typed:
        text = script.read(rest[0] if rest else None)
        directives = list(script.directives(text, "ignore-pbs" in inherited | typed))
    elif rest:
        raise messages.error("Script arguments not permitted with --wrap option")
    else:
        text, directives = f"#!/bin/sh\n{typed['wrap']}\n", []
    written, strays = PARSER.parse(directives, anywhere=True, causes=causes)
    # After an unknown option, a stray word is likely to be its value.
    for stray in ["--wrap"] * ("wrap" in written) + ([] if causes.failures else strays[:1]):
        causes.add(messages.error(f"Invalid directive found in batch script: {stray}", status=255))
    PARSER.check(given := _merged(written, inherited, typed), causes)
    given = PARSER.without_harmless(given)
    name = given.get("job-name") or (
        "wrap" if "wrap" in given else os.path.basename(rest[0]) if rest else "sbatch"
    )
    with runrig.Client() as client:
        checked = submission.Submission(client, given, causes)
        array, most = causes.attempt((None, None), _array, given)
        causes.attempt(False, submission.appends, given)
        _check_steps(text, causes)
        causes.check()
        if "test-only" in given:
            checked.tell_forecast()
            return 0
        arguments = checked.arguments(
            name, text, rest[1:], os.path.abspath(rest[0]) if rest else ""
        )
        arguments["env"] |= variables.for_array(units.ranges(array)) if array else {}
        files, once = _files(given, arguments["env"]), "no-requeue" in given
        try:
            job = client.submit(
                **arguments, **files, array=array, max_running=most, no_requeue=once
            )
        except runrig.Refused as refusal:
            if refusal.cause == "unknown-dependency":
                raise dependencies.problem() from None
            raise messages.error(f"Batch job submission failed: {refusal}") from None
        if "parsable" in given or "quiet" not in given:
            print(job.id if "parsable" in given else f"Submitted batch job {job.id}", flush=True)
        return _wait(job) if "wait" in given else 0


def _from_environment() -> Given:
    known = named_variables(VARIABLES)
    for name in (name for name in os.environ if name.startswith("SBATCH_") and name not in known):
        messages.say(f"ignoring {name}, as Slurm does")
    return PARSER.from_environment(VARIABLES)


def _check_steps(text: str, causes: messages.Causes) -> None:
    for number, words in step_lines.find(text):
        if {"-V", "--version", "--help", "--usage"}.intersection(words):
            continue
        # An option's name, or a value that an option needs, may come from the shell.
        known = itertools.takewhile(lambda word: not re.match(r"-[\w-]*[$`]", word), words)
        own = messages.Causes()
        srun.check(srun.PARSER.parse([*known, "$"], causes=own)[0], True, own)
        for failure in own.failures:
            cause = re.sub(r"^\w+: (error: )?", "", str(failure).partition("\n")[0])
            causes.add(messages.error(f"line {number}: srun: {cause}", status=failure.status))


def _merged(*sources: Given) -> Given:
    """A later source's option replaces an earlier one's, and those that it excludes."""
    given: Given = {}
    for source in sources:
        replaced = {name for group in _EXCLUSIVE if source.keys() & group for name in group}
        given = {name: text for name, text in given.items() if name not in replaced} | source
    return given


def _array(given: Given) -> tuple[str | None, int | None]:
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
