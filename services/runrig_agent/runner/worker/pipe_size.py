"""Enlarges a worker's pipe while a large value passes, which saves most switches of process."""

import fcntl
from contextlib import suppress

from runrig_agent.runner.process.pipes import READ

LARGE = 1 << 20


def resize(pipe: int, large: bool) -> None:
    """An account's pipes have a limit in total, so a pipe must not stay large."""
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, LARGE if large else READ)
