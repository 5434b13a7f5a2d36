"""Stores output that is too large or too early for a result.

    1/JOB/TASK.ATTEMPT.NODE.STREAM   a stream that came in several chunks
    1/JOB/N.pack                     the streams that came whole, of up to 256 neighbouring tasks

A pack is a run of records, each a header and a stream, so its tasks share one file and one sync.
"""

import contextlib
import errno
import io
import logging
import os
import re
import shutil
import stat
import struct
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from runrig_gateway.core import ROOM_FOR_THE_MARK, Addition, Appended, Log
from runrig_shared import limits
from runrig_shared.files import disk_space
from runrig_shared.files.private_files import private, sync_folder
from runrig_shared.units import format_size

WARN_FOR = 600.0  # seconds after a refusal, unless output is stored again sooner
TASKS_IN_PACK = 256  # It is part of the layout, so it cannot change.
PACKS_REMEMBERED = 128
PARTS_AT_ONCE = 512  # One call can write 1,024.

_OWN_FILE = re.compile(r"(\d+)\.(\d+)\.")  # The task and the attempt.
_MARK = b"log1"
_NAME = struct.Struct(">4sQQ6s64s")  # The mark, task, attempt, stream and node.
_HEADER = struct.Struct(f">{_NAME.size}sI")  # That name, and the stream's size.

log = logging.getLogger("runrig.gateway")


class _Pack:
    """Where each stream lies in a pack. Of two records with one name, the later counts."""

    def __init__(self, path: str) -> None:
        self.places: dict[bytes, tuple[int, int]] = {}  # An offset and a size, by name.
        self.end = 0  # Anything beyond this was torn by a crash, and was never confirmed.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
            whole = os.fstat(file.fileno()).st_size
            while len(header := os.pread(file.fileno(), _HEADER.size, self.end)) == _HEADER.size:
                name, size = _HEADER.unpack(header)
                if not name.startswith(_MARK) or self.end + _HEADER.size + size > whole:
                    break
                self.add(name, size)

    def add(self, name: bytes, size: int) -> None:
        self.places[name] = (self.end + _HEADER.size, size)
        self.end += _HEADER.size + size


def _name_in_pack(name: Log) -> bytes:
    return _NAME.pack(_MARK, name.task, name.attempt, name.stream.encode(), name.node.encode())


