"""A slot that its task has had, and in which nothing can be trusted."""

import errno
import os
import stat
from dataclasses import dataclass
from typing import BinaryIO

from runrig_shared.files.trees.root import Folder, Root


class Slot(Root):
    """It follows no link. Nor does a hard link, or a folder that was moved in, make root read what
    the task's account could not."""

    def __init__(self, path: str, uid: int) -> None:
        super().__init__(path)
        self._uid = uid

    def top(self) -> Folder:
        # In /var/tmp, its task can put a link in its place.
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        if self._uid == os.geteuid():
            return Folder(self.path, descriptor)
        if os.fstat(descriptor).st_uid != self._uid:
            os.close(descriptor)
            raise _forbidden()
        return _Guarded(self.path, descriptor, self._uid)


@dataclass
class _Guarded(Folder):
    uid: int

    def enter(self, name: bytes) -> Folder:
        inner = super().enter(name)
        if not self._is_open_to_task(os.stat(inner.itself)):
            inner.close()
            raise _forbidden()
        return _Guarded(inner.path, inner.fd, self.uid)

    def open(self, name: bytes) -> BinaryIO:
        file = super().open(name)
        if not self._is_open_to_task(os.fstat(file.fileno())):
            file.close()
            raise _forbidden()
        return file

    def _is_open_to_task(self, status: os.stat_result) -> bool:
        by_all = 0o055 if stat.S_ISDIR(status.st_mode) else 0o044
        return status.st_uid == self.uid or status.st_mode & by_all == by_all


def _forbidden() -> OSError:
    return OSError(errno.EACCES, "it belongs to another account")
