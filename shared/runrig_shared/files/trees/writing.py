"""Writes a manifest's entries under a root, and never outside it, whatever is there already."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable
from typing import Literal

from runrig_shared.errors import BadInput
from runrig_shared.files import manifest
from runrig_shared.files.manifest import MODE_BITS, Entry
from runrig_shared.files.trees.reading import BLOCK, hash_file
from runrig_shared.files.trees.root import BINARY, AnyPath, Folder, Root, is_folder

Method = Literal["copy", "move"]  # A move that fails becomes a copy.
# This is given the folder and name of a file or link, and the entry that is about to replace it.
BeforeReplacing = Callable[[Folder, bytes, Entry], None]

_IN_THE_WAY = "a folder with something in it stands where this file should go"


def write(
    root: Root,
    entries: Iterable[Entry],
    source: Callable[[Entry], tuple[AnyPath, Method]],
    owner: tuple[int, int] | None = None,
    replaced: Callable[[bytes], None] = lambda path: None,
    under: bytes = b"",
    before_replacing: BeforeReplacing = lambda folder, name, entry: None,
    in_place: bool = False,
) -> None:
    """`source` says where a file's content is. `owner` is a user's and a group's id.
    `under` is the name of a folder in the root, if the entries are to go there.

    A file appears whole or not at all. A link or a file that stands where a folder is needed is
    `replaced`, never followed; a folder that has something in it is never deleted. An OSError has
    the entry's whole path as its `filename`. If nobody else can look into the root meanwhile,
    files can be written `in_place`, which is faster.
    """
    writer = _Writer(root, owner, replaced, before_replacing, in_place)
    try:
        # In this order all that is in a folder comes together, so each is entered once.
        for entry in sorted(
            manifest.sorted_and_checked(entries), key=lambda each: each.path.split(b"/")
        ):
            entry = entry._replace(path=under + b"/" + entry.path) if under else entry
            try:
                writer.put(entry, source)
            except OSError as error:
                path = os.fsdecode(os.path.join(root.path, entry.path))
                words = _IN_THE_WAY if error.errno == errno.ENOTEMPTY else error.strerror
                raise OSError(error.errno, words, path) from None
    finally:
        writer.close()


def holds(root: Root, entry: Entry) -> bool:
    """Whether a file is there already, with the same content and mode."""
    try:
        with root.open(entry.path) as file:
            status = os.fstat(file.fileno())
            same_mode = os.name == "nt" or stat.S_IMODE(status.st_mode) == entry.mode
            return same_mode and status.st_size == entry.size and hash_file(file)[0] == entry.digest
    except (OSError, BadInput):
        return False


class _Writer:
    def __init__(
        self,
        root: Root,
        owner: tuple[int, int] | None,
        replaced: Callable[[bytes], None],
        before_replacing: BeforeReplacing,
        in_place: bool,
    ) -> None:
        self._in_place = in_place
        self._owner, self._replaced, self._before_replacing = owner, replaced, before_replacing
        self._names: list[bytes] = []  # The path from the root to the innermost open folder.
        self._open = [root.top()]
        self._modes: list[int | None] = [None]  # Set on leaving, since they may forbid writing.

    def put(self, entry: Entry, source: Callable[[Entry], tuple[AnyPath, Method]]) -> None:
        *parents, name = entry.path.split(b"/")
        if entry.kind == "folder":
            self._move_to([*parents, name])
            self._modes[-1] = entry.mode & MODE_BITS
            return
        folder = self._move_to(parents)
        if self._in_place and entry.kind == "file":
            with contextlib.suppress(FileExistsError):  # An earlier try left it.
                self._make_file(entry, *source(entry), folder, folder.at(name))
                return
        draft = folder.at(b".runrig-" + manifest.digest_of(name)[:16].encode())
        _remove(folder, draft)
        try:
            if entry.kind == "link":
                os.symlink(entry.target, draft, dir_fd=folder.fd)
                if self._owner:
                    os.chown(draft, *self._owner, dir_fd=folder.fd, follow_symlinks=False)
            else:
                self._make_file(entry, *source(entry), folder, draft)
            if (there := folder.status(name)) and is_folder(there):
                os.rmdir(folder.at(name), dir_fd=folder.fd)
            elif there:
                self._before_replacing(folder, name, entry)
            os.replace(draft, folder.at(name), src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
        finally:
            _remove(folder, draft)

    def close(self) -> None:
        try:
            self._move_to([])
        finally:
            for folder in self._open:
                folder.close()

    def _make_file(
        self, entry: Entry, path: AnyPath, method: Method, folder: Folder, draft: bytes
    ) -> None:
        if method == "move":
            with contextlib.suppress(OSError):
                self._finish(os.fsencode(path), entry)
                os.replace(path, draft, dst_dir_fd=folder.fd)
                return
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        file = os.open(draft, flags, 0o600, dir_fd=folder.fd)
        try:
            _copy(path, file, entry.size)
            self._finish(draft if folder.fd is None else file, entry)
        finally:
            os.close(file)

    def _finish(self, file: int | bytes, entry: Entry) -> None:
        if self._owner:
            os.chown(file, *self._owner)
        _set_mode(file, entry.mode & MODE_BITS)

    def _move_to(self, names: list[bytes]) -> Folder:
        while self._names != names[: len(self._names)]:
            self._names.pop()
            with contextlib.closing(self._open.pop()) as folder:
                if (mode := self._modes.pop()) is not None:
                    _set_mode(folder.itself, mode)
        for name in names[len(self._names) :]:
            self._enter(name)
        return self._open[-1]

    def _enter(self, name: bytes) -> None:
        outer, mode = self._open[-1], None
        there = outer.status(name)
        if there and not is_folder(there):
            path = b"/".join([*self._names, name])
            self._before_replacing(outer, name, Entry(path, "folder"))
            _remove(outer, outer.at(name))
            self._replaced(path)
            there = None
        if there is None:
            with contextlib.suppress(FileExistsError):
                os.mkdir(outer.at(name), dir_fd=outer.fd)
        elif there.st_mode & 0o700 != 0o700:  # An earlier entry made it unwritable.
            mode = stat.S_IMODE(there.st_mode)
        try:
            folder = outer.enter(name)
        except PermissionError:  # Root never gets here. A chmod by name would be unsafe for it.
            if mode is None:
                raise
            os.chmod(outer.at(name), mode | 0o700, dir_fd=outer.fd)
            folder = outer.enter(name)
        self._names.append(name)
        self._open.append(folder)
        self._modes.append(mode)
        if mode is not None:
            _set_mode(folder.itself, mode | 0o700)
        if self._owner and there is None:
            os.chown(folder.itself, *self._owner)


def _set_mode(file: int | bytes, mode: int) -> None:
    try:
        os.chmod(file, mode)
    except OSError as error:  # The disk may have no modes, or the folder another owner.
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise


def _remove(folder: Folder, draft: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=folder.fd)


def _copy(path: AnyPath, file: int, size: int) -> None:
    """Copy in the kernel if possible, which on some file systems shares the blocks."""
    content = os.open(path, os.O_RDONLY | BINARY)
    try:
        with contextlib.suppress(OSError, AttributeError):
            while size > 0 and (count := os.copy_file_range(content, file, 1 << 30)):
                size -= count
        # This copies the rest, or raises the error again.
        while size > 0 and (block := memoryview(os.read(content, BLOCK))):
            while block:
                block = block[os.write(file, block) :]
    finally:
        os.close(content)
