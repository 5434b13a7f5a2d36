"""Running a project with `--ship`, and getting its results back."""

import time

import pytest

import runrig
from runrig_shared.errors import Refused
from tests.support.cluster import GATE
from tests.support.folders import write_files
from tests.support.waiting import until


def test_results_come_back_but_never_over_a_newer_edit(cluster, tmp_path):
    project = cluster.cwd = tmp_path / "project"
    write_files(project, {"a": "1", "b": "1", "c": "1", "secret": "", ".gitignore": "secret"})
    script = f'test ! -e secret && echo 2 | tee -a a b new && rm c && touch "$1" && {GATE}'
    run = cluster.start("run", "--ship", "sh", "-c", script, tmp_path / "go", tmp_path / "began")
    until((tmp_path / "began").exists)
    (project / "b").write_text("mine")
    (tmp_path / "go").touch()
    _, err = run.communicate()
    assert (run.returncode, b"Brought back 3 files" in err) == (0, True), err
    (beside,) = project.glob("b.job-*")
    texts = [(project / name).read_text() for name in ("a", "b", beside.name, "c", "new")]
    assert texts == ["12\n", "mine", "12\n", "1", "2\n"]


@pytest.mark.long
def test_output_narrows_the_results_and_a_failure_only_offers_them(cluster, tmp_path):
    write_files(tmp_path, {"model": "good"})
    done = cluster.run("run", "--ship", "sh", "-c", "echo half > model; exit 3", status=3)
    assert "runrig fetch" in done.err
    cluster.run("run", "--ship", "--output", "kept", "touch", "kept", "dropped")
    assert not cluster.run("run", "--ship", "true").err
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "model": "good",
        "kept": "",
    }


@pytest.mark.long
def test_results_that_come_back_are_said_to_count_for_the_cache(cluster, tmp_path):
    write_files(tmp_path, {"code": ""})
    words = ("run", "--ship", "--cache", "sh", "-c", "date +%N > model")
    assert "unless an ignore file names them" in cluster.run(*words).err
    write_files(tmp_path, {".runrigignore": "model"})
    cluster.run(*words)
    assert cluster.run(*words).err == "It did not run: that output is from the cache.\n"


@pytest.mark.long
def test_a_driver_and_a_worker_have_the_projects_environment(cluster, tmp_path):
    worker = "import sys, own\nprint('{\"ready\": true}')\nfor line in sys.stdin: print(own.ANSWER)"
    write_files(
        tmp_path, {"requirements.txt": "", "src/own.py": 'ANSWER = \'{"index": 1, "result": 7}\''}
    )
    driver = ("--driver", "python -c 'import own; print(1)'")
    assert cluster.run("run", "--ship", "--worker", *driver, "python", "-c", worker).out == "7\n"


def test_what_came_from_another_job_is_no_output(cluster, tmp_path, monkeypatch):
    write_files(tmp_path / "project", {"code": "1", "big": ""})
    monkeypatch.chdir(tmp_path / "project")
    with runrig.Client(home=cluster.home.path) as client:
        assert client.list_inputs(["true"], ship=True, exclude="big") == ["code"]
        first = client.submit(["cp", "code", "made"], ship=True)
        joining = ["sh", "-c", "cat code in/made > both"]
        second = client.submit(joining, ship=True, input_from={first: "in"})
        second.wait().fetch(tmp_path / "out")
    assert {each.name: each.read_text() for each in (tmp_path / "out").iterdir()} == {"both": "11"}


def test_a_project_that_cannot_be_installed_is_refused_at_once(cluster, tmp_path, monkeypatch):
    write_files(tmp_path, {"pyproject.toml": "[project"})
    monkeypatch.chdir(tmp_path)
    with runrig.Client(home=cluster.home.path) as client, pytest.raises(Refused, match="not valid"):
        client.submit(["true"], ship=True)
    with pytest.raises(Refused, match="`inputs` is the manifest"):
        cluster.call("POST", "/jobs", {"command": ["true"], "ship": True})


@pytest.mark.long
def test_an_ignored_file_that_a_result_replaces_is_kept(cluster, tmp_path):
    write_files(tmp_path, {".gitignore": "logs", "logs/all": "old\n"})
    until(lambda: time.time() > (tmp_path / "logs/all").stat().st_ctime + 0.1)
    done = cluster.run("run", "--ship", "sh", "-c", "mkdir logs; echo new >> logs/all")
    assert "Replaced logs/all" in done.err
    assert (tmp_path / "logs/all").read_text() == "new\n"
    assert (tmp_path / ".runrig-fetch-replaced/logs/all").read_text() == "old\n"
