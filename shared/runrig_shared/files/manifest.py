"""A manifest lists files, folders and links. It is itself a file, named by its SHA-256.

Its own entries are for every task. Entries for single tasks are in pages, which are further
files, so that a node reads only the pages of the tasks that it runs.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgpack

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.units import format_size

FORMAT = 1
PAGE_TASKS = 1000
PAGE_ENTRIES = 10_000  # A page is closed once it has this many.
MODE_BITS = 0o777  # Never setuid, setgid or sticky.

# A short manifest can stand for far more than its size, and an untrusted node may have made it.
MAX_VALUES = 5_000_000
MAX_FOLDER_BYTES = 64 << 20

Kind = Literal["file", "folder", "link"]


class Entry(NamedTuple):
    path: bytes  # Relative, with / between names. Its parent folders need no entries.
    kind: Kind
    mode: int = 0
    size: int = 0
    digest: str = ""  # of a file
    target: bytes = b""  # of a link


class Page(NamedTuple):
    first: int  # No task before this one is in the page.
    digest: str


class Manifest(NamedTuple):
    entries: tuple[Entry, ...]
    pages: tuple[Page, ...] = ()


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def display_path(path: bytes) -> str:
    """The path as printable text, for a message."""
    text = path.decode(errors="backslashreplace")
    return text if text.isprintable() and text else repr(text)


def encode(entries: Iterable[Entry], pages: Iterable[Page] = ()) -> bytes:
    """The same entries give the same bytes, in whatever order they come."""
    listed = [(page.first, bytes.fromhex(page.digest)) for page in pages]
    return _pack("runrig-manifest", _rows(sorted_and_checked(entries)), listed)


def decode(data: bytes) -> Manifest:
    rows, listed = _unpack("runrig-manifest", data)
    try:
        pages = tuple(Page(_number(first), _digest(raw)) for first, raw in listed)
        entries = sorted_and_checked(map(_entry, rows))
    except BadInput:
        raise
    except (TypeError, ValueError):
        raise BadInput("the manifest is damaged") from None
    if [page.first for page in pages] != sorted({page.first for page in pages}):
        raise BadInput("the manifest's pages are out of order")
    if len(pages) > limits.MAX_TASKS_WITH_INPUTS:
        raise BadInput(f"a manifest has at most {limits.MAX_TASKS_WITH_INPUTS:,} pages")
    return Manifest(entries, pages)


def paginate(tasks: Iterable[tuple[int, tuple[Entry, ...]]]) -> Iterator[tuple[int, bytes]]:
    """Each page's first task and content, from tasks in ascending order and their own entries."""
    sets: dict[tuple[Entry, ...], int] = {}  # Tasks that have the same files share one list.
    members: list[tuple[int, int]] = []
    count = 0

    def page() -> tuple[int, bytes]:
        return members[0][0], _pack(
            "runrig-page", [_rows(sorted_and_checked(s)) for s in sets], members
        )

    for task, entries in tasks:
        new = entries not in sets
        if len(members) == PAGE_TASKS or (new and members and count + len(entries) > PAGE_ENTRIES):
            yield page()
            sets, members, count, new = {}, [], 0, True
        count += len(entries) if new else 0
        members.append((task, sets.setdefault(entries, len(sets))))
    if members:
        yield page()


def decode_page(data: bytes) -> dict[int, tuple[Entry, ...]]:
    rows, members = _unpack("runrig-page", data)
    try:
        sets = [sorted_and_checked(map(_entry, each)) for each in rows]
        return {_number(task): sets[_number(place)] for task, place in members}
    except BadInput:
        raise
    except (TypeError, ValueError, IndexError):
        raise BadInput("a page of the manifest is damaged") from None


def page_of(pages: Sequence[Page], task: int) -> str | None:
    """The digest of the one page that may have this task's own entries."""
    place = bisect_right(pages, task, key=lambda page: page.first)
    return pages[place - 1].digest if place else None


class Reader:
    """A job's manifest, task by task. `read` gives the content of a file, by its digest."""

    def __init__(self, digest: str, read: Callable[[str], bytes]) -> None:
        self._read = read
        self.common, self.pages = decode(read(digest))
        self._page: tuple[str, dict[int, tuple[Entry, ...]]] = ("", {})

    def own(self, task: int) -> tuple[Entry, ...]:
        if (digest := page_of(self.pages, task)) is None:
            return ()
        if (page := self._page)[0] != digest:
            page = self._page = (digest, decode_page(self._read(digest)))
        return page[1].get(task, ())

    def entries(self, task: int) -> tuple[Entry, ...]:
        """The entries for every task, together with this task's own."""
        own = self.own(task)
        return sorted_and_checked((*self.common, *own)) if own else self.common

    def tasks_in(self, page: Page) -> dict[int, tuple[Entry, ...]]:
        return decode_page(self._read(page.digest))

    def files(self, page: Page | None = None) -> Iterator[Entry]:
        """The files for every task, or else those in one page."""
        sets = self.tasks_in(page).values() if page else [self.common]
        for entries in {id(each): each for each in sets}.values():
            yield from (each for each in entries if each.kind == "file")


