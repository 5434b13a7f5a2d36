"""Goes through the files that a stored manifest names. All of it blocks."""

from collections.abc import Iterable, Iterator

from runrig_gateway.auth.accounts import User
from runrig_gateway.files.store import LARGE, FileStore, absent
from runrig_shared import limits
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.values import LargeFiles
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry


def check(
    store: FileStore, digest: str, user: User | None, claimed: set[int] | None = None
) -> LargeFiles:
    """Claim a manifest and all that it names, or refuse. Give its largest common files.

    `claimed` gets the hash of each digest, before it is claimed.
    """

    def need(digest: str, size: int | None) -> None:
        if claimed is not None:
            claimed.add(hash(digest))
        if (found := store.claim(digest, user)) is None:
            raise absent(digest, user)
        if size not in (None, found):
            store.check_whole(digest)
            raise BadInput(f"the manifest has the wrong size for the file {digest[:16]}")

    need(digest, None)
    reader = manifest.Reader(digest, lambda each: store.read(each, user))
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


def contents(store: FileStore, manifests: Iterable[str]) -> Iterator[str]:
    """Yield the digests of these, their pages and their files. What is lost is passed over."""
    for digest in manifests:
        yield digest
        try:
            reader = manifest.Reader(digest, lambda each: store.read(each, None))
        except Refused as refusal:
            _unless_passing(refusal)
            continue
        pages = {page.digest: page for page in reader.pages}  # a hostile one may repeat them
        for page in (None, *pages.values()):
            if page:
                yield page.digest
            try:
                yield from (entry.digest for entry in reader.files(page))
            except Refused as refusal:
                _unless_passing(refusal)


def _unless_passing(refusal: Refused) -> None:
    """A manifest that can be read later must stop a deletion, or its files would go."""
    if refusal.code == "unavailable":
        raise refusal
