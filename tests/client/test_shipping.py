"""What an executor ships: its choice of a project, the client's packages, and stray files."""

import json
import os
import sys
import tempfile
import types
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runrig.errors import BadInput
from runrig.executor.launch import HOME, Launch
from runrig.executor.pickling.installed import Installed
from runrig.executor.pickling.packing import Packer
from runrig.executor.worker import stray_files
from runrig.executor.worker.packages import Package, pins
from runrig.submit import options
from runrig_shared.files import manifest
from runrig_shared.home import Login
from tests.support.folders import write_files


def sent(inputs=(), **keywords):
    """The paths of the user's own files among a job's inputs."""
    launch = Launch(options.parse({"worker": True, **keywords}), inputs, None, None, (), None)
    launch.prepare(Packer(Login("http://unused", "")), print)
    listing = next(each for each in launch.files if each.digest == launch.spec.files.inputs)
    paths = (each.path.decode() for each in manifest.decode(listing.open().read()).entries)
    return sorted(path for path in paths if not path.startswith(HOME))


def test_only_a_project_is_sent_and_never_a_home_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"diary": "", "data": ""})
    assert (sent(ship=True), sent(["data"], ship=True)) == ([], ["data"])
    with pytest.raises(BadInput, match="exclude is for a project"):
        sent(ship=True, exclude="diary")

    write_files(tmp_path, {"requirements.txt": ""})
    assert sent(ship=True, exclude="diary") == ["data", "requirements.txt"]
    assert sent(image="python") == []
    with pytest.raises(BadInput, match="--exclude needs --ship"):
        sent(exclude="diary")

    monkeypatch.setenv("HOME", str(tmp_path))
    assert sent(ship=True) == []
    assert "do not use its requirements.txt" in capsys.readouterr().err


def test_a_project_that_no_node_could_build_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"pyproject.toml": "[project"})
    with pytest.raises(BadInput, match="not valid TOML"):
        Launch(options.parse({"worker": True, "ship": True}), (), None, None, (), None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()

    def write(name, version="1.0", **files):
        about = {"METADATA": f"Name: {name}\r\nVersion: {version}\r\n\r\nVersion: 0"}
        direct = {"direct_url.json": json.dumps(files.pop("direct"))} if "direct" in files else {}
        write_files(site / f"{name}.dist-info", about | direct | files)
        os.utime(site, ns=(0, site.stat().st_mtime_ns + 1))
        monkeypatch.setattr(sys, "path", [str(site)])

    return write


def test_each_package_is_listed_with_a_way_to_install_it(install):
    record = "../../bin/tool.py,,\nyaml/a/b.py,,\n_c.abi3.so,,\nyaml.libs/x.so.1,,\ndata/a.txt,,\n"
    install("Py_YAML", RECORD=record)
    install("odd", "1.0ubuntu1", **{"top_level.txt": "even\n"})
    install("forged", INSTALLER="conda\n", direct={"url": "file:///feedstock"})
    commit = {"vcs": "git", "commit_id": "abc"}
    install("cloned", direct={"url": "https://ann:pass@git.example/a", "vcs_info": commit})
    install("mine", direct={"url": "file:///my%20code", "dir_info": {}})
    install("damaged", **{"direct_url.json": "{"})
    found = Installed().packages
    assert found == {
        "py-yaml": ("1.0", "py-yaml==1.0", "", ["_c", "yaml"]),
        "odd": ("1.0ubuntu1", "odd==1.0ubuntu1", "", ["even"]),
        "forged": ("1.0", "forged==1.0", "with conda", ["forged"]),
        "cloned": Package(
            "1.0",
            "cloned @ git+https://git.example/a@abc",
            "from https://git.example/a",
            ["cloned"],
        ),
        "mine": ("1.0", "", "from /my code", ["mine"]),
    }
    assert pins(found) == "forged==1.0\npy-yaml==1.0\n"


def test_an_upgrade_counts_only_for_a_package_that_is_not_yet_imported(install, monkeypatch):
    for name in ("loaded", "waiting"):
        install(name)
    installed = Installed()
    assert not installed.refresh()
    monkeypatch.setitem(sys.modules, "loaded", types.SimpleNamespace(__version__="1.0"))
    for name in ("loaded", "waiting"):
        install(name, "2.0")
    assert installed.refresh()
    versions = {name: each.version for name, each in installed.packages.items()}
    assert versions == {"loaded": "1.0", "waiting": "2.0"}


KEPT = ("cache/new", "log", "src/__pycache__/a.pyc")
LOST = ("new", "sent", "src/deep/new", "src/deep/sent", "made/new")


@settings(max_examples=30)
@given(st.booleans(), st.lists(st.sets(st.sampled_from(KEPT + LOST)), max_size=4))
def test_a_call_fails_for_just_the_files_that_it_would_lose(has_inotify, calls):
    with tempfile.TemporaryDirectory() as name:
        write_files(folder := Path(name), {"sent": "old", "src/deep/sent": "old"})
        for each in folder.rglob("sent"):
            os.utime(each, (1, 1))
        slot = stray_files.StrayFiles(name)
        if not has_inotify:
            slot._watch.add(f"{name}/refused")
        write_files(folder, {"cache/old": "", "log": ""})
        slot.allow_present()
        for written in calls:
            write_files(folder, dict.fromkeys(written, "new"))
            lost = sorted(each.replace("made/new", "made") for each in written if each in LOST)
            if lost:
                with pytest.raises(OSError, match=f"wrote {', '.join(lost)} on node"):
                    slot.check()
            slot.check()
        slot._watch.add(f"{name}/refused")  # This closes it.
