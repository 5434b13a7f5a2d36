"""Opens paths under a folder one name at a time, so that no link on the way is followed."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from runrig_shared.errors import BadInput
from runrig_shared.files import manifest

AnyPath = str | bytes | os.PathLike[str]

# With descriptors, a link that is swapped in meanwhile is refused too. Windows has only paths.
BY_DESCRIPTOR = os.open in os.supports_dir_fd
BINARY = getattr(os, "O_BINARY", 0)
_FOLDER = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0)
_NO_LINK = getattr(os, "O_NOFOLLOW", 0)
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)  # Without this, opening a pipe would hang.


@dataclass
class Folder:
    """An open folder. System calls take `at(name)` with `dir_fd=fd`."""

    path: bytes
    fd: int | None

    def at(self, name: bytes) -> bytes:
        if os.name == "nt" and (b"\\" in name or b":" in name or name.endswith((b".", b" "))):
            raise BadInput(f"{manifest.display_path(name)} cannot be the name of a file on Windows")
        return name if self.fd is not None else os.path.join(self.path, name)

    def status(self, name: bytes) -> os.stat_result | None:
        try:
            return os.stat(self.at(name), dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def enter(self, name: bytes) -> "Folder":
        path = os.path.join(self.path, name)
        if self.fd is not None:
            return Folder(path, os.open(name, _FOLDER | _NO_LINK, dir_fd=self.fd))
        if not is_folder(os.lstat(self.at(name))):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
        return Folder(path, None)

    def open(self, name: bytes) -> BinaryIO:
        if self.fd is None and os.path.islink(self.at(name)):
            raise OSError(errno.ELOOP, "it is a link", self.at(name))
        return open_file(self.at(name), self.fd, _NO_LINK)

    def names(self) -> list[bytes]:
        names = os.listdir(self.path) if self.fd is None else os.listdir(self.fd)
        return sorted(map(os.fsencode, names))

    @property
    def itself(self) -> int | bytes:
        return self.path if self.fd is None else self.fd

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)


class Root:
    """A folder that no path may escape from. Its own path is trusted, and may have links in it."""

    def __init__(self, path: AnyPath) -> None:
        self.path = os.fsencode(path)

    def top(self) -> Folder:
        return Folder(self.path, os.open(self.path, _FOLDER) if BY_DESCRIPTOR else None)

    @contextlib.contextmanager
    def above(self, path: bytes) -> Iterator[tuple[Folder, bytes]]:
        """The folder that `path` is in, and its last name."""
        manifest.check_path(path)
        *parents, name = path.split(b"/")
        folder = self.top()
        try:
            for step in parents:
                folder, outer = folder.enter(step), folder
                outer.close()
            yield folder, name
        finally:
            folder.close()

    def open(self, path: bytes) -> BinaryIO:
        """Open a regular file for reading."""
        with self.above(path) as (folder, name):
            return folder.open(name)


def is_folder(status: os.stat_result) -> bool:
    junction = getattr(status, "st_reparse_tag", 0) == 0xA0000003  # Windows' other kind of link
    return stat.S_ISDIR(status.st_mode) and not junction


def open_file(path: bytes, dir_fd: int | None = None, flags: int = 0) -> BinaryIO:
    name = os.fsdecode(path)  # Text reads better than bytes in an error.
    descriptor = os.open(name, os.O_RDONLY | BINARY | _NO_WAIT | flags, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", name)
    return open(descriptor, "rb", io.DEFAULT_BUFFER_SIZE)  # With a size, it makes fewer calls.
