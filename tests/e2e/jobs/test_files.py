"""Inputs to a slot folder, and outputs back, through the command line."""

import contextlib
import os
import random
import signal
import time
from types import SimpleNamespace

import runrig
from runrig.api.connection import Api
from runrig.files import local_edits
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.home import read_login
from tests.support.folders import contents, make_odd
from tests.support.transports import ON_OBJECT_STORE_TOO
from tests.support.waiting import until

pytestmark = ON_OBJECT_STORE_TOO


def test_a_folder_goes_to_a_script_and_comes_back_identical(cluster, tmp_path):
    make_odd(tmp_path / "data")
    (tmp_path / "data/large").write_bytes(random.randbytes(9 << 20))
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


def test_fetch_keeps_an_edit_under_another_name_and_replaces_what_is_older(cluster, tmp_path):
    for name in ("edited", "sent", "older"):
        (tmp_path / name).write_text("old")
    (tmp_path / "draft").write_text("moved")
    script = "mkdir folder; printf new | tee edited sent older same moved folder/a"
    files = ("--input", "edited", "--input", "sent", "--output", "*")
    job = cluster.submit(*files, "--", "sh", "-c", script)
    for name, text in {"edited": "edit", "sent": "old", "same": "new", "folder": "file"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "same").chmod(0o600)
    (tmp_path / "draft").rename(tmp_path / "moved")
    cluster.wait(job)

    def not_new():
        found = {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
        return {name: text for name, text in found.items() if text != "new"}

    assert "is kept as edited.~1~" in cluster.run("fetch", job).err
    kept = {"edited.~1~": "edit", "moved.~1~": "moved", "folder.~1~": "file"}
    assert not_new() == kept
    (tmp_path / "edited").write_text("again")
    with runrig.Client(home=cluster.home.path) as client:
        client.job(job).fetch(tmp_path)
    assert not_new() == kept | {"edited.~2~": "again"}


def test_an_edit_is_kept_from_before_a_retry_and_under_a_slow_clock(cluster, tmp_path, monkeypatch):
    script = "echo new > out; test $RUNRIG_CPUS = 2"
    with runrig.Client(home=cluster.home.path) as client:
        job = client.submit(["sh", "-c", script], array="1", output="out").wait()
        job.fetch(tmp_path)
        (tmp_path / "1/out").write_text("edit")
        retry = job.retry(cpus=2).wait(check=True)
        retry.fetch(tmp_path)
    assert (tmp_path / "1/out.~1~").read_text() == "edit"

    api = Api(print, read_login(cluster.home.owner_login))
    with contextlib.closing(api.connection):
        monkeypatch.setattr(local_edits, "time", SimpleNamespace(time=lambda: time.time() - 600))
        since = local_edits.submitted_at(api, api.get(JobDetails, f"/jobs/{retry.id}"))
    assert 600 <= job.submitted - since < 605


def test_ctrl_c_offers_what_the_task_had_written_and_fetch_says_it_is_partial(cluster, tmp_path):
    script = "echo half > out; echo written; exec sleep 600"
    run = cluster.start("run", "--output", "out", "--", "sh", "-c", script)
    assert run.stdout.readline() == b"written\n"
    run.send_signal(signal.SIGINT)
    *_, command, job = run.communicate()[1].decode().split()
    assert (run.returncode, command) == (130, "fetch")
    assert "was cancelled, so what was left may not be whole" in cluster.run("fetch", job).err
    assert (tmp_path / "out").read_text() == "half\n"


def test_why_tells_a_setup_from_a_running_task(cluster):
    job = cluster.submit("--setup", "sleep 600", "--setup-time", "5m", "--", "true")
    until(lambda: cluster.reasons(job) == ["setting-up"])
    assert "for up to 5m" in cluster.run("why", job).out


def test_run_fails_by_name_when_its_task_exits_0_and_leaves_an_output_out(cluster):
    assert "model.pt" in cluster.run("run", "--output", "model.pt", "--", "true", status=1).err
