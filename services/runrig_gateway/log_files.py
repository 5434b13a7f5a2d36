"""Stores output that is too large or too early for a result, in a file for each stream."""

import contextlib
import errno
import logging
import os
import shutil
import stat
import time
from pathlib import Path
from typing import BinaryIO

from runrig_gateway.core import ROOM_FOR_THE_MARK, Appended, Log
from runrig_shared import limits
from runrig_shared.files import disk_space
from runrig_shared.files.private_files import sync_folder
from runrig_shared.units import format_size

WARN_FOR = 600.0  # seconds after a refusal, unless output is stored again sooner

log = logging.getLogger("runrig.gateway")


class LogFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "1"  # the version of this layout
        self._refused, self._refused_at = "", 0.0

    @property
    def problem(self) -> str:
        """Why output could not be stored, if that happened lately."""
        is_recent = self._refused and time.monotonic() < self._refused_at + WARN_FOR
        return f"output cannot be stored: {self._refused}" if is_recent else ""

    def append(self, name: Log, offset: int, data: bytes) -> Appended:
        if offset + len(data) > limits.MAX_OUTPUT + ROOM_FOR_THE_MARK:
            limit = format_size(limits.MAX_OUTPUT)
            return Appended(self.size(name), f"a stream is limited to {limit}")
        try:
            size = self._append(self.path(name), offset, data)
        except OSError as error:
            cause = "is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "failed"
            refused = f"the gateway's disk {cause} ({error.strerror})"
            if not self.problem:
                log.error("cannot store output, so tasks with much of it fail: %s", error)
            self._refused, self._refused_at = refused, time.monotonic()
            return Appended(self.size(name), refused)
        self._refused = ""
        return Appended(size)

    def _append(self, path: Path, offset: int, data: bytes) -> int:
        new = [each for each in (path, *list(path.parents)[:3]) if not each.exists()]
        if not new and not (found := path.stat()).st_mode & stat.S_IWUSR:  # It is sealed.
            return found.st_size
        if new:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            if offset <= (size := file.tell()):
                fresh = data[size - offset :]
                disk_space.check_room(path, len(fresh))
                file.write(fresh)
                file.flush()
            os.fdatasync(file.fileno())
            size = file.tell()
        for each in new:
            sync_folder(each.parent)
        return size

    def read(self, name: Log, offset: int, size: int) -> bytes:
        try:
            with open(self.path(name), "rb") as file:
                return os.pread(file.fileno(), size, offset)
        except FileNotFoundError:
            return b""

    def open(self, name: Log) -> BinaryIO:
        return open(self.path(name), "rb")

    def size(self, name: Log) -> int:
        try:
            return self.path(name).stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def seal(self, name: Log) -> None:
        """Make a log read-only, so that later appends are ignored."""
        with contextlib.suppress(FileNotFoundError):
            self.path(name).chmod(stat.S_IRUSR)

    def drop(self, name: Log) -> None:
        self.path(name).unlink(missing_ok=True)

    def free_space(self) -> int | None:
        for folder in (self._folder, *self._folder.parents):  # it is made when first needed
            with contextlib.suppress(OSError):
                return shutil.disk_usage(folder).free
        return None

    def jobs(self) -> list[int]:
        names = os.listdir(self._folder) if self._folder.exists() else []
        return sorted(int(name) for name in names if name.isdecimal())

    def delete_job(self, job: int) -> None:
        shutil.rmtree(self._folder / str(job), ignore_errors=True)

    def path(self, name: Log) -> Path:
        return self._folder / str(name.job) / ".".join(map(str, name[1:]))
