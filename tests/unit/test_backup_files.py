"""A backup carries the gateway's files, who may read them, and checkpoints."""

import contextlib

from runrig_cluster import backup, repair
from runrig_cluster.settings import Settings
from runrig_cluster.stores import STORES
from runrig_gateway.accounts import User
from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.store import FileStore
from runrig_shared import manifest
from runrig_shared.home import Home


def test_files_are_restored_and_partial_uploads_are_not(tmp_path):
    old, new, settings = Home(tmp_path / "old"), Home(tmp_path / "new"), Settings(owner="ann")
    settings.save(old)
    for name, kind in STORES.items():
        with contextlib.closing(kind(settings.store(old, name))) as store:
            assert store.acquire()
            store.next_epoch(1)
            store.commit()
    ann, bob = (User(name, "", False, name) for name in ("ann", "bob"))
    files, data = FileStore(old.output), manifest.encode([])
    files.add([(digest := manifest.digest_of(data), data)], ann)
    Checkpoints(files).put(7, 1, digest, 2)
    (files.partial / "half").touch()

    backup.make(old, tmp_path / "backup.zip")
    backup.restore(new, tmp_path / "backup.zip", None, force=False)
    files = FileStore(new.output)
    assert (files.read(digest, ann), files.claim(digest, bob)) == (data, None)
    assert list(Checkpoints(files).manifests(7)) == [digest]
    assert not files.partial.exists()


def test_a_cluster_from_before_the_monitor_is_repaired_backed_up_and_restored(tmp_path):
    old, new, settings = Home(tmp_path / "old"), Home(tmp_path / "new"), Settings(owner="ann")
    settings.save(old)
    for name in STORES.keys() - {"monitor"}:
        with contextlib.closing(STORES[name](settings.store(old, name))) as store:
            assert store.acquire()
            store.next_epoch(1)
            store.commit()
    assert len(list(repair.repair(old))) == len(STORES) - 1
    backup.make(old, tmp_path / "backup.zip")
    backup.restore(new, tmp_path / "backup.zip", None, force=False)
    with contextlib.closing(STORES["monitor"](settings.store(new, "monitor"))) as store:
        assert store.acquire()
        assert store.load() == ([], "")
