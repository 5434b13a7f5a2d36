import os

from runrig_agent import journal
from runrig_agent.entry import Entry
from runrig_agent.runner.spool import Spool
from runrig_shared import limits


def through(path, *blocks):
    spool = Spool(str(path))
    for block in blocks:
        os.write(spool.task_end, block)
        spool.pull(0)
    os.close(spool.task_end)
    spool.close()
    return spool


def test_output_past_the_limit_is_cut_with_a_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OUTPUT", 50_000)
    spool = through(tmp_path / "out", *[b"x" * 30_000] * 4)
    assert (
        tmp_path / "out"
    ).read_bytes() == b"x" * 50_000 + b"\n[runrig: output cut at its limit]\n"
    assert spool.size == (tmp_path / "out").stat().st_size


def test_on_a_full_disk_the_start_is_kept_and_the_loss_is_known():
    spool = through("/dev/full", b"a" * 100, b"b" * 30_000)
    assert spool.failed
    assert spool.inline == (b"a" * 100).ljust(limits.INLINE_OUTPUT, b"b")


def test_a_journal_stays_small_as_its_results_are_confirmed(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1000)
    writer, reader, seen = journal.Writer(str(tmp_path)), journal.Reader(str(tmp_path)), []
    for position in range(500):
        writer.result(Entry(position, 1, (), position, "ok"))
        if position % 50 == 49:
            seen += reader.read()
            reader.trim(len(seen) - 10)
    writer.end("closed", True)
    assert [entry.position for entry in seen] == list(range(500))
    assert len(os.listdir(tmp_path)) <= 2
    later = journal.Reader(str(tmp_path))
    first = later.count
    assert (later.read(), later.end) == (seen[first:], "closed")
    assert first <= 490
    for each in (reader, later):
        each.close()
