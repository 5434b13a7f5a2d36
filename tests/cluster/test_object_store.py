"""`runrig up --files`, with SeaweedFS as the store."""

import hashlib
import random
import shutil
import zipfile

import pytest

from tests.support.cluster import GATE, Cluster
from tests.support.net import web
from tests.support.programs.seaweed import running_seaweed
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("s3")

DATA = random.Random(1).randbytes(20 << 20)
COPY = ("--input", "data", "--output", "copy", "--", "sh", "-c", "cat data data > copy")


def on_disk(cluster):
    sizes = (each.stat().st_size for each in (cluster.home.output / "files").rglob("*"))
    try:
        return sum(sizes)
    except FileNotFoundError:
        return on_disk(cluster)


def fetched(cluster, job):
    shutil.rmtree(back := cluster.folder / "back", ignore_errors=True)
    cluster.run("fetch", job, "--to", back)
    return (back / "copy").read_bytes()


def bytes_read(pid):
    """This counts what the gateway's HTTP server reads, but not what boto3 does."""
    with open(f"/proc/{pid}/io") as counts:
        return int(counts.readline().split()[1])


@pytest.mark.long
def test_a_homes_files_move_to_the_bucket_into_a_backup_and_home_again(own_cluster, seaweed):
    cluster = own_cluster
    (cluster.folder / "data").write_bytes(DATA)
    cluster.run("up")
    assert cluster.wait(job := cluster.submit(*COPY)) == "succeeded"
    assert "will move" in cluster.run("up", "--files", "s3://lab/moved/", env=seaweed.env).err
    until(lambda: on_disk(cluster) < 1 << 20)
    assert len(seaweed.keys("moved")) == 4  # Each file has a manifest.
    cluster.run("restart")  # The store's address and keys are remembered.
    assert fetched(cluster, job) == 2 * DATA
    assert "are not in s3://lab/other" in cluster.refused("up", "--files", "s3://lab/other")

    cluster.run("backup", backup := cluster.folder / "backup.zip")
    with zipfile.ZipFile(backup) as archive:
        secret = seaweed.env["AWS_SECRET_ACCESS_KEY"].encode()
        assert not any(secret in archive.read(name) for name in archive.namelist())
    assert "`runrig down` first" in cluster.refused("up", "--files", "local")
    cluster.run("down")
    cluster.run("up", "--files", "local")
    assert (seaweed.keys("moved"), fetched(cluster, job)) == ([], 2 * DATA)
    cluster.run("down")

    (cluster.folder / "elsewhere").mkdir()
    with Cluster(cluster.folder / "elsewhere") as restored:
        restored.run("restore", backup)
        restored.run("up")
        assert fetched(restored, job) == 2 * DATA


def test_a_store_that_cannot_be_used_is_refused_with_the_cause(own_cluster, seaweed):
    for where, variables, cause in (
        ("/srv/files", {}, "such as s3://bucket/prefix"),
        ("s3://lab/../x", {}, "such as s3://bucket/prefix"),
        ("s3://lab/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        ("s3://lab/x", {"AWS_ENDPOINT_URL": "no url"}, "Invalid endpoint"),
    ):
        assert cause in own_cluster.refused("up", "--files", where, env=seaweed.env | variables)
    assert not own_cluster.home.settings.exists()


@pytest.mark.long
def test_an_ordinary_users_large_input_reaches_a_task_round_the_gateway(on_broker, seaweed):
    def share_through_gateway(data):
        (cluster.folder / "data").write_bytes(data)
        (gateway,) = cluster.pids("gateway")
        before = bytes_read(gateway)
        done = cluster.run("run", "--input", "data", "--", "sha256sum", "data", env=ann)
        assert done.out.split()[0] == hashlib.sha256(data).hexdigest()
        return (bytes_read(gateway) - before) / len(data)

    cluster = on_broker()
    cluster.join("one", "--shared-account")
    ann = {"RUNRIG_TOKEN": cluster.call("POST", "/users", {"name": "ann"})["token"]}
    assert share_through_gateway(DATA) > 1
    cluster.run("up", "--files", "s3://lab/large", env=seaweed.env)
    until(lambda: on_disk(cluster) < 1 << 20 and cluster.nodes()["one"]["connected"])
    assert share_through_gateway(10 * DATA) < 0.01
    assert "no node could hash" not in (cluster.home.logs / "gateway.log").read_text()


@pytest.mark.long
def test_an_outage_of_the_store_delays_work_and_fails_none(own_cluster, tmp_path):
    cluster, gate = own_cluster, tmp_path / "gate"
    (tmp_path / "store").mkdir()
    (tmp_path / "data").write_bytes(DATA)
    with running_seaweed(tmp_path / "store") as store:
        cluster.run("up", "--cpus", 4, "--files", "s3://lab/outage", env=store.env)
        reads = cluster.submit("--hold", *COPY)
        script = f"{GATE}; head -c 9000000 /dev/zero > copy"
        writes = cluster.submit("--output", "copy", "--", "sh", "-c", script, gate)
        cluster.wait_running(writes)
        assert web.metric(cluster, "runrig_object_store_healthy") == 1

        store.stop()
        gate.touch()
        cluster.run("release", reads)
        (tmp_path / "data").write_bytes(DATA[::-1])
        submitting = cluster.start("submit", *COPY)
        (tmp_path / "note").write_text("small files need no store\n")
        assert cluster.run("run", "--input", "note", "--", "cat", "note").out.startswith("small")
        until(lambda: "s3://lab/outage is not available" in cluster.run("doctor", status=None).out)
        assert web.metric(cluster, "runrig_object_store_healthy") == 0
        for text in (web.ask(cluster, "/").text, cluster.run("top").out):
            assert "s3://lab/outage is not available" in text
        assert (cluster.job(reads)["ended"], cluster.job(writes)["ended"]) == (None, None)

        store.start()
        later = int(submitting.communicate()[0])
        for job, copy in ((reads, 2 * DATA), (writes, bytes(9000000)), (later, 2 * DATA[::-1])):
            assert cluster.wait(job) == "succeeded"
            assert [task["attempts"] for task in cluster.tasks(job)] == [1]
            assert fetched(cluster, job) == copy
