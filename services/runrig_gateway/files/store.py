"""Stores files on disk by their digests. Every method blocks, so routes call them in threads.

    files/1/content/ab/DIGEST        its time is when it was last uploaded, named or asked about
    files/1/content/ab/DIGEST.USER   empty; says that this user has shown that they have it
    files/1/journal/                 bundles of small files, until those have reached the disk
    files/1/partial/                 uploads under way
    files/1/checkpoints/JOB/TASK

A file is deleted only under the lock, and only if its time is old. `claim` renews that time under
the lock, so whoever is told that a file is there has a day to make a job refer to it.
"""

import contextlib
import functools
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from runrig_gateway.auth.accounts import User
from runrig_gateway.files import disk
from runrig_gateway.files.journal import Journal
from runrig_shared import limits
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.values import LargeFiles
from runrig_shared.files import disk_space, manifest
from runrig_shared.files.manifest import Entry
from runrig_shared.files.private_files import private, write_small
from runrig_shared.files.trees.reading import hash_file

LARGE = 1 << 20  # worth choosing a node for

log = logging.getLogger("runrig.gateway")


class FileStore:
    """Where a method takes a `user`, None stands for whoever may read any file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "files" / "1"  # the version of this layout
        self.content, self.partial = self.folder / "content", self.folder / "partial"
        self.journal = Journal(self.folder / "journal")
        self._lock = threading.Condition()
        self._unflushed: Counter[str] = Counter()  # nobody is told of these until they are durable

    def path(self, digest: str) -> str:
        """Not a `Path`, which would take longer to make than a small file does to find."""
        return f"{self.content}/{digest[:2]}/{digest}"

    def claim(self, digest: str, user: User | None) -> int | None:
        """Give a file's size, if it is there for this user, and keep it for another day."""
        path = self.path(digest)
        with self._lock, contextlib.suppress(FileNotFoundError):
            self._lock.wait_for(lambda: digest not in self._unflushed)
            if _may_read(path, user):
                os.utime(path)
                return os.stat(path).st_size
        return None

    def open(self, digest: str, user: User | None) -> BinaryIO:
        with contextlib.suppress(FileNotFoundError):
            if _may_read(path := self.path(digest), user):
                return open(path, "rb")
        raise absent(digest, user)

    def read(self, digest: str, user: User | None) -> bytes:
        """Read a small file, and check it against its digest."""
        with self.open(digest, user) as file:
            if os.fstat(file.fileno()).st_size > limits.MAX_MANIFEST_BYTES:
                raise BadInput(f"the file {digest[:16]} is too large for a manifest or a bundle")
            data = file.read()
        if manifest.digest_of(data) != digest:
            raise self.drop_damaged(digest)
        return data

    def drop_damaged(self, digest: str) -> Refused:
        """Delete a damaged file, so that the next upload of it is not skipped."""
        log.error("%s does not match its hash, and is deleted: check the disk", self.path(digest))
        with self._lock, contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(digest))
        words = "was damaged on the gateway's disk: submitting again uploads or makes it afresh"
        return Refused("not-found", f"the file {digest[:16]} {words}")

    def check_manifest(self, digest: str, user: User | None) -> LargeFiles:
        """Claim a manifest and all that it names, or refuse. Give its largest common files."""

        def need(digest: str, size: int | None) -> None:
            if (found := self.claim(digest, user)) is None:
                raise absent(digest, user)
            if size not in (None, found):
                self.check_whole(digest)
                raise BadInput(f"the manifest has the wrong size for the file {digest[:16]}")

        need(digest, None)
        reader = manifest.Reader(digest, lambda each: self.read(each, user))
        seen = set[int]()  # pages repeat the files that their tasks share

        def need_all(files: Iterable[Entry]) -> None:
            for each in files:
                if (key := hash((each.digest, each.size))) not in seen:
                    seen.add(key)
                    limits.check_job_files(len(seen))
                    need(each.digest, each.size)

        need_all(reader.files())
        for page in reader.pages:
            need(page.digest, None)
            need_all(reader.files(page))
        large = {(each.size, each.digest[:16]) for each in reader.common if each.size >= LARGE}
        return tuple((short, size) for size, short in sorted(large, reverse=True)[:8])

    def add(self, files: Sequence[tuple[str, bytes]], user: User) -> None:
        """Store small files, each of which came whole."""
        for digest, data in files:
            if manifest.digest_of(data) != digest:
                raise mismatch(digest)
        new = {digest: data for digest, data in files if self.claim(digest, user) != len(data)}
        if new:
            self.make_room(2 * sum(map(len, new.values())))
            with self.journal.covering(tag(user), list(new.values())):
                for digest, data in new.items():
                    self._write(digest, data, tag(user), self.claim(digest, None) == len(data))

    def recover(self) -> None:
        """Make again the small files that a loss of power has spoilt, or that a crash cut off."""
        for owner, files in self.journal.left_over():
            make_folders(self.content, self.partial)
            for data in files:
                digest, is_there = manifest.digest_of(data), False
                with contextlib.suppress(FileNotFoundError):
                    is_there = Path(self.path(digest)).read_bytes() == data
                self._write(digest, data, owner, is_there)

    def _write(self, digest: str, data: bytes, owner: str, is_there: bool) -> None:
        path, draft = self.path(digest), f"{self.partial}/{digest}.{threading.get_ident()}"
        if not is_there:
            try:
                write_small(draft, data)
                with self._lock:
                    self._move_in(draft, path)
            except BaseException:
                Path(draft).unlink(missing_ok=True)
                raise
        _create(f"{path}.{owner}")

    def _move_in(self, draft: str | Path, path: str) -> None:
        try:
            os.replace(draft, path)
        except FileNotFoundError:
            os.mkdir(os.path.dirname(path), 0o700)
            os.replace(draft, path)

    def adopt(self, drafts: dict[str, Path], user: User) -> None:
        """Move checked files in, durably: the content first, so that no name ever lacks it."""
        disk.flush_each(drafts.values())
        changed, moved = {str(self.content)}, []
        try:
            for digest, draft in drafts.items():
                folder = os.path.dirname(path := self.path(digest))
                with self._lock:
                    self._unflushed[digest] += 1
                    moved.append(digest)
                    os.utime(draft)
                    self._move_in(draft, path)
                    _create(_mark(path, user))
                changed.add(folder)
            disk.flush_each(changed)
        finally:
            with self._lock:
                self._unflushed -= Counter(moved)
                self._lock.notify_all()

    def share(self, digests: Iterable[str], user: User) -> None:
        """Let a user read these, durably."""
        changed = set()
        for path in map(self.path, digests):
            if not os.path.exists(mark := _mark(path, user)):
                _create(mark)
                changed.add(os.path.dirname(path))
        disk.flush(changed)

    def make_room(self, size: int) -> None:
        """Raises OSError unless this much more can be stored."""
        make_folders(self.content, self.partial, self.journal.folder)
        disk_space.check_room(self.folder, size)

    def older_than(self, moment: float) -> Iterator[str]:
        for folder in listed(self.content):
            for each in listed(Path(folder.path)):
                with contextlib.suppress(FileNotFoundError):
                    if "." not in each.name and each.stat().st_mtime < moment:
                        yield each.name

    def delete_older_than(self, moment: float) -> int:
        count = 0
        for digest in self.older_than(moment):
            with self._lock, contextlib.suppress(FileNotFoundError):
                if os.stat(path := self.path(digest)).st_mtime < moment:
                    os.unlink(path)
                    count += 1
        for folder in listed(self.content):
            names = {each.name for each in listed(Path(folder.path))}
            for name in names:
                if (digest := name.partition(".")[0]) not in names:
                    with self._lock:
                        if not os.path.exists(self.path(digest)):
                            Path(folder.path, name).unlink(missing_ok=True)
        return count

    def backdate(self, digests: Iterable[str], unclaimed_since: float, seconds: float) -> None:
        """Age the files that nobody has claimed since that time, so that they go sooner."""
        then = time.time() - seconds
        for path in map(self.path, digests):
            with self._lock, contextlib.suppress(FileNotFoundError):
                if then < os.stat(path).st_mtime <= unclaimed_since:
                    os.utime(path, (then, then))

    def check_whole(self, digest: str) -> None:
        with self.open(digest, None) as file:
            if hash_file(file)[0] != digest:
                raise self.drop_damaged(digest)


def mismatch(digest: str) -> Refused:
    return Refused("conflict", f"what was sent as {digest[:16]} has another SHA-256: send it again")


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
            disk.flush([folder.parent])


def as_uploader(node: str) -> User:
    """Make the user that an untrusted node uploads as. No real user's name has a space."""
    return User(f"node {node}", "", admin=False, account="")


def tag(user: User) -> str:
    """Stand for a user in a file's name, where their own name might not fit."""
    return _tag(user.name)


@functools.lru_cache
def _tag(name: str) -> str:
    return manifest.digest_of(name.encode())[:24]


def _mark(path: str, user: User) -> str:
    return f"{path}.{tag(user)}"


def _create(path: str) -> None:
    os.close(private(path, os.O_WRONLY | os.O_CREAT))


def _may_read(path: str, user: User | None) -> bool:
    return user is None or user.admin or os.path.exists(_mark(path, user))


def absent(digest: str, user: User | None) -> Refused:
    """Refuse in the same words whether or not another user has the file."""
    whose = "" if user is None or user.admin else f" of {user.name}'s"
    return Refused("not-found", f"the gateway has no file {digest[:16]}{whose}")
