"""A stamp is the part of a file's status that shows whether anything has touched the file."""

import os
import stat

from runrig_shared.files.manifest import Entry

Stamp = tuple[int, ...]
Stamps = dict[bytes, tuple[Entry, Stamp]]  # What was put at each path, and its stamp just after.


def stamp(status: os.stat_result) -> Stamp:
    """No task can set a ctime, and every change moves it. A folder's contents do not count."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_ino, status.st_mode, status.st_uid, status.st_gid
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
