"""The files that a rank is given beside its working folder. Only its account can open them."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from runrig_agent.runner.messages import Open
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Account
from runrig_shared.job.process.rank_variables import RANK_HOST
from runrig_shared.units import MILLI

if TYPE_CHECKING:
    from runrig_agent.runner.mpi.rsh import Terms

# The task's account may not be able to reach the agent's Python, or its code.
_RSH = """#!/bin/sh
for python in {python} python3; do
    [ -x "$(command -v "$python")" ] && exec "$python" -I -S "$0.py" "$@"
done
echo "runrig: starting a process on another rank needs python3" >&2
exit 255
"""


def make(opening: Open, account: Account) -> str:
    name = f"{os.path.basename(opening.folder)}.rank"
    folder = slots.make(opening.slots, name, account, give=False)
    os.chmod(folder, 0o711)
    return folder


def add_fifo(folder: str, account: Account) -> str:
    os.mkfifo(path := f"{folder}/reports", 0o600)
    account.give(path)
    return path


def add_launcher(
    folder: str, opening: Open, task: int, peers: Sequence[tuple[str, str, int]], account: Account
) -> tuple[str, str]:
    """Returns the paths of a stand-in for ssh, and of a list of the hosts that it knows."""
    grant = opening.grant
    assert opening.relay
    hosts = [f"{RANK_HOST}{rank}" for rank in range(len(peers))]
    ranks = {name: rank for rank, (name, _, _) in enumerate(peers)}
    ranks |= {name: rank for rank, host in enumerate(hosts) for name in (host, str(rank))}
    hosts[grant.rank or 0] = "localhost"
    socket, key = opening.relay
    terms: Terms = {
        "socket": socket,
        "key": key,
        "task": task,
        "ranks": ranks,
        "agent": os.geteuid(),
    }
    with open(os.path.join(os.path.dirname(__file__), "rsh.py")) as source:
        files = {
            "rsh": _RSH.format(python=shlex.quote(os.path.realpath(sys.executable))),
            "rsh.py": source.read(),
            "rsh.json": json.dumps(terms),
            "hosts": "".join(f"{h} slots={max(1, grant.room[0] // MILLI)}\n" for h in hosts),
        }
    for name, text in files.items():
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o500), "w") as file:
            file.write(text)
        account.give(f"{folder}/{name}")
    return f"{folder}/rsh", f"{folder}/hosts"
