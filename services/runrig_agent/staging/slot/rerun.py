"""The script, left in a slot, that runs its task again."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from runrig_agent.runner.process.launch import MARK, Account

NAME = "runrig-rerun.sh"


def script(argv: Sequence[str], env: Mapping[bytes, bytes], umask: int) -> bytes:
    # With the mark, it would be killed as a stray of the runner.
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    words = [f"{name}={value}" for name, value in variables.items() if name != MARK]
    if "=" in argv[0]:  # `env` would take the program for a variable.
        argv = ("/bin/sh", "-c", 'exec "$0" "$@"', *argv)
    lines = [
        "#!/bin/sh",
        "# Runs the task again, with its arguments and its environment but none of its limits.",
        f"cd {shlex.quote(variables['PWD'])} || exit",
        f"umask {umask:03o}",
        " \\\n  ".join(["exec env -i --", *map(shlex.quote, words), shlex.join(argv)]),
    ]
    return os.fsencode("\n".join(lines) + "\n")


def leave(slot: int, text: bytes, account: Account) -> None:
    """`slot` is a descriptor. Whatever the task left under the name is not written through."""
    with suppress(FileNotFoundError):
        os.unlink(NAME, dir_fd=slot)
    descriptor = os.open(NAME, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700, dir_fd=slot)
    with open(descriptor, "wb") as file:
        file.write(text)
        account.give(descriptor)
