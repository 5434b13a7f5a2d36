"""What `--ship` sends, and where results go when they come back."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from runrig.files import project
from runrig.files.inputs import Inputs
from runrig.files.local_edits import Edits
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry
from tests.support.folders import write_files


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "repository/project").mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


def sent(inputs=(), excluded=()):
    return Inputs(inputs, (), 1, None, excluded).paths()


def test_what_is_of_no_use_on_a_node_stays_here(here, monkeypatch):
    names = ".git/HEAD .venv/pyvenv.cfg any/name/pyvenv.cfg conda/conda-meta/history sub/.git"
    names += " lib/__pycache__/a.pyc .runrig-fetch-3/lock state/owner.json env/a.py lib/a.py .env"
    write_files(here, dict.fromkeys(names.split(), ""))
    (here / "linked").symlink_to(here / ".venv")
    monkeypatch.setenv("RUNRIG_HOME", str(here / "state"))
    assert sent() == [".env", "env/a.py", "lib/a.py"]


def test_exclude_overrides_runrigignore_which_overrides_gitignore_and_input_adds(here):
    write_files(here, dict.fromkeys(("a.csv", "b.csv", "c.csv", "notes", "data/x", "data/y"), ""))
    write_files(here, {".gitignore": "*.csv\ndata/\n.*", ".runrigignore": "notes\n![bc].csv"})
    assert sent() == ["b.csv", "c.csv"]
    assert sent(["data/x", "b.csv"], ["./c.csv"]) == ["b.csv", "data/x"]


def test_the_repositorys_patterns_apply_to_a_project_inside_it(here):
    write_files(here, dict.fromkeys(("a.key", "b", "c", "d"), ""))
    above = {".gitignore": "*.key\n/project/b\n/c", ".git/info/exclude": "d", "uv.lock": ""}
    write_files(here.parent, above)
    write_files(here.parent.parent, {".gitignore": "*"})
    assert sent() == ["c"]
    assert "Only this folder is sent" in Inputs((), (), 1, None, ()).notices[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "  \n"])
def test_an_ignore_file_works_however_it_was_saved(here, encoding, line_end):
    write_files(here, dict.fromkeys(("secret", "café", "kept"), ""))
    (here / ".gitignore").write_bytes(line_end.join(["secret", "café", ".*"]).encode(encoding))
    assert sent() == ["kept"]


NAMES = st.sampled_from(["a", "b", "a.c", "*", "*.c", "?", "[ab]", "**", "a*"])
PATTERNS = st.builds(
    lambda start, names, end: start + "/".join(names) + end,
    st.sampled_from(["", "", "/", "!", "!/"]),
    st.lists(NAMES, min_size=1, max_size=3),
    st.sampled_from(["", "/"]),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(top=st.lists(PATTERNS, max_size=4), nested=st.lists(PATTERNS, max_size=2))
@example(top=["*", "!*/", "!*.c"], nested=[])
@example(top=["*.c", "/a/*", "!/a/b/"], nested=["!a.c"])
@example(top=["a/**", "!a/a.c"], nested=[])
def test_it_leaves_out_what_git_does(here, top, nested):
    if not (here / ".git").exists():
        subprocess.run(["git", "init", "--quiet", "--template="], check=True)
        folders = ("", "a/", "a/a/", "a/b/", "a/b/a/", "b/", "b/a/")
        write_files(here, {folder + name: "" for folder in folders for name in ("a.c", "x")})
    write_files(here, {".gitignore": "\n".join(top), "a/.gitignore": "\n".join(nested)})
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    assert sent() == subprocess.check_output(listing, text=True).split()


def test_a_surprising_size_is_reported_with_where_it_is(here, monkeypatch):
    write_files(here, {"a.py": "", "runs/1/weights": "", "data/big": ""})
    os.truncate("data/big", project.LARGE_BYTES)
    assert not Inputs((), (), 1, None, ()).notices
    os.truncate("runs/1/weights", 3 << 30)
    (notice,) = Inputs((), (), 1, None, ()).notices
    assert "3 files (3.1G), mostly in runs/ (3G)." in notice
    assert not Inputs(["runs"], (), 1, None, ["runs"]).notices


def test_an_ignored_lock_file_is_pointed_out(here):
    write_files(here, {"uv.lock": "", "pyproject.toml": "", ".gitignore": "*.lock"})
    assert "--input uv.lock" in Inputs((), (), 1, None, ()).notices[0]
    assert not Inputs((), (), 1, None, ["uv.lock"]).notices


def test_the_same_files_give_the_same_manifest_whenever_they_were_written(here):
    digests = set()
    for names in ("ab", "ba"):
        write_files(here, {f"d/{name}": name for name in names})
        digests.add(Inputs((), (), 1, None, ()).hash(trees.Contents()))
    assert len(digests) == 1


def test_mistakes_are_refused(here, monkeypatch):
    write_files(here.parent, {"project/data/x": "", "data/x": ""})
    with pytest.raises(BadInput, match="add --exclude /data"):
        sent(["../data"])
    assert sent(["../data"], ["/data"]) == ["data/x"]
    with pytest.raises(BadInput, match=r"--exclude .* is not a pattern"):
        sent(excluded=["a\\"])
    monkeypatch.setenv("HOME", str(here))
    with pytest.raises(BadInput, match="a project's own folder"):
        sent()


def test_a_dry_run_lists_the_files_and_says_what_would_be_installed(cli):
    write_files(Path(), {"train.py": "", "requirements.txt": "six", "big.log": ""})
    done = cli("run", "--ship", "--exclude", "*.log", "--dry-run", "--", "python", "train.py")
    assert done.stdout == "# requirements.txt\n# train.py\npython train.py\n"
    assert "2 files (3B) would be sent" in done.stderr
    assert "the packages of requirements.txt" in done.stderr


def test_results_go_around_edits_and_links_and_over_the_rest(here):
    def file(name, text):
        return Entry(name.encode(), "file", 0o644, len(text), manifest.digest_of(text.encode()))

    write_files(here, {"edited": "mine", "as-sent": "sent", "old": "old", "dir/kept": ""})
    (here / "link").symlink_to(here.parent)
    inputs = [file("edited", "sent"), file("as-sent", "sent")]
    names = ("edited", "as-sent", "old", "dir", "link/a", "link/b/c", "new/d")
    told = []
    edits = Edits(time.time() + 60, inputs, True, told.append)
    placed = edits.around(trees.Root(here), [file(name, "made") for name in names], b".2")
    expected = b"edited.2 as-sent old dir.2 link.2/a link.2/b/c new/d"
    assert [each.path for each in placed] == expected.split()
    assert len(told) == 3
