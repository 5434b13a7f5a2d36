"""Stores files by their digests. Every method blocks, so routes call them in threads.

    files/1/content/ab/DIGEST        its time is when it was last uploaded, named or asked about
    files/1/content/ab/DIGEST.USER   empty; says that this user has shown that they have it
    files/1/journal/                 bundles of small files, until those have reached the disk
    files/1/partial/                 uploads under way
    files/1/checkpoints/JOB/TASK
    files/1/s3/                      which of an object store's objects holds each file

A file's content is on the disk, in the bucket, or in both.
A file is deleted only under the lock, and only if its time is old. `claim` renews that time under
the lock, so whoever is told that a file is there has a day to make a job refer to it. `runrig
delete` frees files sooner, by the rules in `space.reclaim`.
"""

import contextlib
import logging
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from runrig_gateway.auth.accounts import User
from runrig_gateway.files import disk, marks
from runrig_gateway.files.backup_lock import BackupLock
from runrig_gateway.files.disk import listed, make_folders
from runrig_gateway.files.holds import Holds
from runrig_gateway.files.journal import Journal
from runrig_gateway.files.ledger import Ledger
from runrig_gateway.files.marks import TaskUser, may_read, tag
from runrig_gateway.files.s3 import records
from runrig_gateway.files.s3.bucket import Bucket, Unavailable
from runrig_shared import limits
from runrig_shared.errors import BadInput, Refused
from runrig_shared.files import disk_space, manifest
from runrig_shared.files.private_files import private, write_small
from runrig_shared.files.trees.reading import hash_file

LARGE = 1 << 20  # worth choosing a node for
READS_AT_ONCE = 16

log = logging.getLogger("runrig.gateway")


