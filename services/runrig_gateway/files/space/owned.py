"""Lists, releases and renames what users have in the file store. All of it blocks."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from runrig_gateway.files import disk, marks
from runrig_gateway.files.ledger import PARTS
from runrig_gateway.files.s3 import records
from runrig_gateway.files.store import FileStore

DIGEST_LENGTH = 64


class Unfinished(NamedTuple):
    owner: str
    digest: str
    size: int
    at: float
    discard: Callable[[], None]


def marked(store: FileStore, only: str | None = None) -> Iterator[tuple[str, set[str]]]:
    """Yield each digest that has marks, or that has one of this tag, with all its tags."""
    for name in PARTS:
        for digest, owners in marks.in_folder(store.content / name).items():
            if only is None or only in owners:
                yield digest, owners


def sizes(store: FileStore, only: str | None) -> dict[str, dict[str, int]]:
    """Give the size of each file, by tag and digest."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for digest, owners in marked(store, only):
        size = store.size_if_there(digest) or 0
        for owner in owners if only is None else (only,):
            found[owner][digest] = size
    return found


def unfinished(store: FileStore) -> Iterator[Unfinished]:
    """Yield the uploads that can be resumed. One to a bucket counts as whole from its start."""
    for folder in (store.partial, store.records.uploading):
        for each in disk.listed(folder):
            digest, _, owner = each.name.partition(".")
            if len(digest) == DIGEST_LENGTH and len(owner) == marks.TAG_LENGTH:
                with contextlib.suppress(FileNotFoundError):
                    yield _unfinished(store, Path(each.path), owner, digest)


def is_unfinished(store: FileStore, owner: str, digest: str) -> bool:
    folders = (store.partial, store.records.uploading)
    return any((folder / f"{digest}.{owner}").exists() for folder in folders)


def _unfinished(store: FileStore, path: Path, owner: str, digest: str) -> Unfinished:
    size, at = path.stat().st_size, path.stat().st_mtime
    if path.parent == store.partial:
        return Unfinished(owner, digest, size, at, lambda: path.unlink(missing_ok=True))
    size = records.read(path).size
    return Unfinished(owner, digest, size, at, lambda: store.records.discard(path))


def release(store: FileStore, owner: str, digests: Collection[str], delete: set[str]) -> int:
    """Take a user's marks off these files, and delete some. Give the bytes that they had."""
    if digests:
        store.journal.empty()  # It has copies of small files, and a restart would bring them back.
    return sum(store.release(digest, owner, digest in delete) for digest in digests)


def rename(store: FileStore, old: str, new: str) -> None:
    """Give one tag's files to another, durably."""
    store.journal.empty()
    for each in unfinished(store):
        if each.owner == old:
            each.discard()
    for digest, _ in marked(store, old):
        with contextlib.suppress(FileNotFoundError):
            os.replace(f"{store.path(digest)}.{old}", f"{store.path(digest)}.{new}")
    if store.content.exists():
        disk.flush_all(store.content)
