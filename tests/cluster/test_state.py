"""Backups, damage and full disks."""

import contextlib
import sqlite3
import subprocess

import pytest

from runrig_gateway.core import Addition, Log
from runrig_gateway.log_files import LogFiles
from runrig_shared.net.http import Unreachable
from tests.conftest import WITH_BROKER
from tests.support.cluster import GATE, Cluster
from tests.support.waiting import lines_of, until

BIG = ("--", "seq", 100_000)


@WITH_BROKER
@pytest.mark.long
def test_a_backup_of_a_running_cluster_restores_to_postgres_and_back(
    own_cluster, postgres, tmp_path, tmp_path_factory
):
    cluster = own_cluster
    cluster.run("up")
    output = cluster.run("run", *BIG).stdout
    alice = {"RUNRIG_TOKEN": cluster.run("user", "add", "alice").out}
    cluster.call("PUT", "/config", {"text": 'cluster.keep_finished = "9d"'})
    live = cluster.submit("--", "sh", "-c", f"echo >> starts; {GATE}", "go")
    until(lambda: lines_of(tmp_path / "starts"))
    # All but the running attempt's is as if it came after the backup had read the database.
    attempts = ((live, 1, 1), (live, 1, 2), (live, 2, 1), (live + 1, 1, 1))
    names = [Log(*each, "n", stream) for each in attempts for stream in ("stdout", "stderr")]
    added = [Addition(name, 0, b"x", whole=name.stream == "stdout") for name in names]
    LogFiles(cluster.home.output).append(added)
    cluster.run("backup", "first.zip")
    assert (tmp_path / "first.zip").stat().st_mode & 0o077 == 0
    (tmp_path / "go").touch()
    cluster.run("run", "--", "echo", "after the backup")
    assert "running" in cluster.refused("restore", "first.zip", "--force")
    cluster.run("down", "--drain")

    (tmp_path / "cut.zip").write_bytes((tmp_path / "first.zip").read_bytes()[:-100])
    assert "not a whole backup" in cluster.refused("restore", "cut.zip", "--force")
    assert "--force" in cluster.refused("restore", "first.zip")
    url = postgres.new_database()
    assert "runrig backup" in cluster.refused("up", "--database", url)
    cluster.run("restore", "first.zip", "--force", "--database", url)
    assert [LogFiles(cluster.home.output).read(name, 0, 9) for name in names[:2]] == [b"x"] * 2
    assert not any(map(LogFiles(cluster.home.output).size, names[2:]))
    cluster.run("up")
    assert cluster.wait(live) == "succeeded"
    cluster.run("backup", "second.zip")
    cluster.run("down")

    with Cluster(tmp_path_factory.mktemp("elsewhere")) as other:
        other.run("restore", tmp_path / "second.zip")
        other.run("up")
        assert [job["id"] for job in other.json("jobs", "--all-users", env=alice)] == [1, live]
        assert other.run("logs", 1).stdout == output
        assert other.tasks(live)[0]["attempts"] == 2
        assert other.json("config", "show")["cluster"]["keep_finished"] == "9d"
        assert other.run("run", "--", "echo", "new").out == "new\n"
        assert (other.home.state / "orchestrator.db").exists()


@pytest.mark.long
def test_zeroed_blocks_are_detected_what_is_sound_is_kept_and_the_loss_is_reported(own_cluster):
    cluster = own_cluster
    cluster.run("up")
    cluster.run("run", "--array", "1-400", "--", "echo", "task {index}")
    held = cluster.submit("--hold", "--", "true")
    cluster.run("down")
    path = cluster.home.state / "orchestrator.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        (size,) = database.execute("PRAGMA page_size").fetchone()
    data = bytearray(path.read_bytes())
    page = data.index(b"task 200\n") // size * size
    data[page : page + size] = bytes(size)
    path.write_bytes(data)

    cluster.run("up")
    assert "is damaged: `runrig repair`" in cluster.run("logs", 1, status=3).err
    cluster.run("down", "--requeue")
    report = cluster.run("repair").out
    assert "tasks of job 1 are lost. `runrig retry 1`" in report
    cluster.run("up")
    assert cluster.job(held)["state"] == "held"
    assert 300 < cluster.job(1)["tasks"]["succeeded"] < 400
    assert cluster.run("retry", 1, "--wait").out == "".join(f"task {n}\n" for n in range(1, 401))


def test_a_database_that_is_beyond_repair_stops_up_with_the_cause(own_cluster):
    own_cluster.run("up")
    own_cluster.run("down")
    (own_cluster.home.state / "orchestrator.db").write_bytes(bytes(8192))
    assert "orchestrator.db is damaged" in own_cluster.run("up", status=3).err
    own_cluster.run("down")
    assert "runrig restore" in own_cluster.refused("repair")


@pytest.fixture
def small_disk(own_cluster):
    own_cluster.home.path.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", own_cluster.home.path])
    if mount.returncode:
        pytest.skip("a file system cannot be mounted here")
    yield own_cluster.home.path
    own_cluster.run("down", "--requeue")
    subprocess.run(["umount", "--lazy", own_cluster.home.path], check=True)


@pytest.mark.root
def test_a_full_disk_is_named_acknowledges_nothing_falsely_and_passes(
    own_cluster, small_disk, tmp_path
):
    cluster = own_cluster
    cluster.run("up")
    running = cluster.submit("--", "sh", "-c", f"echo >> starts; {GATE}; echo done", "go")
    until(lambda: lines_of(tmp_path / "starts"))
    with contextlib.suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(8 << 20))
    acknowledged = [running]

    def submit_until_refused():
        body = {"command": ["true"], "hold": True, "env": {"PADDING": "x" * 20_000}}
        for _ in range(1000):
            acknowledged.append(cluster.call("POST", "/jobs", body)["id"])

    with pytest.raises(Unreachable, match="disk is full"):
        submit_until_refused()
    (tmp_path / "go").touch()
    (small_disk / "filler").unlink()
    assert cluster.wait(running) == "succeeded"
    assert [job["id"] for job in cluster.json("jobs")] == acknowledged
    assert (cluster.run("logs", running).out, len(lines_of(tmp_path / "starts"))) == ("done\n", 1)
