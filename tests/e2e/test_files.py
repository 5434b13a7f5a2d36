"""Inputs to a slot folder, and outputs back, through the command line."""

import os
import random

from tests.support.folders import contents, make_odd


def test_a_folder_goes_to_a_script_and_comes_back_identical(cluster, tmp_path):
    make_odd(tmp_path / "data")
    (tmp_path / "data/large").write_bytes(random.randbytes(3 << 20))
    (tmp_path / "copy.sh").write_text("#!/bin/sh\ncp -a data result && echo new > data/large\n")
    (tmp_path / "copy.sh").chmod(0o755)
    before = contents(tmp_path / "data")
    inputs = ("--input", "data", "--input", "copy.sh")
    done = cluster.run("run", *inputs, "--output", "res*", "--", "./copy.sh")
    *_, command, job = done.err.split()
    assert (command, cluster.job(job)["outputs"]) == ("fetch", ["res*"])

    first = cluster.json("fetch", job, "--to", "back")
    assert os.listdir(tmp_path / "back") == ["result"]
    assert contents(tmp_path / "back/result") == contents(tmp_path / "data") == before
    again = cluster.json("fetch", job, "--to", "back")
    assert (again["files"], again["unchanged"]) == (0, first["files"])


def test_a_sweeps_outputs_are_fetched_by_index_with_a_failures_and_through_a_retry(
    cluster, tmp_path
):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(name)
    (tmp_path / "runs.csv").write_text("sample\na\nb\nc\n")
    script = "cat *.txt > out; echo $RUNRIG_CPUS >> out; test {sample}$RUNRIG_CPUS != b1"
    files = ("--each-row", "runs.csv", "--input", "{sample}.txt", "--output", "out")
    job = cluster.submit(*files, "--", "sh", "-c", script)
    assert cluster.wait(job) == "failed"

    def fetched(folder):
        return {p.parent.name: p.read_text() for p in (tmp_path / folder).glob("*/out")}

    assert "1 task failed" in cluster.run("fetch", job, "--task", "2-3", "--to", "some").err
    assert fetched("some") == {"2": "b1\n", "3": "c1\n"}
    retry = cluster.call("POST", f"/jobs/{job}/retry", {"cpus": 2})["id"]
    assert cluster.wait(retry) == "succeeded"
    cluster.run("fetch", retry, "--to", "all")
    assert fetched("all") == {"1": "a1\n", "2": "b2\n", "3": "c1\n"}


def test_outputs_are_their_users_alone_and_fetch_says_when_there_are_none(
    cluster, new_user, tmp_path
):
    (_, alice), (_, bob) = new_user(), new_user()
    body = {"command": ["sh", "-c", "echo mine > out"], "outputs": ["out"], "hold": True}
    job = cluster.call("POST", "/jobs", body, token=alice["RUNRIG_TOKEN"])["id"]
    assert "is still held" in cluster.refused("fetch", job, env=alice)
    cluster.call("POST", "/jobs/release", {"jobs": [job]})
    assert cluster.wait(job) == "succeeded"
    assert "belongs to" in cluster.refused("fetch", job, env=bob)
    assert not os.listdir(tmp_path)
    cluster.run("fetch", "last", env=alice)
    assert (tmp_path / "out").read_text() == "mine\n"

    plain = cluster.call("POST", "/jobs", {"command": ["true"], "hold": True})["id"]
    assert "without --output" in cluster.refused("fetch", plain)


def test_fetch_does_not_undo_a_later_edit_of_an_input(cluster, tmp_path):
    for name in ("kept", "changed"):
        (tmp_path / name).write_text("old\n")
    cluster.run("run", "--input", ".", "--output", "*", "--", "sh", "-c", "echo new > changed")
    (tmp_path / "kept").write_text("edited\n")
    assert "kept is kept" in cluster.run("fetch", "last").err
    assert [(tmp_path / name).read_text() for name in ("kept", "changed")] == ["edited\n", "new\n"]


def test_run_fails_by_name_when_its_task_exits_0_and_leaves_an_output_out(cluster):
    assert "model.pt" in cluster.run("run", "--output", "model.pt", "--", "true", status=1).err
