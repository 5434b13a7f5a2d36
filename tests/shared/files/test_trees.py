import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runrig_shared.errors import BadInput
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees import Root
from tests.support.folders import contents, make_odd

FILE = Entry(b"", "file", 0o640, 3, manifest.digest_of(b"new"))


@pytest.fixture(params=["by descriptor", "by path"])
def either_way(request, monkeypatch):
    """Systems without descriptors for folders go by path."""
    monkeypatch.setattr(trees.root, "BY_DESCRIPTOR", request.param == "by descriptor")


def copy(found, target, cache):
    hashed = trees.Contents()
    digest = hashed.manifest(found)
    for folder in (target, cache):
        folder.mkdir(exist_ok=True)
    for source in hashed.sources.values():
        with source.open() as file:
            (cache / source.digest).write_bytes(file.read())
    entries = manifest.decode((cache / digest).read_bytes()).entries
    trees.write(Root(target), entries, lambda entry: (cache / entry.digest, "copy"))
    return entries


@pytest.mark.usefixtures("either_way")
def test_modes_empty_folders_links_and_odd_names_survive_twice_over(tmp_path):
    make_odd(tmp_path / "from")
    expected = contents(tmp_path / "from")
    (tmp_path / "from/run.sh").chmod(0o4755)
    os.mkfifo(tmp_path / "from/pipe")
    skipped, root = [], Root(tmp_path / "from")
    for found in (
        trees.walk(tmp_path / "from", b"", skipped.append),
        (each for name in os.listdir(root.path) for each in trees.walk_inside(root, name)),
    ):
        entries = copy(found, tmp_path / "to", tmp_path / "cache")
        assert contents(tmp_path / "to") == expected
    assert skipped == [bytes(tmp_path / "from/pipe")]
    files = [entry for entry in entries if entry.kind == "file"]
    (tmp_path / "to/-rf").write_bytes(b"-fr")
    (tmp_path / "to/run.sh").chmod(0o644)
    differing = [each.path for each in files if not trees.holds(Root(tmp_path / "to"), each)]
    assert differing == [b"-rf", b"run.sh"]


def test_a_users_link_that_leaves_the_folder_brings_what_it_leads_to(tmp_path):
    for name in ("real/sub", "far"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("real/own", "far/data"):
        (tmp_path / name).write_text(name)
    links = {
        "named": "real",
        "real/sub/inside": "../own",
        "real/absolute": tmp_path / "real/own",
        "real/out": "../far",
        "real/out-and-back": "../real/own",
        "real/through": "out/../far/data",
        "far/near": "data",
        "far/up": "../real/own",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    kinds = {each.entry.path: each.entry.kind for each in trees.walk(tmp_path / "named", b"n")}
    assert {path for path, kind in kinds.items() if kind == "link"} == {
        b"n/sub/inside",
        b"n/out/near",
    }
    copy(trees.walk(tmp_path / "named", b"n"), tmp_path / "to", tmp_path / "cache")
    for name in ("sub/inside", "absolute", "out-and-back", "through", "out/near", "out/up"):
        assert (tmp_path / "to/n" / name).read_text() == (tmp_path / "real" / name).read_text()

    (tmp_path / "real/loop").symlink_to(tmp_path / "real")
    with pytest.raises(BadInput, match="loop is a link to a folder that holds it"):
        list(trees.walk(tmp_path / "named", b"n"))


@pytest.mark.usefixtures("either_way")
def test_nothing_is_read_through_a_tasks_link_even_one_made_after_the_walk(tmp_path):
    for name in ("slot/out", "private"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text(name)
    root = Root(tmp_path / "slot")
    _, found = trees.walk_inside(root, b"out")
    shutil.rmtree(tmp_path / "slot/out")
    (tmp_path / "slot/out").symlink_to(tmp_path / "private")
    assert [each.entry.kind for each in trees.walk_inside(root, b"out")] == ["link"]
    for read in (found.open, lambda: list(trees.walk_inside(root, b"out/file"))):
        with pytest.raises(NotADirectoryError):
            read()


paths = st.lists(st.sampled_from([b"a", b"b"]), min_size=1, max_size=3).map(b"/".join)
things = st.sampled_from(["file", "folder", b"OUT", b"OUT/a", b"OUT/b", b"../outside", b".."])


@settings(max_examples=60)
@given(st.lists(st.tuples(paths, things, st.sampled_from(["copy", "move"])), max_size=8))
def test_no_series_of_writes_changes_anything_outside(writes):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name, "top")
        for folder in ("root", "outside/a"):
            (top / folder).mkdir(parents=True)
        (top / "outside/b").write_text("old")
        os.link(top / "outside/b", top / "root/b")
        before = contents(top / "outside")
        for path, thing, method in writes:
            entry = FILE._replace(path=path) if thing == "file" else Entry(path, "folder", 0o500)
            if isinstance(thing, bytes):
                entry = Entry(path, "link", target=thing.replace(b"OUT", bytes(top / "outside")))
            Path(name, "new").write_text("new")
            there = contents(top / "root")
            in_the_way = thing != "folder" and any(p.startswith(path + b"/") for p in there)
            try:
                trees.write(Root(top / "root"), [entry], lambda _, m=method: (Path(name, "new"), m))
            except OSError:
                assert in_the_way
                assert contents(top / "root") == there
            else:
                assert path in contents(top / "root")
        assert contents(top / "outside") == before
        assert sorted(os.listdir(top)) == ["outside", "root"]
        for folder, _, _ in os.walk(top):  # or only root could clear it away
            os.chmod(folder, 0o700)


@pytest.mark.usefixtures("either_way")
def test_a_link_where_a_folder_is_needed_is_replaced_and_reported(tmp_path):
    for name in ("root", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "new").write_text("new")
    (tmp_path / "root/7").symlink_to(tmp_path / "outside")
    told, entries = [], [FILE._replace(path=b"x")]
    source = {entries[0].digest: (tmp_path / "new", "move")}
    root = Root(tmp_path / "root")
    trees.write(root, entries, lambda e: source[e.digest], replaced=told.append, under=b"7")
    assert (told, os.listdir(tmp_path / "outside")) == ([b"7"], [])
    assert (tmp_path / "root/7/x").read_text() == "new"


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "x").write_text("old")
    before = contents(tmp_path)
    unreadable = "/proc/self/mem"  # it opens, and then fails
    with pytest.raises(OSError, match=f"{tmp_path}/x"):
        trees.write(Root(tmp_path), [FILE._replace(path=b"x")], lambda _: (unreadable, "copy"))
    assert contents(tmp_path) == before
