"""A pipeline is submitted, watched, cancelled and retried as one."""

import json
import signal

import pytest

import runrig
from runrig_shared.errors import Refused
from tests.support.cluster import GATE
from tests.support.waiting import until

FLAKY = """
[stages.total]
input-from = "double:in"
command = ["sh", "-c", "cat in/*/n | tee all"]
output = "all"

[stages.start]
items = [{ n = 1 }, { n = 2 }, { n = 3 }]
command = ["sh", "-c", 'echo {n} >> ran; test {n} != 2 -o -e mended']

[stages.double]
after-each = "start"
command = ["sh", "-c", "echo $(({n} * 2)) > n"]
output = "n"

[stages.aside]
after-any = "start"
command = ["sh", "-c", "echo aside >> ran"]
"""
TRUE = {"command": ["true"]}


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.chdir(cluster.cwd)
    with runrig.Client(home=cluster.home.path) as made:
        yield made


def states(pipeline):
    return {stage["name"]: stage["job"]["state"] for stage in pipeline["stages"]}


@pytest.mark.long
def test_a_failed_pipeline_is_shown_and_retried_from_the_command_line(cluster, tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "flaky.toml").write_text(FLAKY)
    failed = cluster.run("run", "--file", "work/flaky.toml", status=1)
    shown = cluster.json("show", "last")
    first = shown["stages"][0]
    assert cluster.json("show", f"last/{first['name']}")["id"] == first["job"]["id"]
    word = f"p{shown['id']}"
    assert f"runrig retry {word}" in failed.err
    assert (shown["name"], shown["state"]) == ("flaky", "failed")
    assert [*states(shown)] == ["start", "double", "total", "aside"]
    assert [stage["job"]["tasks"]["succeeded"] for stage in shown["stages"]] == [2, 2, 0, 1]
    assert "each start" in cluster.run("show", word).out
    assert cluster.json("why", word).keys() == {"start", "double", "total"}
    assert f"{word}/total, {word}/aside" in cluster.refused("logs", word)
    assert f"retry {word}/STAGE" in cluster.refused("retry", word, "--memory", "1G")

    (folder / "mended").touch()
    again = cluster.run("retry", word, "--wait")
    assert again.out == "2\n4\n6\n"
    assert "Stage aside succeeded, so it will not run again after start." in again.err
    assert sorted((folder / "ran").read_text().split()) == ["1", "2", "2", "3", "aside"]
    assert len(cluster.json("wait", word)) == 4
    cluster.run("fetch", f"{word}/total")
    assert (tmp_path / "all").read_text() == "2\n4\n6\n"
    assert "nothing to retry" in cluster.refused("retry", word)


@pytest.mark.long
def test_ctrl_c_cancels_every_stage(cluster, tmp_path):
    waits = json.dumps(["sh", "-c", f"touch began; {GATE}", "gate"])
    text = f'[stages.a]\ncommand = {waits}\n[stages.b]\nafter_any = "a"\ncommand = ["touch", "b"]'
    (tmp_path / "p.toml").write_text(text)
    running = cluster.start("run", "--file", "p.toml")
    until((tmp_path / "began").exists)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130
    assert states(cluster.json("show", "last")) == {"a": "cancelled", "b": "cancelled"}
    assert not (tmp_path / "b").exists()


@pytest.mark.long
def test_waiting_ends_when_a_stage_is_held_for_its_failures(cluster, client):
    stages = {"a": {"command": ["false"], "array": "1-5000"}, "b": TRUE | {"after": "a"}}
    pipeline = client.submit_pipeline({"stages": stages}).wait(60)
    assert pipeline.state == "held"
    assert "tasks all failed" in cluster.run("wait", pipeline, status=1).err


def test_python_holds_cancels_and_retries_a_pipeline(client, tmp_path):
    before = client.submit(["true"])
    stages = {
        "b": {"command": ["cat", "made"], "after": ["a", before]},
        "a": {"command": ["sh", "-c", "echo $WORD > made"], "env": {"WORD": "one"}},
    }
    pipeline = client.submit_pipeline({"stages": stages}, hold=True, name="pair")
    assert (pipeline.name, pipeline.state, [*pipeline.stages]) == ("pair", "held", ["a", "b"])
    assert pipeline.stages["b"].after == [before.id, pipeline.id]
    with pytest.raises(TimeoutError):
        pipeline.wait(0)
    with pytest.raises(Refused, match="is still held"):
        pipeline.retry()
    with pytest.raises(runrig.Failed, match=r"a: .*cancelled"):
        pipeline.cancel().wait(check=True)
    assert pipeline.retry().wait(60, check=True).stages["b"].logs() == b"one\n"
    assert client.pipeline("last").stages == client.pipeline(pipeline.id).stages == pipeline.stages
    assert client.job(str(pipeline)) == pipeline.stages["b"]


