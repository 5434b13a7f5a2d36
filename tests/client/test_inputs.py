"""Where `--input` puts things."""

import os

import pytest

from runrig.files.inputs import Inputs
from runrig_shared.errors import BadInput
from runrig_shared.files import manifest
from runrig_shared.files.trees import Contents


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    for name in ("here/d/1", "here/d/2", "here/x", "here/{index}", "far/x", "far/y", "far/d/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "alias").symlink_to("here")
    monkeypatch.chdir(tmp_path / "here")


def slots(paths, items=(None,), columns=None):
    """For each task, what each file in its slot was made from."""
    digest = Inputs(paths, enumerate(items, 1), len(items), columns).hash(read := Contents())
    content = {}
    for source in read.sources.values():
        with source.open() as file:
            content[source.digest] = file.read()
    reader = manifest.Reader(digest, content.__getitem__)
    return [
        {e.path.decode(): content[e.digest].decode() for e in reader.entries(task) if e.digest}
        for task in range(1, len(items) + 1)
    ]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["d/1", "../far/y"], {"d/1": "here/d/1", "y": "far/y"}),
        (["./d/", "d/2", "d"], {"d/1": "here/d/1", "d/2": "here/d/2"}),
        (["../here/d/1", "../alias/d/2"], {"d/1": "here/d/1", "d/2": "here/d/2"}),
        (["../far/d", "x"], {"d/1": "far/d/1", "x": "here/x"}),
        (["{index}"], {"{index}": "here/{index}"}),
        (
            [".", "../far/y", "x"],
            {name: f"here/{name}" for name in ("d/1", "d/2", "x", "{index}")} | {"y": "far/y"},
        ),
    ],
)
def test_an_input_below_here_keeps_its_path_and_any_other_its_last_name(paths, expected):
    assert slots(paths) == [expected]
    assert slots([os.path.abspath(path) for path in paths]) == [expected]


def test_each_task_of_a_sweep_gets_its_own():
    rows = [("../far/y",), ("x",)]
    assert slots(["x", "d/{index}", "{file}"], rows, ["file"]) == [
        {"x": "here/x", "d/1": "here/d/1", "y": "far/y"},
        {"x": "here/x", "d/2": "here/d/2"},
    ]
    assert slots(["d/1", "{item}"], ["d"], ()) == [{"d/1": "here/d/1", "d/2": "here/d/2"}]


def test_an_empty_cell_does_not_bring_a_whole_folder():
    with pytest.raises(BadInput, match=r"task 2: .* a cell is empty"):
        slots(["d/{name}"], [("1",), ("",)], ["name"])


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["x", "../far/x"], "would both be x"),
        ([".", "../far/x"], "would both be x"),
        (["d/1", "../far/d"], "would both be d/1"),
        (["d/{index}", "../far/d"], "task 1: .* would both be d/1"),
        (["d/1", "../far/{item}"], "task 1: .* would both be d/1"),
        (["d/{index}"], "task 3: --input d/3 does not exist"),
        (["d/*"], "not taken as a pattern"),
        (["/"], "no name"),
        (["/dev/null"], "neither a file nor a folder"),
    ],
)
def test_what_cannot_be_sent_is_refused(paths, cause):
    with pytest.raises(BadInput, match=cause):
        slots(paths, ["d", "x", "y"], ())
