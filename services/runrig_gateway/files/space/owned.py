"""Lists, releases and renames what users have in the file store. All of it blocks."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from runrig_gateway.files import disk, marks
from runrig_gateway.files.ledger import PARTS
from runrig_gateway.files.s3 import records
from runrig_gateway.files.store import FileStore

DELETIONS_AT_ONCE = 16  # Each may wait for the disk.


class Unfinished(NamedTuple):
    owner: str
    digest: str
    size: int
    at: float
    discard: Callable[[], None]


def marked(store: FileStore, only: str | None) -> Iterator[tuple[str, str]]:
    """Yield the digest and the tag of each mark, or of each that has this tag."""
    for name in PARTS:
        yield from marks.in_folder(store.content / name, only or "")


def marks_on(store: FileStore, digests: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the digest and the tag of each mark on these files. Only their folders are listed."""
    for name in {digest[:2] for digest in digests}:
        yield from (each for each in marks.in_folder(store.content / name) if each[0] in digests)


def sizes(store: FileStore, only: str | None) -> dict[str, dict[str, int]]:
    """Give the size of each file, by tag and digest."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for digest, owner in marked(store, only):
        found[owner][digest] = store.size_if_there(digest) or 0
    return found


def unfinished(store: FileStore) -> Iterator[Unfinished]:
    """Yield the uploads that can be resumed. One to a bucket counts as whole from its start."""
    for folder in (store.partial, store.records.uploading):
        for each in disk.listed(folder):
            digest, _, owner = each.name.partition(".")
            if len(digest) == marks.DIGEST_LENGTH and len(owner) == marks.TAG_LENGTH:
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

    def release_some(some: list[str]) -> int:
        return sum(store.release(digest, owner, digest in delete) for digest in some)

    ordered = sorted(digests)
    with ThreadPoolExecutor(DELETIONS_AT_ONCE) as pool:
        shares = (ordered[n::DELETIONS_AT_ONCE] for n in range(DELETIONS_AT_ONCE))
        return sum(pool.map(release_some, filter(None, shares)))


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
