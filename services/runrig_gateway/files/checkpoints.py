"""Records the manifest of each task's latest checkpoint. Every method blocks."""

import contextlib
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runrig_gateway.files import manifests
from runrig_gateway.files.disk import listed, make_folders
from runrig_gateway.files.store import LARGE, FileStore
from runrig_shared import limits
from runrig_shared.answers.conversion import from_json
from runrig_shared.errors import BadInput, Refused
from runrig_shared.files import manifest
from runrig_shared.files.private_files import read_record, write_record

FORMAT = 1
KEEP_REPLACED = 3600.0  # long enough for a node that had begun to download it


@dataclass(frozen=True)
class Checkpoint:
    manifest: str
    attempt: int
    time: float  # when it came


class Checkpoints:
    def __init__(self, store: FileStore) -> None:
        self._store, self._folder = store, store.folder / "checkpoints"
        self._lock = threading.Lock()

    def get(self, job: int, task: int) -> Checkpoint | None:
        with contextlib.suppress(BadInput):  # a damaged one is as good as none
            if record := read_record(self._folder / str(job) / str(task), FORMAT):
                return from_json(Checkpoint, record)
        return None

    def put(self, job: int, task: int, digest: str, attempt: int) -> bool:
        """Store a checkpoint, unless a later attempt has: a lost node may still be running."""
        manifests.check(self._store, digest, None)
        with self._lock:
            before = self.get(job, task)
            if before and before.attempt > attempt:
                return False
            make_folders(folder := self._folder / str(job))
            write_record(folder / str(task), FORMAT, vars(Checkpoint(digest, attempt, time.time())))
        if before:  # a day of them, one every few minutes, could fill the disk
            with contextlib.suppress(Refused):
                gone = self._large_files(before.manifest) - self._large_files(digest)
                self._store.backdate(gone, before.time, limits.KEEP_UNUSED_FILES - KEEP_REPLACED)
        return True

    def jobs(self) -> list[int]:
        return sorted(int(each.name) for each in listed(self._folder) if each.name.isdecimal())

    def manifests(self, job: int) -> Iterator[str]:
        for each in listed(Path(self._folder, str(job))):
            if each.name.isdecimal() and (record := self.get(job, int(each.name))):
                yield record.manifest

    def delete_job(self, job: int) -> None:
        with self._lock:
            shutil.rmtree(self._folder / str(job), ignore_errors=True)

    def _large_files(self, digest: str) -> set[str]:
        entries = manifest.decode(self._store.read(digest, None)).entries
        return {each.digest for each in entries if each.size >= LARGE}
