"""Bringing tasks' outputs into a folder."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from runrig_shared import manifest, trees
from runrig_shared.errors import BadInput, Refusal
from runrig_shared.manifest import Entry
from runrig_shared.transfer import PART, Transfer
from runrig_shared.trees.root import is_folder

STAGING = ".runrig-fetch"  # with the job's id, the folder where downloads wait until they are whole
ENTRIES_AT_ONCE = 5000


@dataclass
class Fetched:
    tasks: int = 0
    files: int = 0  # written now
    bytes: int = 0
    unchanged: int = 0


@dataclass
class Fetcher:
    transfer: Transfer
    job: int
    folder: Path
    by_index: bool  # each task's outputs go in a folder of their own
    tell: Callable[[str], None]
    expect: Callable[[int], None]  # so many more bytes
    inputs: Collection[Entry] = ()  # of a single task, whose outputs may land on their originals
    fetched: Fetched = field(default_factory=Fetched)

    def fetch(self, manifests: dict[int, str]) -> None:
        """These tasks' outputs."""
        batch: dict[bytes, list[Entry]] = {}
        count = 0
        with self._staging() as staging:
            read = self.transfer.read_small(manifests.values())
            for task, (_, data) in zip(manifests, read, strict=True):
                under = str(task).encode() if self.by_index else b""
                batch[under] = list(self._lacking(manifest.decode(data).entries, under))
                self.fetched.tasks += 1
                if (count := count + len(batch[under])) >= ENTRIES_AT_ONCE:
                    self._bring(batch, staging)
                    batch, count = {}, 0
            self._bring(batch, staging)

    def _lacking(self, entries: Iterable[Entry], under: bytes) -> Iterator[Entry]:
        root = trees.Root(self.folder)
        for entry in entries:
            path = under + b"/" + entry.path if under else entry.path
            if path.lower().startswith(STAGING.encode()):
                self.tell(f"{manifest.shown(path)} is left out: `fetch` uses that name itself.")
            elif entry.kind == "file" and trees.holds(root, entry._replace(path=path)):
                self.fetched.unchanged += 1
            elif entry.kind == "file" and entry in self.inputs and self._is_there(path):
                self.tell(
                    f"{manifest.shown(path)} is kept as it is here: the task did not change it."
                )
            else:
                yield entry

    def _is_there(self, path: bytes) -> bool:
        return os.path.isfile(os.path.join(os.fsencode(self.folder), path))

    def _bring(self, batch: dict[bytes, list[Entry]], staging: Path) -> None:
        files = [entry for entries in batch.values() for entry in entries if entry.kind == "file"]
        sizes, uses = {e.digest: e.size for e in files}, Counter(e.digest for e in files)
        waiting = set(os.listdir(staging))
        for digest in waiting.intersection(sizes):  # whole, from an earlier try: check it again
            os.replace(staging / digest, staging / (digest + PART))
        begun = (each for each in staging.iterdir() if each.name.removesuffix(PART) in sizes)
        self.expect(sum(sizes.values()) - sum(each.stat().st_size for each in begun))
        self.transfer.download(sizes, staging.joinpath)

        def source(entry: Entry) -> tuple[Path, trees.Method]:
            uses[entry.digest] -= 1
            return staging / entry.digest, "copy" if uses[entry.digest] else "move"

        def replaced(path: bytes) -> None:
            self.tell(f"{manifest.shown(path)} was a link or a file, and is now a folder.")

        for under, entries in batch.items():
            trees.write(trees.Root(self.folder), entries, source, replaced=replaced, under=under)
        self.fetched.files += len(files)
        self.fetched.bytes += sum(entry.size for entry in files)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        """It stays after a failure, if it holds something to go on from."""
        staging = self.folder / f"{STAGING}-{self.job}"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                staging.mkdir(mode=0o700)
        except OSError as error:
            why = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise BadInput(
                f"cannot write in {self.folder} ({why}): give another with --to"
            ) from None
        if not is_folder(staging.lstat()):
            raise BadInput(f"{staging} is in the way: delete it")
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        with open(os.open(staging / "lock", flags, 0o600), "wb") as lock:
            try:
                with contextlib.suppress(AttributeError):  # Windows will not move an open file
                    os.lockf(lock.fileno(), os.F_TLOCK, 0)
            except (BlockingIOError, PermissionError):
                raise Refusal("conflict", f"another fetch is writing in {self.folder}") from None
            except OSError:
                pass  # a file system without locks
            done = False
            try:
                yield staging
                done = True
            finally:
                if done or os.listdir(staging) == ["lock"]:
                    lock.close()
                    shutil.rmtree(staging, ignore_errors=True)