class FileStore:
    """Where a method takes a `user`, None stands for whoever may read any file."""

    def __init__(self, folder: Path, bucket: Bucket | None = None) -> None:
        self.folder = folder / "files" / "1"  # the version of this layout
        self.content, self.partial = self.folder / "content", self.folder / "partial"
        self.journal, self.backup = Journal(self.folder / "journal"), BackupLock(folder)
        self.bucket, self.records = bucket, records.Records(self.folder / "s3")
        self._has_records = bucket is not None or self.records.stored.exists()
        self.unmoved: dict[str, None] = {}  # These may not be in the bucket yet.
        self._lock = threading.Condition()
        self._unflushed: Counter[str] = Counter()  # nobody is told of these until they are durable
        self.holds, self.ledger = Holds(), Ledger(self.content, self.size_if_there, self._lock)
        self.doomed: set[str] = set()  # These may be released, unless they are claimed first.

    def path(self, digest: str) -> str:
        """Not a `Path`, which would take longer to make than a small file does to find."""
        return f"{self.content}/{digest[:2]}/{digest}"

    def claim(self, digest: str, user: User | None) -> int | None:
        """Give a file's size, if it is there for this user, and keep it for another day."""
        path, size = self.path(digest), None
        with self._lock:
            self._lock.wait_for(lambda: digest not in self._unflushed)
            if not may_read(path, user):
                return None
            with contextlib.suppress(FileNotFoundError):
                os.utime(path)
                size = os.stat(path).st_size
            if self._has_records:
                with contextlib.suppress(FileNotFoundError):
                    os.utime(record := self.records.path(digest))
                    size = records.read(record).size if size is None else size
            if size is not None:
                self.doomed.discard(digest)
                if user and user.admin:  # The mark keeps another user from deleting it.
                    self._mark(digest, tag(user))
                if user:
                    self.holds.note(digest, isinstance(user, TaskUser), is_new=False)
        return size

    def size_if_there(self, digest: str) -> int | None:
        try:
            return os.stat(self.path(digest)).st_size
        except FileNotFoundError:
            return record.size if (record := self._record(digest)) else None

    def claimed_at(self, digest: str) -> float:
        return max(self._times(digest).values(), default=0.0)

    def _mark(self, digest: str, owner: str, for_task: bool | None = None) -> None:
        """The caller has the lock. It says whether an upload was `for_task`."""
        self.doomed.discard(digest)
        if is_new := marks.create(self.path(digest), owner):
            self.ledger.add(owner, digest)
        if for_task is not None:
            self.holds.note(digest, for_task, is_new)

    def release(self, digest: str, owner: str, delete: bool) -> int:
        """Take a mark off a file that is still doomed, and give the file's size."""
        with disk.kept_open(self.path(digest)), self._lock:
            mark = f"{self.path(digest)}.{owner}"
            if digest not in self.doomed or not os.path.exists(mark):
                return 0
            size = self.size_if_there(digest) or 0
            self.ledger.add(owner, digest, -1)
            if delete:
                self._delete(digest)
            os.unlink(mark)
            return size

    def _delete(self, digest: str) -> None:
        self.holds.forget(digest)
        Path(self.path(digest)).unlink(missing_ok=True)
        if self._has_records:
            self.records.discard(self.records.path(digest))

    def open(self, digest: str, user: User | None) -> BinaryIO:
        if may_read(path := self.path(digest), user):
            with contextlib.suppress(FileNotFoundError):
                return open(path, "rb")
            if record := self._record(digest):
                return self._bucket().open(record.key, record.size, lambda: self._lost(digest))
        raise absent(digest, user)

    def size(self, digest: str, user: User | None) -> int:
        with self.open(digest, user) as file:
            return file.seek(0, os.SEEK_END)

    def url(self, digest: str, user: User | None) -> str | None:
        """Sign a URL for a file, if it is only in the bucket and the store answers."""
        self.size(digest, user)
        if os.path.exists(self.path(digest)) or not (record := self._record(digest)):
            return None
        with contextlib.suppress(FileNotFoundError):
            if self._bucket().size(record.key) == record.size:
                return self._bucket().url_to_get(record.key)
        raise self._lost(digest)

    def read(self, digest: str, user: User | None) -> bytes:
        """Read a small file, and check it against its digest."""
        with self.open(digest, user) as file:
            if file.seek(0, os.SEEK_END) > limits.MAX_MANIFEST_BYTES:
                raise BadInput(f"the file {digest[:16]} is too large for a manifest or a bundle")
            file.seek(0)
            data = file.read()
        if manifest.digest_of(data) != digest:
            raise self.drop_damaged(digest)
        return data

    def read_bundle(self, digests: Iterable[str], user: User | None) -> list[bytes]:
        """Read the first of these, until they pass the size of a bundle."""
        found: dict[str, bytes] = {}
        taken, total = [], 0
        for digest in digests:
            taken.append(digest)
            if self.bucket and not os.path.exists(self.path(digest)):
                total += self.size(digest, user)
            else:
                found[digest] = self.read(digest, user)
                total += len(found[digest])
            if total >= limits.BUNDLE_BYTES:
                break
        if rest := [each for each in taken if each not in found]:
            with ThreadPoolExecutor(READS_AT_ONCE) as pool:
                found.update(zip(rest, pool.map(self.read, rest, [user] * len(rest)), strict=True))
        return [found[each] for each in taken]

    def drop_damaged(self, digest: str) -> Refused:
        """Delete a damaged file, so that the next upload of it is not skipped."""
        with self._lock:
            try:
                os.unlink(path := self.path(digest))
            except FileNotFoundError:
                return self._lost(digest)
        log.error("%s does not match its hash, and is deleted: check the disk", path)
        if self._record(digest):
            return Refused("unavailable", f"the copy of {digest[:16]} was damaged: ask again")
        return _damaged(digest, "damaged on the gateway's disk")

    def _lost(self, digest: str) -> Refused:
        if self.bucket:
            log.error("the file %s is damaged or missing in %s", digest, self.bucket.url)
        with self._lock:
            self.records.discard(self.records.path(digest))
        return _damaged(digest, "damaged or lost where it was stored")

    def _record(self, digest: str) -> records.Record | None:
        with contextlib.suppress(FileNotFoundError):
            return records.read(self.records.path(digest))
        return None

    def _bucket(self) -> Bucket:
        if self.bucket is None:
            raise Unavailable("some files are in an object store: name it by `runrig up --files`")
        return self.bucket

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
                    self._write(digest, data, self.claim(digest, None) == len(data))
                    with self._lock:
                        self._mark(digest, tag(user), isinstance(user, TaskUser))

    def recover(self) -> None:
        """Make again the small files that a loss of power has spoilt, or that a crash cut off."""
        for owner, files in self.journal.left_over():
            make_folders(self.content, self.partial)
            for data in files:
                digest, is_there = manifest.digest_of(data), False
                with contextlib.suppress(FileNotFoundError):
                    is_there = Path(self.path(digest)).read_bytes() == data
                self._write(digest, data, is_there)
                with self._lock:
                    self._mark(digest, owner)

    def _write(self, digest: str, data: bytes, is_there: bool) -> None:
        path, draft = self.path(digest), f"{self.partial}/{digest}.{threading.get_ident()}"
        if not is_there:
            try:
                write_small(draft, data)
                with self._lock:
                    self._move_in(draft, path)
                    self.note_unmoved([digest])
                    self.doomed.discard(digest)
            except BaseException:
                Path(draft).unlink(missing_ok=True)
                raise

    def _move_in(self, draft: str | Path, path: str) -> None:
        try:
            os.replace(draft, path)
        except FileNotFoundError:
            os.mkdir(os.path.dirname(path), 0o700)
            os.replace(draft, path)

    def adopt(self, drafts: dict[str, Path], user: User) -> None:
        """Move checked files in, durably: the content first, so that no name ever lacks it."""
        disk.flush_each(drafts.values())
        changed = {str(self.content)}
        with self._hidden(drafts):
            for digest, draft in drafts.items():
                with self._lock:
                    os.utime(draft)
                    self._move_in(draft, path := self.path(digest))
                    self._mark(digest, tag(user), isinstance(user, TaskUser))
                changed.add(os.path.dirname(path))
            disk.flush_each(changed)
        self.note_unmoved(drafts)

    def adopt_object(self, digest: str, draft: Path, user: User) -> None:
        """Make a file of a checked object, durably. `draft` is the object's record."""
        disk.flush_each([draft])
        path, record = self.path(digest), self.records.path(digest)
        make_folders(Path(path).parent, Path(record).parent)
        with self._hidden([digest]):
            with self._lock:
                self._keep_one_record(draft, record)
                os.utime(record)
                self._mark(digest, tag(user), isinstance(user, TaskUser))
            disk.flush_each(map(os.path.dirname, (path, record)))

    def _keep_one_record(self, draft: Path, record: str) -> None:
        """The older object stays, as someone may be reading it."""
        if os.path.exists(record):
            self.records.discard(draft)
        else:
            self._move_in(draft, record)

    @contextlib.contextmanager
    def _hidden(self, digests: Iterable[str]) -> Iterator[None]:
        hidden = Counter(list(digests))
        with self._lock:
            self._unflushed += hidden
        try:
            yield
        finally:
            with self._lock:
                self._unflushed -= hidden
                self._lock.notify_all()

    def note_unmoved(self, digests: Iterable[str]) -> None:
        if self.bucket:
            with self._lock:
                self.unmoved |= dict.fromkeys(digests)

    def take_unmoved(self, most: int) -> list[str]:
        with self._lock:
            for digest in (taken := list(islice(self.unmoved, most))):
                del self.unmoved[digest]
        return taken

    def record_moved(self, drafts: dict[str, Path]) -> None:
        """Note durably that files on the disk are in the bucket too, given their records."""
        if not drafts:
            return
        disk.flush(drafts.values())
        for digest, draft in drafts.items():
            with self._lock:
                try:
                    claimed = os.stat(self.path(digest)).st_mtime
                except FileNotFoundError:
                    self.records.discard(draft)
                else:
                    os.utime(draft, (claimed, claimed))
                    self._keep_one_record(draft, self.records.path(digest))
        folders = {Path(self.records.path(each)).parent for each in drafts}
        disk.flush([self.records.stored, *filter(Path.exists, folders)])

    def drop_copy(self, digest: str, unless: Callable[[int], bool]) -> None:
        """Delete a file from the disk if the bucket has it. `unless` is given its size."""
        with self._lock, contextlib.suppress(FileNotFoundError):
            path, record = self.path(digest), self.records.path(digest)
            on_disk, in_bucket = os.stat(path), os.stat(record)
            if not (digest in self._unflushed or unless(on_disk.st_size)):
                os.utime(record, (max(on_disk.st_mtime, in_bucket.st_mtime),) * 2)
                os.unlink(path)

    def copy_to_disk(self, digest: str) -> None:
        """Get a file back from the bucket, and check it. The caller flushes the disk."""
        with contextlib.suppress(Refused):
            if os.path.exists(self.path(digest)):
                return self.check_whole(digest)
        self.make_room(self.size(digest, None))
        draft = self.partial / digest
        with self.open(digest, None) as source, open(draft, "w+b", opener=private) as copy:
            shutil.copyfileobj(source, copy, LARGE)
            copy.seek(0)
            if hash_file(copy)[0] != digest:
                raise self._lost(digest)
        return self._move_in(draft, self.path(digest))

    def share(self, digests: Iterable[str], user: User) -> None:
        """Let a user read these, durably."""
        changed = set()
        for digest in digests:
            if not marks.has(path := self.path(digest), user):
                changed.add(os.path.dirname(path))
            with self._lock:
                self._mark(digest, tag(user), for_task=True)
        disk.flush(changed)

    def make_room(self, size: int) -> None:
        """Raises OSError unless this much more can be stored."""
        make_folders(self.content, self.partial, self.journal.folder)
        disk_space.check_room(self.folder, size)

    def older_than(self, moment: float) -> Iterator[str]:
        for each in chain(digests_in(self.content), digests_in(self.records.stored)):
            with contextlib.suppress(FileNotFoundError):
                if each.stat().st_mtime < moment:
                    yield each.name

    def delete_older_than(self, moment: float) -> int:
        count = 0
        for digest in self.older_than(moment):
            with disk.kept_open(self.path(digest)), self._lock:
                if (times := self._times(digest)) and max(times.values()) < moment:
                    self._delete(digest)
                    count += 1
        for folder in listed(self.content):
            names = {each.name for each in listed(Path(folder.path))}
            for name in names:
                if (digest := name.partition(".")[0]) not in names:
                    with self._lock:
                        if not self._times(digest):
                            Path(folder.path, name).unlink(missing_ok=True)
        return count

    def backdate(self, digests: Iterable[str], unclaimed_since: float, seconds: float) -> None:
        """Age the files that nobody has claimed since that time, so that they go sooner."""
        then = time.time() - seconds
        for digest in digests:
            with self._lock:
                for path, claimed in self._times(digest).items():
                    if then < claimed <= unclaimed_since:
                        os.utime(path, (then, then))

    def _times(self, digest: str) -> dict[str, float]:
        """Say when a file was last claimed, by each path that stands for its content."""
        times = {}
        for path in (self.path(digest), self.records.path(digest)):
            with contextlib.suppress(FileNotFoundError):
                times[path] = os.stat(path).st_mtime
        return times

    def check_whole(self, digest: str) -> None:
        with self.open(digest, None) as file:
            if hash_file(file)[0] != digest:
                raise self.drop_damaged(digest)


def _damaged(digest: str, how: str) -> Refused:
    advice = "submitting again uploads or makes it afresh"
    return Refused("not-found", f"the file {digest[:16]} was {how}: {advice}")


def mismatch(digest: str) -> Refused:
    return Refused("conflict", f"what was sent as {digest[:16]} has another SHA-256: send it again")


def digests_in(folder: Path) -> Iterator[os.DirEntry[str]]:
    for part in listed(folder):
        yield from (each for each in listed(Path(part.path)) if "." not in each.name)


def absent(digest: str, user: User | None) -> Refused:
    """Refuse in the same words whether or not another user has the file."""
    whose = "" if user is None or user.admin else f" of {user.name}'s"
    return Refused("not-found", f"the gateway has no file {digest[:16]}{whose}")
