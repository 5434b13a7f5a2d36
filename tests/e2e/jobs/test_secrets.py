"""--secret, from the submitter's shell to a backup."""

import json
import sys
import zipfile

import pytest

from runrig import Client
from runrig.submit import preflight
from runrig_shared.errors import Refused
from tests.support.net import web
from tests.support.waiting import until

VALUE = "s3cr3t-Value-0123"
SHELL = {"TOKEN": VALUE, "DATABASE": f"postgresql://me:{VALUE}@db"}
CHECK = ("sh", "-c", 'test "$(echo "$TOKEN" | rev)" = "$0"', VALUE[::-1])

WORKER = """
import json, os, sys
print(json.dumps({"ready": True}), flush=True)
for line in sys.stdin:
    index, token = json.loads(line)["index"], os.environ["TOKEN"]
    print(token, file=sys.stderr, flush=True)
    print(json.dumps({"index": index, "error" if index == 2 else "result": token}), flush=True)
"""


@pytest.fixture
def cluster(own_cluster):
    own_cluster.run("up", "--broker", "embedded")
    return own_cluster


def kept(cluster):
    return list(cluster.home.output.glob("secrets/*"))


def holders(cluster):
    """The files of the cluster, its node's included, that hold the value."""
    files = (path for path in cluster.home.path.rglob("*") if path.is_file())
    return [path for path in files if VALUE.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--secret", f"TOKEN={VALUE}"), "only a variable's name"),
        (("--secret", VALUE), "without a $"),
        (("--secret", "UNSET"), "not set here"),
        (("--secret", "SHORT"), "too few to mask"),
        (("--secret", "TOKEN", "--env", "TOKEN"), "both by --env and by --secret"),
        (("--secret", "TOKEN", "--env", "DATABASE"), "make it a --secret too"),
        (("--secret", "TOKEN", "--", "echo", f"--token={VALUE}"), "the command holds the value"),
        (("--secret", "TOKEN", "--untrusted"), "only for trusted nodes"),
    ],
)
def test_a_mistake_is_refused_without_quoting_the_value(cli, monkeypatch, words, cause):
    for name, value in (SHELL | {"SHORT": "abc"}).items():
        monkeypatch.setenv(name, value)
    done = cli("submit", *words, *(() if "--" in words else ("--", "true")))
    assert done.exit_code == 2
    assert cause in done.output
    assert VALUE not in done.output


def test_a_job_that_a_task_submits_does_not_inherit_them(monkeypatch):
    for name, value in (SHELL | {"RUNRIG_SECRETS": "TOKEN", "PLAIN": "kept"}).items():
        monkeypatch.setenv(name, value)
    assert preflight.environment(True, ()).keys() & {*SHELL, "PLAIN"} == {"PLAIN"}


@pytest.mark.long
def test_one_stage_of_a_pipeline_has_it_and_the_others_do_not(cluster):
    stages = {
        "with": {"command": CHECK, "secret": "TOKEN", "driver": 'echo "$TOKEN"'},
        "without": {"command": ["sh", "-c", 'test -z "$TOKEN$DATABASE"'], "after": "with"},
    }
    lines = (
        f"stages.{name}.{key} = {json.dumps(value)}\n"
        for name, stage in stages.items()
        for key, value in stage.items()
    )
    (cluster.cwd / "pipeline.toml").write_text("".join(lines))
    cluster.run("run", "--file", "pipeline.toml", env=SHELL)
    assert cluster.tasks(1)[0]["item"] == "***"
    until(lambda: not kept(cluster))
    assert not holders(cluster)


def test_a_task_has_it_and_nothing_shows_it(cluster):
    script = 'printf %.6s "$TOKEN"; sleep 0.25; echo "${TOKEN#??????}$DATABASE"; '
    script += 'yes "$TOKEN" | head -n 9999 >&2; printf %.3s "$TOKEN"; exit 1'
    done = cluster.run("run", "--secret", "TOKEN", "--", "sh", "-c", script, env=SHELL, status=1)
    assert done.out == "***\ns3c"
    assert done.err.count("***\n") == 9999

    with Client(home=cluster.home.path) as client:
        secret = {"TOKEN": VALUE}
        job = client.submit([sys.executable, "-c", WORKER], worker=True, array="1-2", secret=secret)
        assert cluster.wait(job.id) == "failed"
    assert cluster.tasks(job.id)[1]["detail"] == "***"
    assert cluster.job(job.id)["secrets"] == ["TOKEN"]
    for path in ("/events", "/events/dead", "/jobs/1", f"/jobs/{job.id}/tasks"):
        assert VALUE not in json.dumps(cluster.get(path))
    assert sorted(holders(cluster)) == sorted(kept(cluster))

    token = cluster.call("POST", "/users", {"name": "boss", "admin": True})["token"]
    with pytest.raises(Refused, match="only a node"):
        cluster.call("GET", f"/secrets/{kept(cluster)[0].name}", token=token)


@pytest.mark.long
def test_it_outlasts_a_restart_serves_a_retry_and_is_then_deleted(cluster, monkeypatch):
    monkeypatch.setenv("TOKEN", VALUE)
    monkeypatch.chdir(cluster.cwd)
    flaky = ["sh", "-c", 'test -e mended && exec "$@"', "sh", *CHECK]
    with Client(home=cluster.home.path) as client:
        jobs = [{"command": flaky, "secret": "TOKEN"}, ["sh", "-c", 'test -z "$TOKEN"']]
        job, other = client.submit_many(jobs, hold=True)
    cluster.run("restart")
    cluster.run("release", job.id, other.id)
    assert (cluster.wait(job.id), cluster.wait(other.id)) == ("failed", "succeeded")
    assert VALUE not in web.ask(cluster, f"/jobs/{job.id}").text

    (cluster.cwd / "mended").touch()
    assert cluster.wait(int(cluster.run("retry", job.id).out)) == "succeeded"
    until(lambda: not kept(cluster))
    assert not holders(cluster)


@pytest.mark.long
def test_a_restored_job_does_not_run_until_it_is_given_again(cluster):
    job = cluster.submit("--hold", "--secret", "TOKEN", "--", *CHECK, env=SHELL)
    cluster.run("backup", "backup.zip")
    with zipfile.ZipFile(cluster.cwd / "backup.zip") as backup:
        assert not [name for name in backup.namelist() if VALUE.encode() in backup.read(name)]
    assert VALUE.encode() not in (cluster.cwd / "backup.zip").read_bytes()

    cluster.run("down")
    cluster.run("restore", "--force", "backup.zip")
    cluster.run("up")
    cluster.run("release", job)
    assert cluster.wait(job) == "failed"
    task, fix = cluster.tasks(job)[0], f"runrig retry {job} --secret TOKEN"
    assert task["outcome"] == "start-failed"
    assert fix in task["detail"]
    assert fix in cluster.run("retry", job, status=None).err
    assert cluster.wait(int(cluster.run(*fix.split()[1:], env=SHELL).out)) == "succeeded"


@pytest.mark.long
def test_a_setup_runs_again_when_a_secret_has_another_value(cluster):
    setup = 'echo ${#TOKEN} > "$RUNRIG_SETUP/length"; echo >> "$HERE/setups"'
    words = ("--secret", "TOKEN", "--setup", setup, "--env", f"HERE={cluster.folder}")
    words += ("--", "sh", "-c", 'cat "$RUNRIG_SETUP/length"')
    lengths = [cluster.run("run", *words, env={"TOKEN": "z" * n}).out for n in (8, 9, 8)]
    assert lengths == ["8\n", "9\n", "8\n"]
    assert (cluster.folder / "setups").read_text() == "\n\n"
