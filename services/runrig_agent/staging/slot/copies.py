"""Fills an allocation's slots. Each task gets copies of its own; a large one that the task has
not changed is handed on to the next slot. Every method blocks.
"""

import fcntl
import mmap
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Account
from runrig_agent.staging.slot.guarded_slot import Slot
from runrig_agent.staging.storage.cache import LARGE, Cache
from runrig_agent.staging.storage.disk import on_disk
from runrig_agent.staging.storage.stamps import Stamp, stamp
from runrig_agent.system.threads import Halt
from runrig_shared.files import trees
from runrig_shared.files.manifest import Entry

FICLONE = 0x40049409
STRIDE = 64 << 20  # A copy checks for a cancel after this many bytes.
TICK = 0.05  # It is the longest wait for a file system's clock.


def copy(source: BinaryIO, path: Path, halt: Halt, durably: bool = False) -> None:
    """Copy a file, sharing its blocks where the file system can."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as target:
        try:
            fcntl.ioctl(target, FICLONE, source.fileno())
        except OSError:
            try:
                while os.sendfile(target.fileno(), source.fileno(), None, STRIDE):
                    halt.check()
            except OSError:
                shutil.copyfileobj(source, target, LARGE)  # Copy the rest, or fail again.
                target.flush()
        if durably:
            os.fsync(target)


class Copies:
    def __init__(self, cache: Cache, account: Account, link: Path) -> None:
        """`link` leads to the private folder for spare copies, so that a later agent finds it."""
        self._cache, self._account, self._link = cache, account, link
        self._folder: Path | None = None
        self._shows_writes = False
        self._spare: dict[tuple[str, bytes], Path] = {}
        self._lent: dict[Entry, Stamp] = {}

    @property
    def has_lent(self) -> bool:
        return bool(self._lent)

    def needed(self, entries: Iterable[Entry]) -> int:
        return sum(on_disk(each.size) for each in entries if _key(each) not in self._spare)

    def has_others(self, entries: Iterable[Entry]) -> bool:
        return bool(self._spare and self._spare.keys() - set(map(_key, entries)))

    def drop_all_but(self, entries: Iterable[Entry]) -> None:
        for key in self._spare.keys() - set(map(_key, entries)):
            self._spare.pop(key).unlink(missing_ok=True)

    def fill(self, slot: str, entries: Sequence[Entry], halt: Halt) -> None:
        """The slot is the agent's until it is full, so no task can meddle with it."""
        account, large = self._account, [each for each in entries if each.size >= LARGE]
        for entry in large:
            if _key(entry) not in self._spare:
                self._make_spare(slot, entry, halt)

        def source(entry: Entry) -> tuple[str | Path, trees.Method]:
            halt.check()
            if spare := self._spare.pop(_key(entry), None):
                return spare, "move"
            return self._cache.path(entry.digest, entry.size), "copy"

        root, self._lent = trees.Root(slot), {}
        owner = (account.uid, account.gid) if account.is_foreign else None
        trees.write(root, entries, source, owner, in_place=True)
        if large and self._shows_writes:
            with suppress(OSError):
                self._lend(root, large)

    def take_back(self, slot: Slot) -> None:
        """Keep the large files that the task did not change. Its processes must be gone."""
        lent, self._lent = self._lent, {}
        for entry, before in lent.items():
            with suppress(OSError), slot.above(entry.path) as (folder, name):
                if (status := folder.status(name)) and stamp(status) == before:
                    os.rename(name, spare := self._new_name(), src_dir_fd=folder.fd)
                    if stamp(spare.lstat())[:3] == before[:3]:  # It was not swapped for another.
                        self._spare[_key(entry)] = spare

    def clear(self) -> None:
        with suppress(OSError):
            slots.remove(os.readlink(self._link))
            self._link.unlink()
        self._folder, self._spare, self._lent = None, {}, {}

    def _new_name(self) -> Path:
        assert self._folder
        return self._folder / os.urandom(8).hex()

    def _make_spare(self, slot: str, entry: Entry, halt: Halt) -> None:
        if self._folder is None:
            self.clear()
            folder = Path(f"{slot}.{os.urandom(4).hex()}")  # It is on the slots' file system.
            self._link.symlink_to(folder)
            folder.mkdir(mode=0o700)
            self._folder = folder
            self._shows_writes = shows_writes(str(folder))
        spare = self._new_name()
        try:
            with open(self._cache.path(entry.digest, entry.size), "rb", buffering=0) as source:
                copy(source, spare, halt)
        except BaseException:
            spare.unlink(missing_ok=True)
            raise
        self._spare[_key(entry)] = spare

    def _lend(self, root: trees.Root, entries: list[Entry]) -> None:
        """A write within the same tick would not show, so the task starts in a later one."""
        assert self._folder
        stamps = {}
        for entry in entries:
            with root.above(entry.path) as (folder, name):
                stamps[entry] = stamp(os.stat(name, dir_fd=folder.fd))
        if next_tick(str(self._folder), max(each[3] for each in stamps.values())):
            self._lent = stamps


def _key(entry: Entry) -> tuple[str, bytes]:
    return entry.digest, entry.path


def next_tick(folder: str, ctime: int) -> bool:
    """Wait until a file system's clock has passed `ctime`. False if it is too coarse for that."""
    deadline = time.monotonic() + TICK
    while True:
        late = time.monotonic() > deadline
        os.utime(folder)
        if (passed := os.stat(folder).st_ctime_ns > ctime) or late:
            return passed
        time.sleep(0.001)


def shows_writes(folder: str) -> bool:
    """On tmpfs, a page that was read through a mapping can be written and leave no trace."""
    trial = Path(folder, os.urandom(8).hex())
    try:
        with open(trial, "w+b", buffering=0) as file:
            file.write(b"x")
            with mmap.mmap(file.fileno(), 1) as mapped:
                byte = mapped[0]
                os.utime(trial, (0, 0))
                mapped[0] = byte + 1
        return trial.stat().st_mtime > 0
    except OSError:
        return False
    finally:
        trial.unlink(missing_ok=True)