def sorted_and_checked(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Sort each folder before its contents. Refuse entries that could not form one tree."""
    by_path: dict[bytes, Entry] = {}
    for entry in entries:
        check_path(entry.path)
        if by_path.setdefault(entry.path, entry) is not entry:
            raise BadInput(f"{display_path(entry.path)} is listed twice")
        check_count(len(by_path))
    for above, path in folders_of(by_path).items():
        if above in by_path and (kind := by_path[above].kind) != "folder":
            raise BadInput(
                f"{display_path(path)} lies under {display_path(above)}, which is a {kind}"
            )
    return tuple(by_path[path] for path in sorted(by_path))


def folders_of(paths: Iterable[bytes]) -> dict[bytes, bytes]:
    """Map every ancestor folder of these paths to one of the paths under it."""
    folders, size = dict[bytes, bytes](), 0
    for path in paths:
        above = path
        while (above := above.rpartition(b"/")[0]) and above not in folders:
            folders[above] = path
            size += len(above) + 100
        if size > MAX_FOLDER_BYTES:
            raise BadInput("there are too many folders for one task: pack them into an archive")
    return folders


def check_path(path: bytes) -> None:
    names = path.split(b"/")
    if b"\0" in path or b"" in names or b"." in names or b".." in names:
        raise BadInput(f"{display_path(path[:200])} is not a plain path inside a folder")
    if len(path) > limits.MAX_PATH or len(names) > limits.MAX_DEPTH or max(map(len, names)) > 255:
        raise BadInput(
            f"the path {display_path(path[:100])}... is past the limits of "
            f"{limits.MAX_PATH:,} bytes, {limits.MAX_DEPTH} folders deep, and 255 bytes in a name"
        )


def slot_path(option: str, text: str) -> str:
    """Normalise a user's path or pattern, and check that it stays inside the slot folder."""
    names = [name for name in text.split("/") if name not in ("", ".")]
    if text.startswith("/") or ".." in names:
        raise BadInput(
            f"{option} {text} is not inside the slot folder: "
            "give a path from the folder that the task starts in, without .."
        )
    if not names:
        raise BadInput(f"{option} {text!r} names nothing in the slot folder: name a file or folder")
    check_path((plain := "/".join(names)).encode(errors="surrogateescape"))
    return plain


def check_count(entries: int) -> None:
    if entries > limits.MAX_ENTRIES:
        raise BadInput(
            f"there are more than {limits.MAX_ENTRIES:,} files and folders, which is the limit "
            "for one task: pack them into an archive"
        )


def _rows(entries: Iterable[Entry]) -> list[tuple[bytes, str, int, int, bytes]]:
    return [(e.path, e.kind, e.mode, e.size, bytes.fromhex(e.digest) or e.target) for e in entries]


def _entry(row: Any) -> Entry:
    path, kind, mode, size, content = row
    if type(path) is not bytes or type(content) is not bytes or _number(mode) > MODE_BITS:
        raise ValueError
    if kind == "file" and _number(size) <= limits.MAX_FILE_BYTES:
        return Entry(path, "file", mode, size, _digest(content))
    if kind == "folder" and size == 0 and not content:
        return Entry(path, "folder", mode)
    if kind == "link" and size == mode == 0 and 0 < len(content) < 4096 and b"\0" not in content:
        return Entry(path, "link", target=content)
    raise ValueError


def _number(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError
    return value


def _digest(raw: object) -> str:
    if type(raw) is not bytes or len(raw) != 32:
        raise ValueError
    return raw.hex()


def _pack(mark: str, first: object, second: object) -> bytes:
    data: bytes = msgpack.packb((mark, FORMAT, first, second))
    _check_size(data)
    return data


def _unpack(mark: str, data: bytes) -> tuple[Any, Any]:
    _check_size(data)
    values = 0

    def count(made: Sequence[Any]) -> Sequence[Any]:
        nonlocal values
        if (values := values + len(made)) > MAX_VALUES:
            raise ValueError
        return made

    try:
        found, version, *parts = msgpack.unpackb(
            data,
            use_list=False,
            list_hook=count,
            max_array_len=limits.MAX_TASKS_WITH_INPUTS,
            max_map_len=0,
            max_ext_len=0,
        )
        if found == mark and version == FORMAT:
            first, second = parts
            return first, second
        newer = found == mark and version > FORMAT
    except (TypeError, ValueError):
        newer = False
    if newer:
        raise BadInput(f"the manifest has format {version}, from a newer Runrig: upgrade this one")
    raise BadInput("that file is not a manifest")


def _check_size(data: bytes) -> None:
    if len(data) > limits.MAX_MANIFEST_BYTES:
        limit = format_size(limits.MAX_MANIFEST_BYTES)
        raise BadInput(f"the list of files is past the limit of {limit}: pack them into an archive")
