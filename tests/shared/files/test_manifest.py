import contextlib

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry, Page

names = st.binary(min_size=1, max_size=6).filter(
    lambda name: b"/" not in name and b"\0" not in name and name not in (b".", b"..")
)


def file(path, content=b""):
    return Entry(path, "file", 0o644, len(content), manifest.digest_of(content))


def raw(*rows, version=1, pages=()):
    return msgpack.packb(("runrig-manifest", version, rows, pages))


def row(path, kind="file", mode=0o644, size=0, content=bytes(32)):
    return path, kind, mode, size, content


@given(st.lists(names, unique=True, max_size=8), st.randoms(use_true_random=False))
def test_entries_come_back_and_their_order_changes_no_byte(tops, random):
    entries = []
    for top in tops:
        entries += [Entry(top, "folder", 0o500), file(top + b"/f", top)]
        entries.append(Entry(top + b"/in/l", "link", target=b"/" + top))
    data = manifest.encode(entries)
    random.shuffle(entries)
    assert manifest.encode(entries) == data
    assert manifest.decode(data).entries == tuple(sorted(entries))


def test_the_stored_format_does_not_drift():
    data = b"\x94\xafrunrig-manifest\x01\x91\x95\xc4\x01a\xa4link\x00\x00\xc4\x01b\x90"
    assert manifest.encode([Entry(b"a", "link", target=b"b")]) == data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *((raw(row(p)), "not a plain path") for p in (b"/etc/x", b"../x", b"a/../../x", b"a//b")),
        *((raw(row(p)), "not a plain path") for p in (b"", b".", b"a/", b"a\0b")),
        *((raw(row(p)), "past the limits") for p in (b"x" * 256, b"a/" * 100 + b"a")),
        (raw(row(b"a"), row(b"a")), "twice"),
        (raw(row(b"a/b/c"), row(b"a", "link", 0, 0, b"/etc")), "under a, which is a link"),
        (raw(row(b"a"), row(b"a.b"), row(b"a/b")), "under a, which is a file"),
        (raw(row(b"a", mode=0o4755)), "damaged"),
        (raw(row(b"a", size=-1)), "damaged"),
        (raw(row(b"a", size=limits.MAX_FILE_BYTES + 1)), "damaged"),
        (raw(row(b"a", content=b"../../short")), "damaged"),
        (raw(row(b"a", "device")), "damaged"),
        (raw(row("text")), "damaged"),
        (raw(row(b"a", "link", 0, 0, b"")), "damaged"),
        (raw(pages=[(5, bytes(32)), (5, bytes(32))]), "out of order"),
        (raw(version=2), "newer Runrig"),
        (raw(row(b"a"))[:-3], "not a manifest"),
        (b"\xdd\xff\xff\xff\xff", "not a manifest"),
        (b"\x91" * 5000, "not a manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hostile_manifest_is_refused(data, cause):
    with pytest.raises(BadInput, match=cause):
        manifest.decode(data)


def test_too_many_entries_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 2)
    with pytest.raises(BadInput, match="more than 2 files"):
        manifest.decode(raw(row(b"a"), row(b"b"), row(b"c")))


@given(st.integers(0, 200), st.binary(min_size=1, max_size=3))
def test_a_garbled_manifest_or_page_is_read_or_refused(place, noise):
    entries = (file(b"a/b"), Entry(b"c", "link", target=b"a"), Entry(b"d", "folder"))
    ((_, page),) = manifest.paginate([(3, entries)])
    whole = manifest.encode(entries, [Page(3, "0" * 64)])
    for data, decode in ((whole, manifest.decode), (page, manifest.decode_page)):
        at = place % len(data)
        with contextlib.suppress(BadInput):
            decode(data[:at] + noise + data[at + 1 :])


def stored(common, tasks):
    """A reader, and the digests that it reads."""
    files, pages, reads = {}, [], []
    for first, data in manifest.paginate(tasks):
        files[manifest.digest_of(data)] = data
        pages.append(Page(first, manifest.digest_of(data)))
    files["top"] = manifest.encode(common, pages)
    return manifest.Reader("top", lambda digest: reads.append(digest) or files[digest]), reads


def test_one_task_of_a_sweep_costs_one_page():
    def own(task):
        return (file(b"in/%d" % task, b"%d" % task),)

    reader, reads = stored([file(b"script")], ((task, own(task)) for task in range(10, 7000, 2)))
    assert len(reader.pages) == 4
    assert reader.entries(4242) == (*own(4242), file(b"script"))
    assert reader.entries(4243) == reader.entries(3) == (file(b"script"),)
    assert reads == ["top", manifest.page_of(reader.pages, 4242)]
    assert all(reader.own(task) == own(task) for task in range(10, 7000, 2))


def test_tasks_that_share_a_large_folder_list_it_once():
    folder = tuple(file(b"%d" % number) for number in range(50))
    reader, _ = stored([], ((task, folder) for task in range(1000)))
    assert len(list(reader.files(*reader.pages))) == 50


def test_a_tasks_entries_cannot_lie_under_a_common_link():
    reader, _ = stored([Entry(b"a", "link", target=b"/etc")], [(1, (file(b"a/passwd"),))])
    with pytest.raises(BadInput, match="which is a link"):
        reader.entries(1)


def test_a_short_manifest_cannot_stand_for_a_great_deal(monkeypatch):
    monkeypatch.setattr(manifest, "MAX_FOLDER_BYTES", 100_000)
    monkeypatch.setattr(manifest, "MAX_VALUES", 1000)
    deep = [(b"%d" % number + b"/d" * 99, "folder", 0, 0, b"") for number in range(10)]
    for rows, cause in ((deep, "too many folders"), ([[[]]] * 1000, "not a manifest")):
        with pytest.raises(BadInput, match=cause):
            manifest.decode(msgpack.packb(("runrig-manifest", 1, rows, ())))