def test_a_key_finds_the_same_pipeline_and_refuses_another(cluster):
    stages = {"a": TRUE | {"array": "1-2"}, "b": TRUE | {"after_each": ["a"], "input_from": []}}

    def submit(stages):
        return cluster.call("POST", "/pipelines", {"key": "one pipeline", "stages": stages})

    first, again = submit(stages), submit(stages)
    assert (first["created"], again["created"], again["id"]) == (True, False, first["id"])
    for other in ({"a": stages["a"]}, stages | {"c": TRUE}, {"a": stages["a"], "c": TRUE}):
        with pytest.raises(Refused, match="has this key, and other stages"):
            submit(other)
    with pytest.raises(Refused, match=r"stage b: .* another command"):
        submit(stages | {"b": stages["b"] | {"command": ["false"]}})
    assert cluster.get(f"/pipelines/{first['id']}/wait", timeout=60)["state"] == "succeeded"
    assert cluster.get("/jobs", limit=1)["jobs"][0]["id"] == first["id"] + 1


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"after": ["z"]}, "cycle: z waits for z"),
        ({"input_from": ["b:in"]}, "stage z: there is no stage 'b'"),
        ({"after": [10**9]}, "stage z: there is no job 1000000000"),
        ({"class": "none"}, "stage z: .*none"),
        ({"cpus": "x"}, "stage z: cpus: "),
        ({"after_each": ["a"], "array": "1-3"}, "stage z: .*indices"),
    ],
)
def test_no_stage_is_accepted_if_one_is_refused(cluster, last, cause):
    before = cluster.get("/jobs", limit=1)
    with pytest.raises(Refused, match=cause):
        cluster.call(
            "POST", "/pipelines", {"stages": {"a": TRUE | {"array": "1-2"}, "z": TRUE | last}}
        )
    assert cluster.get("/jobs", limit=1) == before


def test_another_user_sees_only_its_shape_and_cannot_change_it(cluster, new_user):
    (name, _), (_, other) = new_user(), new_user()
    stages = {"a": {"command": ["echo", "private"], "hold": True}}
    made = cluster.call("POST", "/pipelines", {"user": name, "stages": stages})
    path, token = f"/pipelines/{made['id']}", other["RUNRIG_TOKEN"]
    shown = cluster.call("GET", path, token=token)
    assert (shown["user"], states(shown)) == (name, {"a": "held"})
    assert "private" not in str(shown)
    for action in ("cancel", "release", "retry"):
        with pytest.raises(Refused, match=f"belongs to {name}"):
            cluster.call("POST", f"{path}/{action}", {}, token=token)
    assert cluster.call("POST", f"{path}/cancel")["state"] == "cancelled"


@pytest.mark.long
def test_a_retry_gives_each_stage_its_own_lost_secrets(cluster, client, monkeypatch):
    monkeypatch.setenv("A", "wrong")
    monkeypatch.setenv("B", "first")
    stages = {
        "a": {"command": ["sh", "-c", 'test ${#A} = 7 -a -z "$B"'], "secret": "A"},
        "b": {"command": ["sh", "-c", "test ${#B} = 6"], "secret": "B", "after": "a"},
    }
    pipeline = client.submit_pipeline({"stages": stages}).wait()
    for file in (cluster.home.path / "output" / "secrets").iterdir():
        file.unlink()
    with pytest.raises(Refused, match=f"`runrig retry {pipeline} --secret A --secret B`"):
        pipeline.retry()
    with pytest.raises(Refused, match=f"pipeline {pipeline} has no secret C"):
        pipeline.retry(secret={"C": "third"})
    given = ("--secret", "A", "--secret", "B")
    cluster.run("retry", pipeline, "--wait", *given, env={"A": "correct", "B": "second"})
