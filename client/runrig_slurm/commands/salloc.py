"""salloc: runs a command or a shell in a new job, from which srun starts steps."""

import os

import runrig
from runrig_slurm import attached, messages, submission
from runrig_slurm.options import Parser

PARSER = Parser(
    "[OPTIONS] [COMMAND [ARG]...]",
    submission.OPTIONS,
    f"{submission.HARMLESS} bell no-bell kill-command,K?",
    submission.REFUSED | {"use `runrig reserve`": "no-shell", "wait for it": "immediate,I? x11?"},
    status=255,
)
_VARIABLES = """SLURM_{CLUSTERS} SALLOC_{ACCOUNT CLUSTERS CONSTRAINT CPUS_PER_GPU EXCLUSIVE GPUS
GPUS_PER_NODE GPUS_PER_TASK GRES IMMEDIATE MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE=mem OVERCOMMIT
PARTITION QOS RESERVATION SIGNAL TIMELIMIT=time CONTAINER BURST_BUFFER=bb}"""
# Its notices come from the node, since only that knows when the job has started.
_RUN = """[ $0 = quiet ] || echo "salloc: Granted job allocation $SLURM_JOB_ID" >&2
"$@"
status=$?
[ $0 = quiet ] || echo "salloc: Relinquishing job allocation $SLURM_JOB_ID" >&2
exit $status"""


def main(words: list[str]) -> int:
    typed, command = PARSER.parse(words)
    given, causes = PARSER.from_environment(_VARIABLES) | typed, messages.Causes()
    PARSER.check(given, causes)
    for name in given.keys() & {"output", "error", "input", "open-mode"}:
        causes.add(messages.unsupported(f"--{name} for salloc", "give it to srun"))
    given = PARSER.without_harmless(given) | ({"pty": ""} if os.isatty(0) and os.isatty(1) else {})
    name = given.get("job-name") or (os.path.basename(command[0]) if command else "interactive")
    command = command or [os.environ.get("SHELL", "/bin/sh")]
    command = ["/bin/sh", "-c", _RUN, "quiet" if "quiet" in given else "salloc", *command]
    with runrig.Client() as client:
        job = submission.Submission(client, given, causes)
        causes.check()
        return attached.run(client, job, given, name, command, reports=False)
