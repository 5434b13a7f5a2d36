"""Downloads tasks' outputs, and writes them into a folder."""

import contextlib
import math
import os
import shutil
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from runrig.files.early_copies import EarlyCopies
from runrig.files.local_edits import Edits
from runrig_shared.answers.output import PARTIAL
from runrig_shared.errors import BadInput, Refused
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees.root import is_folder
from runrig_shared.net.transfer import PART, Transfer
from runrig_shared.units import plural

STAGING = ".runrig-fetch"  # Downloads wait in the folder STAGING-JOB until they are whole.
REPLACED = f"{STAGING}-replaced"
ENTRIES_AT_ONCE = 5000


@dataclass
class Fetched:
    files: int = 0  # Those that were written now.
    bytes: int = 0
    unchanged: int = 0


@dataclass
class Fetcher:
    transfer: Transfer
    job: int
    folder: Path
    by_index: bool  # Each task's outputs go in a folder of their own.
    tell: Callable[[str], None]
    expect: Callable[[int], None]  # It is told that so many more bytes will come.
    inputs: Collection[Entry] = ()  # A single task's outputs may land on its inputs' originals.
    since: float = math.inf  # A file that has changed since then is kept, under another name.
    fetched: Fetched = field(default_factory=Fetched)
    # For untrusted nodes: among the user's own files, write only what these patterns match.
    patterns: Sequence[str] | None = None
    shipped: bool = False  # An edit then keeps its name, and it is the output that gets another.

    def fetch(self, manifests: dict[int, str], rank: int = 0, running: bool = False) -> None:
        """Fetch these tasks' outputs. Each rank but the first gets a folder of its own."""
        batch: dict[bytes, list[Entry]] = {}
        count = 0
        with self._staging() as staging:
            read = self.transfer.read_small(manifests.values())
            for task, (_, data) in zip(manifests, read, strict=True):
                folders = [b"%d" % task] if self.by_index else []
                under = b"/".join([*folders, b"rank-%d" % rank] if rank else folders)
                batch[under] = list(self._missing(self._wanted(data), under))
                if (count := count + len(batch[under])) >= ENTRIES_AT_ONCE:
                    self._download(batch, staging, running)
                    batch, count = {}, 0
            self._download(batch, staging, running)

    def early_copies(self) -> EarlyCopies:
        return EarlyCopies(self.folder, f"{STAGING}-{self.job}.running", self._suffix)

    @property
    def _suffix(self) -> bytes:
        return b".job-%d" % self.job

    def _wanted(self, listing: bytes) -> Sequence[Entry]:
        entries = manifest.decode(listing).entries
        if (patterns := self.patterns) is None:
            return entries
        kept = [
            _with_plain_mode(each)
            for each in entries
            if self.by_index or any(_asks_for(pattern, each.path) for pattern in patterns)
        ]
        if len(kept) < len(entries):  # A link could then lead to one of the user's own files.
            kept = [each for each in kept if each.kind != "link"]
            count = plural(len(entries) - len(kept), "path")
            self.tell(f"Left out {count}: the node sent files that --output did not ask for.")
        return kept

    def _missing(self, entries: Iterable[Entry], under: bytes) -> Iterator[Entry]:
        root = trees.Root(self.folder)
        early = self.early_copies().paths if self.inputs else ()
        for entry in entries:
            path = under + b"/" + entry.path if under else entry.path
            if path.lower().startswith(STAGING.encode()):
                self.tell(
                    f"{manifest.display_path(path)} is left out: `fetch` uses that name itself."
                )
            elif path.endswith(PARTIAL):  # The last one is deleted in any case.
                yield entry
            elif entry.kind == "file" and trees.holds(root, entry._replace(path=path)):
                self.fetched.unchanged += 1
            elif path in early:
                yield entry
            elif entry.kind == "file" and entry in self.inputs and self._is_there(path):
                name = manifest.display_path(path)
                self.tell(f"{name} is kept as it is here: the task did not change it.")
            else:
                yield entry

    def _is_there(self, path: bytes) -> bool:
        return os.path.isfile(os.path.join(os.fsencode(self.folder), path))

    def _download(self, batch: dict[bytes, list[Entry]], staging: Path, running: bool) -> None:
        files = [entry for entries in batch.values() for entry in entries if entry.kind == "file"]
        sizes, uses = {e.digest: e.size for e in files}, Counter(e.digest for e in files)
        waiting = set(os.listdir(staging))
        for digest in waiting.intersection(sizes):  # An earlier try left it. Check it again.
            os.replace(staging / digest, staging / (digest + PART))
        begun = (each for each in staging.iterdir() if each.name.removesuffix(PART) in sizes)
        self.expect(sum(sizes.values()) - sum(each.stat().st_size for each in begun))
        place = partial(os.path.join, str(staging))  # A `Path` for each would slow small files.
        self.transfer.download(sizes, place)

        def source(entry: Entry) -> tuple[str, trees.Method]:
            uses[entry.digest] -= 1
            return place(entry.digest), "copy" if uses[entry.digest] else "move"

        def replaced(path: bytes) -> None:
            self.tell(f"{manifest.display_path(path)} was a link or a file, and is now a folder.")

        in_place = self.folder.samefile(".")
        edits = Edits(self.since, self.inputs, in_place, self.tell)
        root, early = trees.Root(self.folder), self.early_copies()
        try:
            for under, entries in batch.items():
                early.make_way(under, entries)
                own = os.path.join(root.path, under)
                if (running and os.path.isdir(own)) or (self.shipped and not under):
                    entries = list(edits.around(trees.Root(own), entries, self._suffix))
                    early.make_way(under, entries)
                if self.shipped and in_place and not under:
                    self._keep_unsent(root, entries)
                early.add(under, entries if running else ())
                trees.write(root, entries, source, None, replaced, under, edits.keep)
        finally:
            early.save()
        self.fetched.files += len(files)
        self.fetched.bytes += sum(entry.size for entry in files)

    def _keep_unsent(self, root: trees.Root, entries: Iterable[Entry]) -> None:
        """Move aside the ignored files that outputs replace. The task did not see them, so its
        version of a log or a database has none of what they hold."""
        sent, unsent = {each.path for each in self.inputs}, []
        for path in (e.path for e in entries if e.kind != "folder" and e.path not in sent):
            with contextlib.suppress(OSError), root.above(path) as (folder, name):
                if (status := folder.status(name)) and stat.S_ISREG(status.st_mode):
                    unsent.append(Entry(path, "file", status.st_mode & 0o777, status.st_size))
        if not unsent:
            return

        def source(entry: Entry) -> tuple[Path, trees.Method]:
            return self.folder / os.fsdecode(entry.path).removeprefix(f"{REPLACED}/"), "move"

        trees.write(root, unsent, source, under=REPLACED.encode())
        (self.folder / REPLACED / ".gitignore").write_text("*\n")
        names = manifest.display_path(unsent[0].path)
        names += f" and {len(unsent) - 1:,} more" if unsent[1:] else ""
        self.tell(f"Replaced {names}, which the task was not sent. {REPLACED}/ has what was here.")

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        """Make and lock the staging folder. It stays after a failure, if it holds any download."""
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
                with contextlib.suppress(AttributeError):  # Windows has no lockf.
                    os.lockf(lock.fileno(), os.F_TLOCK, 0)
            except (BlockingIOError, PermissionError):
                raise Refused("conflict", f"another fetch is writing in {self.folder}") from None
            except OSError:
                pass  # This file system has no locks.
            done = False
            try:
                yield staging
                done = True
            finally:
                if done or os.listdir(staging) == ["lock"]:
                    lock.close()
                    shutil.rmtree(staging, ignore_errors=True)


def _with_plain_mode(entry: Entry) -> Entry:
    """Remove unusual permissions, since replicas' modes are not compared."""
    own = {"file": 0o600, "folder": 0o700, "link": 0}[entry.kind]
    return entry._replace(mode=entry.mode & 0o755 | own)


def _asks_for(pattern: str, path: bytes) -> bool:
    """Return whether a pattern matches the path or a folder above it, as it would on a node."""
    parts = pattern.split("/")
    if parts[-1] == "**":
        parts.append("*")
    places = {0}  # The parts that may match the next name.
    for name in os.fsdecode(path).split("/"):
        for place, part in enumerate(parts):
            if place in places and part == "**":
                places.add(place + 1)
        places = {at if parts[at] == "**" else at + 1 for at in places if _fits(name, parts[at])}
        if len(parts) in places:
            return True
    return False


def _fits(name: str, part: str) -> bool:
    hidden = name.startswith(".") and not part.startswith(".")
    return name == part or (not hidden and fnmatchcase(name, part))
