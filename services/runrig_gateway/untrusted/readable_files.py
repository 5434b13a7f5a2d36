"""Finds which files an untrusted node's tasks need, and so may read. Every method blocks."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from runrig_gateway.files.store import FileStore
from runrig_shared.errors import Refused
from runrig_shared.events.views import HeldAllocation
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry, Page

T = TypeVar("T")

REMEMBERED = 500_000  # digests, of manifests and again of pages


class _Listing(NamedTuple):
    common: frozenset[str]
    pages: tuple[Page, ...]


class _Cache(Generic[T]):
    """Files never change, so nothing in it goes stale. `load` also gives a value's size."""

    def __init__(self, load: Callable[[str], tuple[T, int]]) -> None:
        self._load, self._lock, self._size = load, threading.Lock(), 0
        self._kept: OrderedDict[str, tuple[T, int]] = OrderedDict()

    def get(self, digest: str) -> T:
        with self._lock:
            if digest not in self._kept:
                self._kept[digest] = self._load(digest)
                self._size += self._kept[digest][1]
            self._kept.move_to_end(digest)
            while self._size > REMEMBERED and len(self._kept) > 1:
                self._size -= self._kept.popitem(last=False)[1][1]
            return self._kept[digest][0]


class ReadableFiles:
    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._listings, self._pages = _Cache(self._listing), _Cache(self._page)

    def not_needed(self, holdings: Sequence[HeldAllocation], digests: Iterable[str]) -> set[str]:
        """Pick out the digests that none of the node's tasks needs."""
        left = set(digests)
        for allowed in self._allowed(holdings):
            if not (left := left - allowed):
                break
        return left

    def _allowed(self, holdings: Sequence[HeldAllocation]) -> Iterator[frozenset[str]]:
        """A manifest comes before what it names, so that a lost one is reported as lost."""
        yield frozenset(digest for each in holdings for digest in each.manifests)
        for each in holdings:
            for digest in each.manifests:
                with contextlib.suppress(Refused):
                    common, pages = self._listings.get(digest)
                    yield common
                    for task, _ in each.attempts:
                        if page := manifest.page_of(pages, task):
                            yield frozenset([page])
                            yield self._pages.get(page).get(task, frozenset())

    def _listing(self, digest: str) -> tuple[_Listing, int]:
        entries, pages = manifest.decode(self._store.read(digest, None))
        return _Listing(_digests(entries), pages), 1 + len(entries) + len(pages)

    def _page(self, digest: str) -> tuple[dict[int, frozenset[str]], int]:
        tasks = manifest.decode_page(self._store.read(digest, None))
        shared = {id(entries): entries for entries in tasks.values()}
        sets = {which: _digests(entries) for which, entries in shared.items()}
        size = 1 + len(tasks) + sum(map(len, sets.values()))
        return {task: sets[id(entries)] for task, entries in tasks.items()}, size


def _digests(entries: Iterable[Entry]) -> frozenset[str]:
    return frozenset(each.digest for each in entries if each.kind == "file")
