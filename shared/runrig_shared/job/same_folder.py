"""Decides whether a folder on a node is the one that a job was submitted from.

The same path proves nothing: two machines may each have their own /home/ada/study, and a task in
the wrong one would read stale files and leave its results there.
"""

import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import PurePosixPath

from runrig_shared.job.origin import Mount, Origin

# Types of file system, as /proc/self/mountinfo names them.
NETWORK = frozenset(
    {
        *("nfs", "nfs4", "cifs", "smb3", "afs", "lustre", "gpfs", "ceph", "beegfs", "panfs"),
        *("wekafs", "pvfs2", "gfs2", "ocfs2", "9p", "virtiofs", "fuse.glusterfs", "fuse.sshfs"),
        *("fuse.ceph-fuse", "fuse.juicefs", "fuse.mfs", "fuse.daos"),
    }
)


def origin_of(path: str) -> Origin:
    inode = os.stat(path).st_ino  # This comes first, so that an automounter mounts it.
    host = f"{socket.gethostname()} {_read_once('/etc/machine-id')}"
    mount = mount_of(os.path.realpath(path), _read("/proc/self/mountinfo"))
    return Origin(path, inode, host, _read_once("/proc/sys/kernel/random/boot_id"), mount)


def mount_of(real_path: str, mountinfo: str) -> Mount:
    """A mount hides the earlier ones at and below its own place, so the last that fits is taken."""
    for line in reversed(mountinfo.splitlines()):
        _, _, device, root, place, *rest = line.split(" ")
        place = _unescaped(place).rstrip("/")
        if f"{real_path}/".startswith(f"{place}/"):
            kind, source = rest[rest.index("-") + 1 :][:2]
            inner = _unescaped(root).rstrip("/") + real_path.removeprefix(place)
            return Mount(device, kind, _unescaped(source), inner)
    return Mount()


def is_same(theirs: Origin, ours: Origin) -> bool:
    there, here = theirs.mount, ours.mount
    if theirs.boot == ours.boot and (there.device, there.inner) == (here.device, here.inner):
        return True
    if there.kind in NETWORK or here.kind in NETWORK:
        # A server and its clients agree on inode numbers, whatever each calls the server.
        exported = [PurePosixPath(each.source + each.inner) for each in (there, here)]
        return theirs.inode == ours.inode or exported[0] == exported[1]
    has_restarted = theirs.host == ours.host and theirs.boot != ours.boot
    return has_restarted and (there.kind, there.inner) == (here.kind, here.inner)


def is_here(origin: Origin, shared_paths: Iterable[str]) -> bool:
    """The node's owner vouches for the folders under `shared_paths`."""
    if not os.path.isdir(origin.path):
        return False
    if any(PurePosixPath(origin.path).is_relative_to(each) for each in shared_paths):
        return True
    with suppress(OSError):
        found = os.stat(origin.path)
        return _is_same_as(origin, found.st_dev, found.st_ino)
    return False


@lru_cache(maxsize=16)
def _is_same_as(origin: Origin, device: int, inode: int) -> bool:
    """While its path leads to this device and inode, the mounts need not be read again."""
    return is_same(origin, origin_of(origin.path))


def _read(path: str) -> str:
    """A client that is not on Linux has none of these files."""
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read()).strip()
    return ""


_read_once = cache(_read)


def _unescaped(field: str) -> str:
    if "\\" not in field:
        return field
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
