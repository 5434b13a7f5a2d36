"""Asking the kernel whether a file is open for writing, by trying for a lease on it.

Unlike a look through /proc, this sees a mapping, and an `open` that has truncated the file but not
yet returned. Not every file system or container allows it, so it only adds to that look.
"""

import fcntl
import functools
import os
import signal
import tempfile
from typing import BinaryIO


def has_writer(file: BinaryIO, folder: str) -> bool:
    """`folder` is one of the agent's on the same file system."""
    return _is_refused(file) and _gives_leases(folder)


def _is_refused(file: BinaryIO) -> bool:
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO, the default, would kill.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@functools.cache
def _gives_leases(folder: str) -> bool:
    """NFS refuses every lease, with the same error as for a writer."""
    descriptor, path = tempfile.mkstemp(prefix="runrig-", dir=folder)
    os.close(descriptor)
    try:
        with open(path, "rb") as trial:
            return not _is_refused(trial)
    finally:
        os.unlink(path)
