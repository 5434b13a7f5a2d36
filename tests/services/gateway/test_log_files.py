"""Output on the gateway's disk, in packs and in files of its own."""

import errno
import os
import random

import pytest

from runrig_gateway import log_files
from runrig_gateway.core import Addition, Appended, Log
from runrig_gateway.log_files import LogFiles


def whole(task, data, job=7):
    return Addition(Log(job, task, 1, "n1", "stdout"), 0, data, whole=True)


def contents(logs, name):
    data = logs.read(name, 0, 1 << 20)
    assert logs.size(name) == len(data)
    return data


@pytest.mark.parametrize("seed", range(5))
def test_streams_read_back_however_they_came_and_whenever_it_restarted(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(log_files, "PACKS_REMEMBERED", 2)
    monkeypatch.setattr(log_files, "PARTS_AT_ONCE", 3)
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)
    chance, logs = random.Random(seed), LogFiles(tmp_path)
    names = [
        Log(job, task, attempt, node, stream)
        for job, task in ((1, 0), (1, 255), (1, 256), (1, 10**15), (2, 0))
        for attempt, node in ((1, "n"), (2, "n"), (1, "n" * 64))
        for stream in ("stdout", "stderr")
    ]
    streams = {name: chance.randbytes(chance.randrange(1, 300)) for name in names}
    stored = dict.fromkeys(names, 0)
    while any(stored[name] < len(streams[name]) for name in names):
        batch = []
        for name in chance.choices(names, k=8):
            start, data = chance.choice((0, stored[name], stored[name] + 1)), streams[name]
            part = data[start : start + chance.choice((50, 300))]
            batch.append(Addition(name, start, part, whole=part == data))
        for name, (size, refused, _) in logs.append(batch).items():
            assert (size >= stored[name], refused) == (True, "")
            assert contents(logs, name) == streams[name][:size]
            stored[name] = size
        logs = LogFiles(tmp_path) if chance.random() < 0.2 else logs
    for name, data in streams.items():
        assert (logs.read(name, 20, 30), logs.read(name, len(data), 5)) == (data[20:50], b"")
        with logs.open(name) as file:
            assert file.read() == data


def test_neighbouring_tasks_share_a_file_and_a_sync(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fdatasync", synced.append)
    LogFiles(tmp_path).append([whole(task, b"x" * 9000) for task in range(100)])
    assert (len(synced), len(list(tmp_path.glob("*/7/*")))) == (1, 1)


@pytest.mark.parametrize("tail", [lambda t: t[:10], lambda t: t[:-1], lambda t: bytes(len(t))])
def test_a_pack_goes_on_from_before_a_record_that_a_crash_tore(tmp_path, tail):
    first, torn, later = whole(1, b"first"), whole(2, b"torn" * 100), whole(3, b"later")
    LogFiles(tmp_path).append([first])
    (pack,) = tmp_path.glob("*/7/*")
    sound = pack.read_bytes()
    LogFiles(tmp_path).append([torn])
    pack.write_bytes(sound + tail(pack.read_bytes()[len(sound) :]))
    assert LogFiles(tmp_path).size(torn.log) == 0
    LogFiles(tmp_path).append([later])
    found = [contents(LogFiles(tmp_path), each.log) for each in (first, torn, later)]
    assert found == [b"first", b"", b"later"]


def test_nothing_is_confirmed_or_kept_of_what_could_not_be_synced(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    logs, kept = LogFiles(tmp_path), whole(1, b"kept")
    failing = [whole(2, b"packed"), whole(3, b"apart")._replace(whole=False)]
    logs.append([kept])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        refused = Appended(0, "the gateway's disk failed (Input/output error)")
        assert list(logs.append(failing).values()) == [refused, refused]
    found = [contents(LogFiles(tmp_path), each.log) for each in (kept, *failing)]
    assert found == [b"kept", b"", b""]


def test_a_deleted_job_leaves_nothing_to_read(tmp_path):
    logs, gone, other = LogFiles(tmp_path), whole(1, b"gone"), whole(1, b"other", job=70)
    logs.append([gone, other])
    logs.delete_job(7)
    assert (logs.jobs(), logs.size(gone.log), contents(logs, other.log)) == ([70], 0, b"other")
