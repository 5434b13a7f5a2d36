"""Lists and makes folders, and flushes files to disk by the Linux calls that Python lacks."""

import contextlib
import ctypes
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

FEW = 8  # more files than this are flushed together
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE

_libc = ctypes.CDLL(None, use_errno=True)
_libc.sync_file_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)


def flush(paths: Collection[str | Path]) -> None:
    """Make files and folders of one file system durable."""
    if len(paths) > FEW:
        flush_all(next(iter(paths)))
    else:
        flush_each(paths)


def flush_each(paths: Iterable[str | Path]) -> None:
    """For large files. To flush the file system would also write out those of a node beside it."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def flush_all(path: str | Path) -> None:
    """Make the whole file system durable that this is on."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if _libc.syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def start_flushing(descriptor: int, offset: int, size: int) -> None:
    """Begin writing part of a large file out, so that its final flush is short."""
    _libc.sync_file_range(descriptor, offset, size, _START_WRITING)


@contextlib.contextmanager
def kept_open(path: str) -> Iterator[None]:
    """If the file is deleted in this block, the wait for the disk to free it comes at the end.

    That can take milliseconds, as on a disk that is told of each block that is no longer used.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, os.open(path, os.O_RDONLY))
        yield


def listed(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except FileNotFoundError:
        return []


def make_folders(*folders: Path) -> None:
    for folder in folders:
        if not folder.exists():
            make_folders(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            flush([folder.parent])
