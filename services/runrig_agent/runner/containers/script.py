"""The shell script that is a container's first process, and the report that it sends the runner.

It waits at the gate until the runner has put it under the task's limits. It outlives the command,
so that what the command leaves running gets the same time to finish as outside a container. When
the runner closes the `hold` pipe, or dies, everything in the container ends.
"""

import os
import resource
import shlex
import signal
from collections.abc import Mapping, Sequence

from runrig_agent.runner.containers.arguments import CONTROL
from runrig_agent.runner.process.launch import PLAIN_PATH
from runrig_shared.job.process import rlimits

PIPES = ("report", "hold", "gate")
# A runtime carries no fourth stream, and may deliver stderr after the answer that it belongs to.
# So an Executor's worker writes these descriptors to pipes of the runner's.
DIRECT = {2: "stderr", 3: "prints"}
READY, STATUS, NO_FOLDER, NO_PROGRAM = "ready", "status", "no-folder", "no-program"

# The option of `ulimit` for each limit, and its unit.
_ULIMITS = {
    "as": ("v", 1024),
    "core": ("c", 512),
    "cpu": ("t", 1),
    "data": ("d", 1024),
    "fsize": ("f", 512),
    "nofile": ("n", 1),
    "stack": ("s", 1024),
}
_UNREPORTED = (signal.SIGINT, signal.SIGPIPE)  # A shell says nothing when these kill a command.

_SCRIPT = f"""\
exec 7>&2 9>{CONTROL}/report 2>&9 8<{CONTROL}/hold
{{{{ read -r _ <&8; kill -9 -1; }}}} &
exec 8<{CONTROL}/gate
echo {READY} >&9
read -r _ <&8 || exit
(
exec 2>&7 7>&- 8<&-
cd {{folder}} || {{{{ echo {NO_FOLDER} >&9; exit 126; }}}}
unset OLDPWD
{{settings}}
set -- {{command}}
command -v -- "$1" >/dev/null || [ -e "$1" ] || {{{{ echo {NO_PROGRAM} >&9; exit 127; }}}}
exec "$@" 9>&- {{redirections}}
)
echo {STATUS} $? >&9
wait
"""


def write(
    argv: Sequence[str],
    folder: str,
    env: Mapping[str, str],
    umask: int,
    limits: Mapping[str, int],
    direct: bool = False,
) -> bytes:
    """`limits` are the soft ones. A PATH that ends in the default ends in the image's instead."""
    settings = [f"umask {umask:03o}"]
    for name, value in env.items():
        if name == "PATH" and f":{value}".endswith(f":{PLAIN_PATH}"):
            settings.append(f'export PATH={shlex.quote(value.removesuffix(PLAIN_PATH))}"$PATH"')
        elif name.isascii() and name.isidentifier():  # A shell can pass on no other.
            settings.append(f"command export {name}={shlex.quote(value)} 2>/dev/null")
    for name, (option, unit) in _ULIMITS.items():
        soft = limits.get(name, resource.getrlimit(rlimits.NUMBERS[name])[0])
        value = "unlimited" if soft == rlimits.UNLIMITED else str(soft // unit)
        hard = f'"$(ulimit -H -{option})"'
        settings.append(f"ulimit -S -{option} {value} 2>/dev/null || ulimit -S -{option} {hard}")
    text = _SCRIPT.format(
        folder=shlex.quote(folder),
        settings="\n".join(settings),
        command=shlex.join(argv),
        redirections=" ".join(f"{n}>{CONTROL}/{name}" for n, name in DIRECT.items() if direct),
    )
    return os.fsencode(text)


def wait_status(lines: Sequence[str]) -> int | None:
    """Find how the command ended in the report's lines, as `os.wait` would give it.

    A shell gives 128 + N both for signal N and for that exit status. Only for a signal does it
    first print a line of its own, such as "Killed".
    """
    for at, line in enumerate(lines):
        word, _, digits = line.partition(" ")
        if word == STATUS and digits.isdecimal():
            code = int(digits) & 0xFF
            was_reported = at > 0 and lines[at - 1] != READY
            is_signal = 128 < code < 128 + signal.NSIG and (
                was_reported or code - 128 in _UNREPORTED
            )
            return code - 128 if is_signal else code << 8
    return None
