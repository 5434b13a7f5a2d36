"""Reads and atomically writes small private files, such as JSON records with a format version."""

import json
import os
from pathlib import Path
from typing import Any

from runrig_shared.errors import BadInput

_MOUNTS = Path("/proc/self/mountinfo")

NETWORKED = {
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "afs",
    "ceph",
    "lustre",
    "gpfs",
    "beegfs",
    "fuse.sshfs",
    "fuse.glusterfs",
}

_PLAINLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


def write_private(path: Path, content: str | bytes) -> None:
    """Replace `path` durably, readable by its owner alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    mode = "w" if isinstance(content, str) else "wb"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def write_small(path: str, data: bytes, flags: int = os.O_TRUNC, durably: bool = False) -> None:
    """Write a private file in three system calls. `open` makes twice as many."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | _PLAINLY | flags, 0o600)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if durably:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_record(path: Path, version: int, record: dict[str, Any]) -> None:
    write_private(path, json.dumps({"format": version, **record}, indent=2) + "\n")


def read_record(path: Path, version: int) -> dict[str, Any] | None:
    """The record in `path`, or None if there is no such file."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        found = int(record.pop("format"))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, AttributeError, TypeError):
        raise BadInput(f"{path} is damaged: restore it from a backup") from None
    if found > version:
        raise BadInput(f"{path} has format {found}, from a newer Runrig: upgrade this one")
    return record


def file_system(folder: Path, mounts: Path = _MOUNTS) -> str:
    real, found = folder.resolve(), ("", "")
    for line in mounts.read_text(errors="surrogateescape").splitlines():
        before, _, after = line.partition(" - ")
        mount = before.split()[4].replace("\\040", " ")
        if real.is_relative_to(mount) and len(mount) >= len(found[0]):
            found = (mount, after.split()[0])
    return found[1]


def check_local(folder: Path, mounts: Path = _MOUNTS) -> None:
    """SQLite's locks and shared memory do not work over a network, so refuse such a folder."""
    if (kind := file_system(folder, mounts)) in NETWORKED:
        raise BadInput(
            f"{folder} is on a network file system ({kind}), where SQLite is not safe: set "
            "RUNRIG_HOME to a folder on a local disk, or use `runrig up --database postgresql://...`"
        )


def private(path: str | Path, flags: int) -> int:
    """Open a file that only this account may read. It suits the `opener` of `open`."""
    return os.open(path, flags, 0o600)
