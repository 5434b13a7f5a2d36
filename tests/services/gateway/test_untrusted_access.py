"""What an untrusted node may read and write at the gateway."""

import random
import time

import pytest

from runrig_gateway.core import Log
from runrig_gateway.untrusted import holdings
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import Refused
from runrig_shared.events.agent import OutputDropped, OutputSent
from runrig_shared.events.gateway import OutputStored, ShowHoldings
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import digest_of
from tests.support.untrusted_gateway import in_a_thread, untrusted_rig
from tests.support.waiting import until

K = 1 << 10


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(holdings, "PAUSE", 0.01)
    async with untrusted_rig(harness, tmp_path) as made:
        yield made


def upload(transfer, *files):
    contents = trees.Contents()
    digests = [contents.add(data) for data in files]
    transfer.upload(contents.sources.values(), dict.fromkeys(digests, 0))


def noise(size, seed):
    return random.Random(seed).randbytes(size)


@in_a_thread
def test_it_reads_only_the_files_of_the_tasks_that_it_holds(rig, tmp_path):
    node, transfer = rig.volunteer()
    big = noise(300 * K, 0)
    inputs = rig.tree({"all": big}, {1: {"own": b"one"}, 2: {"own": b"two"}})
    other = rig.tree({"secret": b"of another job"})
    rig.hold(node, (1, 1), manifests=(inputs,))

    entries = manifest.Reader(inputs, transfer.read).entries(1)
    transfer.download({each.digest: each.size for each in entries}, tmp_path.joinpath)
    assert [(tmp_path / each.digest).read_bytes() for each in entries] == [big, b"one"]
    for digest in (other, digest_of(b"of another job"), digest_of(b"two"), digest_of(b"absent")):
        with pytest.raises(Refused, match=rf"^the gateway has no file {digest[:16]}$"):
            transfer.read(digest)
        with pytest.raises(Refused, match=rf"^the gateway has no file {digest[:16]}$"):
            transfer.download({digest: 300 * K}, tmp_path.joinpath)
    with pytest.raises(Refused, match="an untrusted node may not read a checkpoint"):
        transfer.get_checkpoint(7, 1)
    until(lambda: rig.offences(node) == {"not-held": 9})

    rig.hold(node, (1, 1), (2, 1), manifests=(inputs,))  # it is asked about again at once
    assert transfer.read(digest_of(b"two")) == b"two"


@in_a_thread
def test_it_cannot_read_a_secret(rig):
    _, transfer = rig.volunteer()
    with pytest.raises(Refused, match="an untrusted node may not read a secret"):
        transfer.get_secrets(32 * "a")


@in_a_thread
def test_the_orchestrator_is_asked_seldom_and_at_a_bounded_rate(rig, monkeypatch):
    monkeypatch.setattr(holdings, "FRESH", 1000)
    monkeypatch.setattr(holdings, "PAUSE", 0.05)
    (node, transfer), inputs = rig.volunteer(), rig.tree({})
    rig.hold(node, (1, 1), manifests=(inputs,))
    began = time.monotonic()
    for _ in range(10):
        transfer.read(inputs)
    assert len({asked.ask for asked in rig.harness.all(ShowHoldings)}) == 1
    for _ in range(4):
        with pytest.raises(Refused):
            transfer.read(digest_of(b""))
    assert time.monotonic() - began > 4 * 0.045


@in_a_thread
def test_it_uploads_only_for_attempts_with_outputs_and_within_their_limit(rig):
    node, transfer = rig.volunteer()
    rig.tree({"there": b"already"})
    rig.hold(node, (1, 1), has_outputs=False)
    for act in (lambda: upload(transfer, b"x"), lambda: transfer.missing([digest_of(b"x")])):
        with pytest.raises(Refused, match="holds no task that has outputs"):
            act()

    rig.hold(node, (1, 1), (2, 1))
    assert transfer.missing([digest_of(b"already")]) == {digest_of(b"already"): 0}
    with pytest.raises(Refused, match="limited to 1M"):
        upload(transfer, noise(1024 * K + 1, 0))
    for _ in range(2):  # what it has sent already costs nothing more
        upload(transfer, noise(1024 * K, 1), *(noise(256 * K, seed) for seed in range(2, 6)))
    with pytest.raises(Refused, match="limited to 1M"):
        upload(transfer, noise(1024 * K, 6))
    rig.hold(node, (2, 1), (3, 1))
    upload(transfer, noise(1024 * K, 6))
    until(lambda: rig.offences(node) == {"upload": 4})

    node, transfer = rig.volunteer("other")
    rig.hold(node, (4, 1))
    with pytest.raises(Refused, match="in 1,000 files"):
        upload(transfer, *(b"%d" % number for number in range(1002)))


@in_a_thread
def test_files_that_share_a_request_count_toward_the_limit_and_need_the_right(rig):
    node, transfer = rig.volunteer()
    rig.hold(node, (1, 1))
    upload(transfer, *(noise(300 * K, seed) for seed in range(3)))
    with pytest.raises(Refused, match="limited to 1M"):
        upload(transfer, *(noise(300 * K, seed) for seed in range(3, 5)))
    connection = transfer._connection
    with pytest.raises(Refused, match="has no file"):
        connection.call("GET", "/files/run", digests=[rig.tree({"private": b"x"})])
    for ask in (
        lambda: transfer.find_values([(7, 1)]),
        lambda: connection.call("PUT", "/files/values/7", node=node, tasks=1, attempts=1, sizes=0),
    ):
        with pytest.raises(Refused, match="an untrusted node may not"):
            ask()


@in_a_thread
def test_output_is_kept_only_for_what_it_holds_and_within_the_limit(rig):
    node, _ = rig.volunteer()
    rig.max_output = 100 * K
    rig.hold(node, (1, 1))

    def send(task, stream, offset, size):
        where = {"job": 7, "task": task, "attempt": 1, "stream": stream, "offset": offset}
        rig.send(OutputSent(node=node, allocation=1, data=b"x" * size, **where))

    send(2, "stdout", 0, 10)
    for stream, offset, size in (("stdout", 0, 60), ("stderr", 0, 30), ("stdout", 60, 30)):
        rig.send(OutputDropped(node=node, job=7, task=1, attempt=1, stream="stdout"))
        send(1, stream, offset * K, size * K)
        assert rig.expect(OutputStored).size == (offset + size) * K  # so that its agent goes on
    logs = ((1, "stdout"), (1, "stderr"), (2, "stdout"))
    until(lambda: rig.offences(node) == {"not-held": 1, "upload": 1})
    sizes = [rig.gateway.logs.size(Log(7, task, 1, node, stream)) for task, stream in logs]
    assert sizes == [60 * K, 30 * K, 0]
