"""Keeps the logs and files of deleted jobs for as long as a backup is being made.

A backup reads the databases first and the files last, so it may have a job that has since gone.
It takes the lock before it reads anything. Whoever deletes looks at the lock after seeing that the
job is gone, since a backup that begins later than that does not have the job.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


class BackupLock:
    """The lock is on the gateway's folder itself, and ends with the process that has it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """This waits for any other backup to end."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # The folder may not exist yet, or take no locks.
                stack.enter_context(self._locked(fcntl.LOCK_EX))
            yield

    def is_held(self) -> bool:
        try:
            with self._locked(fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)

    @contextlib.contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, how)
            yield
        finally:
            os.close(descriptor)
