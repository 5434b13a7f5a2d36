"""Lists the files in a tree, which is quick, and then hashes them, which is not."""

import contextlib
import hashlib
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest
from runrig_shared.files.manifest import MODE_BITS, Entry, display_path
from runrig_shared.files.trees.root import AnyPath, Folder, Root, is_folder, open_file
from runrig_shared.units import format_size

BLOCK = 1 << 20
_FIRST_BLOCK = 64 << 10  # Most files are small, and the memory for a whole block is slow to get.

Opener = Callable[[], BinaryIO]


class Found(NamedTuple):
    entry: Entry  # It has no digest yet.
    open: Opener | None = None  # Only a file has this.


class Source(NamedTuple):
    """Something to upload."""

    digest: str
    size: int
    open: Opener
    name: str = "a manifest"  # for messages


def walk(
    path: AnyPath,
    name: bytes,
    skipped: Callable[[bytes], None] = lambda path: None,
    leaves_out: Callable[[bytes, bool], bool] = lambda name, is_folder: False,
) -> Iterator[Found]:
    """List a user's file or folder under the name `name`; b"" lists only a folder's contents.

    `path` itself is followed if it is a link. A link inside it stays a link if it is relative and
    leads to something inside it, or leads nowhere; any other is replaced by its target, which
    another machine would not have. Pipes, sockets and devices inside it are `skipped`.
    `leaves_out` is asked about each name inside it, and is told whether that leads to a folder.
    """

    def visit(
        path: bytes, name: bytes, depth: int, above: frozenset[tuple[int, int]]
    ) -> Iterator[Found]:
        """`depth` counts the folders above it that are copied as they are."""
        status = os.lstat(path) if above else os.stat(path)
        is_link = stat.S_ISLNK(status.st_mode)
        if above and leaves_out(name, os.path.isdir(path) if is_link else is_folder(status)):
            return
        if is_link:
            target = os.readlink(path)
            if not os.path.exists(path) or _stays_inside(path, target, depth):
                yield Found(Entry(name, "link", target=target.replace(os.sep.encode(), b"/")))
                return
            status, depth = os.stat(path), 0
        if stat.S_ISREG(status.st_mode):
            yield Found(_file(name, status), partial(open_file, path))
        elif stat.S_ISDIR(status.st_mode):
            if (identity := (status.st_dev, status.st_ino)) in above:
                raise BadInput(
                    f"{display_path(path)} is a link to a folder that holds it: remove it"
                )
            if name:
                manifest.check_path(name)
                yield Found(Entry(name, "folder", status.st_mode & MODE_BITS))
            inside, above = os.path.join(path, b""), above | {identity}
            for each in sorted(os.listdir(path)):
                inner = name + b"/" + each if name else each
                yield from visit(inside + each, inner, depth + 1, above)
        elif above:
            skipped(path)
        else:
            raise BadInput(
                f"{display_path(path)} is neither a file nor a folder: save it as a file"
            )

    return visit(os.fsencode(path), name, 0, frozenset())


def is_local_only(path: bytes, is_folder: bool, has: Callable[[bytes], object]) -> bool:
    """Whether this is of no use on another machine, as git's own files and a virtual environment.

    `has` says whether the folder has a name in it.
    """
    name = path.rpartition(b"/")[2]
    if name == b".git" or not is_folder:
        return name == b".git"
    if name == b"__pycache__" or name.startswith(b".runrig-fetch"):
        return True
    return bool(has(b"pyvenv.cfg") or has(b"conda-meta"))


def walk_inside(root: Root, path: bytes) -> Iterator[Found]:
    """List what a task left at `path`. No link is ever followed.

    Pipes, sockets and devices are left out. Raises OSError if the path is not there.
    """

    def visit(folder: Folder, name: bytes, path: bytes) -> Iterator[Found]:
        manifest.check_path(path)
        status = os.stat(folder.at(name), dir_fd=folder.fd, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            yield Found(Entry(path, "link", target=os.readlink(folder.at(name), dir_fd=folder.fd)))
        elif stat.S_ISREG(status.st_mode):
            yield Found(_file(path, status), partial(root.open, path))
        elif is_folder(status):
            yield Found(Entry(path, "folder", status.st_mode & MODE_BITS))
            with contextlib.closing(folder.enter(name)) as inner:
                for each in inner.names():
                    with contextlib.suppress(FileNotFoundError):  # The task may still be running.
                        yield from visit(inner, each, path + b"/" + each)

    with root.above(path) as (folder, name):
        yield from visit(folder, name, path)


class Contents:
    """Hashes files, and remembers where each content can be read. `progress` gets byte counts."""

    def __init__(self, progress: Callable[[int], None] = lambda count: None) -> None:
        self.sources: dict[str, Source] = {}
        self._progress = progress

    def entry(self, found: Found) -> Entry:
        if found.open is None:
            return found.entry
        with found.open() as file:
            digest, size = hash_file(file, self._progress)
        path, kind, mode = found.entry[:3]
        self.sources.setdefault(digest, Source(digest, size, found.open, display_path(path)))
        return Entry(path, kind, mode, size, digest)

    def add(self, data: bytes) -> str:
        digest = manifest.digest_of(data)
        self.sources[digest] = Source(digest, len(data), partial(io.BytesIO, data))
        return digest

    def manifest(self, found: Iterable[Found]) -> str:
        """Add these files and their manifest to `sources`, and return the manifest's digest."""
        listed: dict[bytes, Found] = {}
        for each in found:  # List all first, so that too many are refused before any is read.
            listed[each.entry.path] = each
            manifest.check_count(len(listed))
        return self.add(manifest.encode(map(self.entry, listed.values())))


def hash_file(
    file: BinaryIO, progress: Callable[[int], None] = lambda count: None
) -> tuple[str, int]:
    hasher, size = hashlib.sha256(), 0
    while block := file.read(BLOCK if size >= _FIRST_BLOCK else _FIRST_BLOCK):
        hasher.update(block)
        size += len(block)
        progress(len(block))
    return hasher.hexdigest(), size


def _file(path: bytes, status: os.stat_result) -> Entry:
    if status.st_size > limits.MAX_FILE_BYTES:
        limit = format_size(limits.MAX_FILE_BYTES)
        raise BadInput(f"{display_path(path)} is past the limit of {limit} for one file")
    return Entry(path, "file", status.st_mode & MODE_BITS, status.st_size)


def _stays_inside(link: bytes, target: bytes, depth: int) -> bool:
    """Whether the link would lead to the same thing in a copy of the `depth` folders above it."""
    if os.path.isabs(target):
        return False
    plain, folder = os.path.normpath(target), os.path.dirname(link)
    names = target.replace(os.sep.encode(), b"/").split(b"/")
    for name in names:
        if name not in (b"", b"."):
            depth += -1 if name == b".." else 1
        if depth < 1:
            return False
    return os.path.realpath(os.path.join(folder, plain)) == os.path.realpath(link)
