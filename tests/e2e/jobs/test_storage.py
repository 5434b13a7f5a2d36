"""`runrig delete`, `keep` and `storage`, and the cap, with real tasks."""

import zipfile

import pytest

import runrig
from runrig_cluster.admin import backup
from runrig_shared.files.manifest import digest_of
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED

MAKE = "head -c 3M /dev/urandom"


@pytest.fixture
def capped(cluster):
    before = cluster.get("/config")["text"]
    cluster.call("PUT", "/config", {"text": '[storage]\nper_user = "5M"'})
    yield
    cluster.call("PUT", "/config", {"text": before})


def test_a_task_past_the_cap_fails_until_a_job_is_deleted(cluster, new_user, capped):
    name, env = new_user()
    with runrig.Client(cluster.get("/status")["url"], env["RUNRIG_TOKEN"]) as client:

        def run(script, **options):
            return client.submit(["sh", "-c", script], sandbox=True, **options).wait()

        first, second = (run(f"{MAKE} > o", output="o") for _ in range(2))
        printer = run(MAKE)
        assert [job.state for job in (first, second, printer)] == ["succeeded", "failed", "failed"]
        for job in (second, printer):
            assert f"the largest ended jobs are {first.id} (3M)" in next(job.tasks()).detail
        (cluster.cwd / "in").write_bytes(bytes(3 << 20))
        assert "runrig delete" in cluster.refused("submit", "--input", "in", "--", "true", env=env)

        first.keep()
        shown = cluster.run("storage", env=env).out.splitlines()
        assert shown[1].split()[::5] == [name, "5M"]
        assert shown[4].split()[::6] == [str(first.id), "yes"]
        with pytest.raises(runrig.Refused, match="is kept"):
            first.delete()
        cluster.run("keep", "--undo", first.id, env=env)
        assert cluster.json("delete", first.id, env=env)["freed"] >= 3 << 20
        assert client.delete_jobs([printer]).jobs == [printer.id]
        assert client.storage().users[0].total == client.delete_unused().freed == 0
        assert second.retry().wait().state == "succeeded"
    retired = cluster.json("user", "remove", name)["name"]
    assert cluster.json("storage", "--user", retired)["users"][0]["files"] >= 3 << 20


def test_a_job_that_is_deleted_during_a_backup_is_whole_in_it(
    cluster, new_user, tmp_path, monkeypatch
):
    def delete_first(home, store):
        assert client.delete_jobs([job]).held >= 2 * len(data)
        own = (f"/{job.id}/", digest)
        return (path for path in list_files(home, store) if any(n in str(path) for n in own))

    with runrig.Client(cluster.get("/status")["url"], new_user()[1]["RUNRIG_TOKEN"]) as client:
        script = "head -c 20K /dev/urandom | tee o"
        job = client.submit(["sh", "-c", script], sandbox=True, output="o").wait()
        digest, list_files = digest_of(data := job.logs()), backup._files
        monkeypatch.setattr(backup, "_files", delete_first)
        backup.make(cluster.home, tmp_path / "all.zip")
        with zipfile.ZipFile(tmp_path / "all.zip") as archive:
            whole = [name for name in archive.namelist() if data in archive.read(name)]
        assert [name.split("/")[2] for name in whole if name.startswith("files/")] == ["1", "files"]
        until(lambda: not client.storage().users[0].total)