class LogFiles:
    """Only the event loop appends, but any thread may read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "1"  # the version of this layout
        self._refused, self._refused_at = "", 0.0
        self._packs: OrderedDict[str, _Pack] = OrderedDict()
        self._lock = threading.RLock()

    @property
    def problem(self) -> str:
        """Why output could not be stored, if that happened lately."""
        is_recent = self._refused and time.monotonic() < self._refused_at + WARN_FOR
        return f"output cannot be stored: {self._refused}" if is_recent else ""

    def append(self, additions: Sequence[Addition]) -> dict[Log, Appended]:
        """Add what is new in them, durably, with one sync for each file and folder."""
        by_file: dict[str, list[Addition]] = defaultdict(list)
        refusals: dict[Log, str] = {}
        for each in additions:
            own = self._own_file(each.log)
            if each.offset + len(each.data) > limits.MAX_OUTPUT + ROOM_FOR_THE_MARK:
                refusals[each.log] = f"a stream is limited to {format_size(limits.MAX_OUTPUT)}"
            elif each.whole and not os.path.exists(own):
                by_file[self._pack_file(each.log)].append(each)
            else:
                by_file[own].append(each)
        unsynced: set[Path] = set()  # With every file made first, a folder is synced only once.
        failures: dict[str, OSError] = {}
        for path in by_file:
            try:
                unsynced.update(_create(path))
            except OSError as error:
                failures[path] = error
        for path, group in by_file.items():
            try:
                if path not in failures:
                    self._write(path, group, unsynced)
            except OSError as error:
                failures[path] = error
        for path, failure in failures.items():
            refusals |= dict.fromkeys((each.log for each in by_file[path]), self._refuse(failure))
        names = {each.log for each in additions}
        return {name: Appended(self.size(name), refusals.get(name, "")) for name in names}

    def _write(self, path: str, group: list[Addition], unsynced: set[Path]) -> None:
        if not (found := os.stat(path)).st_mode & stat.S_IWUSR:  # It is sealed.
            return
        with self._lock, open(path, "r+b", buffering=0) as file:
            end = self._end_of_pack(path, found.st_size) if path.endswith(".pack") else None
            size = found.st_size if end is None else end
            data = _continuation(group, size) if end is None else _records(group)
            try:
                if size < found.st_size:
                    file.truncate(size)
                disk_space.check_room(path, sum(map(len, data)))
                _write_all(file.fileno(), data, size)
                os.fdatasync(file.fileno())
                for folder in unsynced.intersection(Path(path).parents) if unsynced else ():
                    sync_folder(folder)
                    unsynced.remove(folder)
            except OSError:
                file.truncate(size)  # What is in a file must be durable, as its size is confirmed.
                raise
            for each in () if end is None else group:
                self._pack(path).add(_name_in_pack(each.log), len(each.data))
        if data:
            self._refused = ""

    def _end_of_pack(self, path: str, size: int) -> int:
        if self._pack(path).end != size:
            del self._packs[path]
        return self._pack(path).end

    def _refuse(self, error: OSError) -> str:
        cause = "is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "failed"
        if not self.problem:
            log.error("cannot store output, so tasks with much of it fail: %s", error)
        self._refused = f"the gateway's disk {cause} ({error.strerror})"
        self._refused_at = time.monotonic()
        return self._refused

    def read(self, name: Log, offset: int, size: int) -> bytes:
        path = self._own_file(name)
        if place := self._place(name):
            path, size = self._pack_file(name), max(0, min(size, place[1] - offset))
            offset += place[0]
        try:
            with open(path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, offset)
        except FileNotFoundError:
            return b""

    def open(self, name: Log) -> BinaryIO:
        if place := self._place(name):
            return io.BytesIO(self.read(name, 0, place[1]))
        return open(self._own_file(name), "rb")

    def size(self, name: Log) -> int:
        if place := self._place(name):
            return place[1]
        try:
            return os.stat(self._own_file(name)).st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def path(self, name: Log) -> str | None:
        """Give the file that holds this log alone, unless it is in a pack."""
        return None if self._place(name) else self._own_file(name)

    def seal(self, name: Log) -> None:
        """Make a log read-only, so that later appends are ignored."""
        with contextlib.suppress(FileNotFoundError):
            os.chmod(self._own_file(name), stat.S_IRUSR)

    def drop(self, name: Log) -> None:
        Path(self._own_file(name)).unlink(missing_ok=True)

    def free_space(self) -> int | None:
        for folder in (self._folder, *self._folder.parents):  # it is made when first needed
            with contextlib.suppress(OSError):
                return shutil.disk_usage(folder).free
        return None

    def jobs(self) -> list[int]:
        names = os.listdir(self._folder) if self._folder.exists() else []
        return sorted(int(name) for name in names if name.isdecimal())

    def job_size(self, job: int) -> int:
        total = 0
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder / str(job)) as found:
            for each in found:
                with contextlib.suppress(FileNotFoundError):
                    total += each.stat().st_size
        return total

    def delete_job(self, job: int) -> None:
        shutil.rmtree(self._folder / str(job), ignore_errors=True)
        with self._lock:
            for path in [each for each in self._packs if each.startswith(f"{self._folder}/{job}/")]:
                del self._packs[path]

    def keep_only(self, job: int, is_kept: Callable[[int, int], bool]) -> None:
        """Delete a job's other logs, by task and attempt. No gateway may be running."""
        for path in list((self._folder / str(job)).iterdir()):
            if path.suffix == ".pack":
                _filter_pack(path, is_kept)
            elif (named := _OWN_FILE.match(path.name)) and not is_kept(*map(int, named.groups())):
                path.unlink()
        self._packs.clear()

    def _own_file(self, name: Log) -> str:
        return f"{self._folder}/{name.job}/{name.task}.{name.attempt}.{name.node}.{name.stream}"

    def _pack_file(self, name: Log) -> str:
        return f"{self._folder}/{name.job}/{name.task // TASKS_IN_PACK}.pack"

    def _place(self, name: Log) -> tuple[int, int] | None:
        with self._lock:
            return self._pack(self._pack_file(name)).places.get(_name_in_pack(name))

    def _pack(self, path: str) -> _Pack:
        if path not in self._packs:
            self._packs[path] = _Pack(path)
            if len(self._packs) > PACKS_REMEMBERED:
                self._packs.popitem(last=False)
        self._packs.move_to_end(path)
        return self._packs[path]


def _filter_pack(path: Path, is_kept: Callable[[int, int], bool]) -> None:
    places = _Pack(str(path)).places
    kept = [name for name in places if is_kept(*_NAME.unpack(name)[1:3])]
    if len(kept) == len(places):
        return
    with open(path, "rb") as old, open(path.with_suffix(".new"), "wb", opener=private) as new:
        for name in kept:
            offset, size = places[name]
            new.write(_HEADER.pack(name, size) + os.pread(old.fileno(), size, offset))
    os.replace(new.name, path)


def _create(path: str) -> list[Path]:
    """Make a file if it is missing or empty, and return the folders that must then be synced."""
    with contextlib.suppress(FileNotFoundError):
        if os.stat(path).st_size:
            return []
    folder = Path(path).parent
    new = [each for each in (folder, *folder.parents[:2]) if not each.exists()]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))
    return [folder, *(each.parent for each in new)]


def _records(group: list[Addition]) -> list[bytes]:
    headers = (_HEADER.pack(_name_in_pack(each.log), len(each.data)) for each in group)
    return [
        part for header, each in zip(headers, group, strict=True) for part in (header, each.data)
    ]


def _continuation(group: list[Addition], size: int) -> list[bytes]:
    """Pick what follows on from a file of this size. The rest is repeated, or is early."""
    fresh = []
    for each in group:
        if each.offset <= size < each.offset + len(each.data):
            fresh.append(each.data[size - each.offset :])
            size += len(fresh[-1])
    return fresh


def _write_all(descriptor: int, parts: list[bytes], offset: int) -> None:
    for start in range(0, len(parts), PARTS_AT_ONCE):
        some = parts[start : start + PARTS_AT_ONCE]
        if (written := os.pwritev(descriptor, some, offset)) < sum(map(len, some)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        offset += written
