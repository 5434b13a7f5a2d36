"""srun: runs a step within a job, or elsewhere submits a job of one step."""

import os
import re

import runrig
from runrig_slurm import attached, layout, messages, mpi, submission
from runrig_slurm.options import Given, Parser

# Within a job, the other variables describe that job, and ask nothing of a step.
_STEP_VARIABLES = """SLURM_{DISTRIBUTION EXACT OPEN_MODE OVERLAP MPI_TYPE=mpi LABELIO=label
KILL_BAD_EXIT=kill-on-bad-exit STDINMODE=input STDOUTMODE=output STDERRMODE=error TIMELIMIT=time
UNBUFFEREDIO=unbuffered WORKING_DIR=chdir REMOTE_CWD=chdir EXPORT_ENV=export PROLOG EPILOG
TASK_PROLOG TASK_EPILOG BCAST OVERCOMMIT} SRUN_{CPUS_PER_TASK EXPORT_ENV=export CONTAINER}"""
_JOB_VARIABLES = """SLURM_{ACCOUNT CLUSTERS CONSTRAINT CPUS_PER_GPU DEPENDENCY EXCLUSIVE GPUS GRES
GPUS_PER_NODE GPUS_PER_TASK IMMEDIATE JOB_NAME NNODES=nodes JOB_NUM_NODES=nodes MEM_PER_CPU
MEM_PER_GPU MEM_PER_NODE=mem NPROCS=ntasks NTASKS NTASKS_PER_GPU NTASKS_PER_NODE PARTITION QOS
RESERVATION SIGNAL BURST_BUFFER=bb}"""

PARSER = Parser(
    "[OPTIONS] COMMAND [ARG]...",
    f"""{submission.OPTIONS} label,l unbuffered,u exact overlap kill-on-bad-exit,K? pty mpi=
    relative,r=""",
    f"{submission.HARMLESS} wait,W= whole resv-ports? preserve-env,E accel-bind= slurmd-debug=",
    submission.REFUSED
    | {
        "use `runrig exec`": "jobid=",
        "start each in the script": """multi-prog prolog= epilog= task-prolog= task-epilog= bcast?
        het-group= immediate,I? x11?""",
    },
    status=255,
)

_OF_A_STEP = (
    *("label", "output", "error", "input", "open-mode", "kill-on-bad-exit"),
    *("cpus-per-task", "gpus-per-task", "mpi"),
)
_ONLY_OF_A_JOB = ("dependency", "hold", "signal", "begin", "test-only", "licenses")


def main(words: list[str]) -> int:
    typed, command = PARSER.parse(words)
    inside, causes = "RUNRIG_SLURM_JOB" in os.environ, messages.Causes()
    given = PARSER.from_environment(_STEP_VARIABLES + ("" if inside else _JOB_VARIABLES)) | typed
    if given.get("cpu-bind") in ("q", "quiet", "none"):  # These ask for no binding.
        del given["cpu-bind"]
    check(given, inside, causes)
    given = PARSER.without_harmless(given)
    if not command:
        raise messages.Failure("srun: fatal: No command given to execute.")
    if inside:
        causes.check()
        return _step(given, command)
    with runrig.Client() as client:
        job = submission.Submission(client, given, causes)
        causes.check()
        name = given.get("job-name") or os.path.basename(re.split(r"[\s=]", command[0])[0])
        flags = [f"--{n}={given[n]}" if given[n] else f"--{n}" for n in _OF_A_STEP if n in given]
        is_step = "pty" not in given and (bool(flags) or sum(job.shape.tasks) > 1)
        if is_step:
            command = [os.path.join(messages.folder, "srun"), *flags, "--", *command]
        elif "pty" not in given:  # The node then needs nothing of this package.
            command = ["env", "RUNRIG_STEP=0", "SLURM_STEP_ID=0", "SLURM_NTASKS=1", *command]
        return attached.run(client, job, given, name, command, reports=not is_step)


def check(given: Given, inside: bool, causes: messages.Causes) -> None:
    """Find what can be told to be wrong before any job runs. A value may be a shell's variable."""
    PARSER.check(given, causes)
    plain = {name: text for name, text in given.items() if "$" not in text}
    if not mpi.KINDS.fullmatch(kind := plain.get("mpi", "none")):
        causes.add(messages.unsupported(f"--mpi={kind}", "it has pmix, pmi2 and none"))
    if inside:
        causes.attempt(False, layout.is_cyclic, plain)
        for name in (name for name in _ONLY_OF_A_JOB if name in given):
            causes.add(messages.unsupported(f"--{name} for a step", "give it to the job"))


def _step(given: Given, command: list[str]) -> int:
    from runrig_slurm import steps  # Only a node has all that it imports.

    if limits := [f"--{name}" for name in layout.MEMORY if name in given]:
        messages.say(f"ignoring {limits[0]}: a step shares its job's memory")
    return steps.run(given, command)
