"""What is particular to an object store. `test_files.py` runs on one too."""

import asyncio
import random
import threading
from asyncio import to_thread

import pytest

from runrig_gateway.files import garbage_collection
from runrig_gateway.files.s3 import node_hashing
from runrig_shared import limits
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import Refused
from runrig_shared.events.agent import ObjectHashed
from runrig_shared.events.gateway import HashOrdered
from runrig_shared.events.values import NodeInfo
from runrig_shared.files import manifest
from runrig_shared.net import signed_urls
from runrig_shared.net.http import Unreachable
from tests.support.cluster import free_port
from tests.support.file_gateway import PART, in_a_thread, running_rig
from tests.support.net.wire import DOWN, UP
from tests.support.programs.seaweed import BUCKET
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("s3")

MB = 1 << 20
BIG = random.Random(1).randbytes(3 * PART + MB)
DIGEST = manifest.digest_of(BIG)


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch, seaweed):
    async with running_rig(harness, tmp_path, monkeypatch, seaweed) as rig:
        yield rig


def send_parts(gateway, data):
    """Upload `data` under BIG's digest, and give its parts' URLs and ETags."""
    urls, etags = [], []
    for number, start in enumerate(range(0, len(data), PART), 1):
        urls.append(gateway.call("POST", f"/files/{DIGEST}/parts/{number}", size=len(BIG))["url"])
        part = data[start : start + PART]
        etags.append(signed_urls.put_part(urls[-1], part, None, threading.Event()))
    return urls, etags


def downloaded(rig, folder, who="ann"):
    rig.transfer(who).download({DIGEST: len(BIG)}, folder.joinpath)
    return (folder / DIGEST).read_bytes()


@in_a_thread
def test_a_large_file_goes_round_the_gateway(rig, tmp_path):
    rig.upload(BIG, who="node", user="ann")
    assert downloaded(rig, tmp_path) == BIG
    assert sum(rig.wire.passed.values()) < len(BIG) / 100
    assert sum(rig.bulk.passed.values()) < 2.01 * len(BIG)


@in_a_thread
def test_a_later_upload_sends_only_the_parts_that_are_missing_or_wrong(rig):
    send_parts(rig.connection(), BIG[: 2 * PART] + bytes(PART))
    assert rig.transfer().missing([DIGEST]) == {DIGEST: 0}
    before = rig.bulk.passed[UP]
    rig.upload(BIG)
    assert PART + MB < rig.bulk.passed[UP] - before < PART + 2 * MB
    assert (rig.stored(DIGEST), rig.store.unfinished(rig.prefix)) == (BIG, [])
    assert rig.wire.passed[UP] < MB


@pytest.mark.parametrize("is_stored", [False, True])
@in_a_thread
def test_other_bytes_under_a_known_digest_give_nothing_and_spoil_nothing(rig, is_stored, tmp_path):
    if is_stored:
        rig.upload(BIG)
    _, etags = send_parts(bob := rig.connection("bob"), bytes(len(BIG)))
    with pytest.raises(Refused, match="another SHA-256"):
        bob.call("POST", f"/files/{DIGEST}/parts", {"etags": etags})
    assert rig.copies(DIGEST) == is_stored
    rig.upload(BIG)
    with pytest.raises(Refused, match="of bob's"):
        bob.call("GET", f"/files/{DIGEST}/url")
    assert downloaded(rig, tmp_path) == BIG


@in_a_thread
def test_a_signed_url_takes_no_other_size_and_nothing_once_the_file_is_checked(rig):
    urls, etags = send_parts(ann := rig.connection(), BIG)
    with pytest.raises(signed_urls.StoreUnreachable):
        signed_urls.put_part(urls[0], bytes(PART + 1), None, threading.Event())
    assert ann.call("POST", f"/files/{DIGEST}/parts", {"etags": etags})["stored"]
    with pytest.raises(signed_urls.StoreUnreachable):
        signed_urls.put_part(urls[0], bytes(PART), None, threading.Event())
    assert rig.stored(DIGEST) == BIG


@pytest.mark.parametrize("answer", ["digest", "nothing", "silence"])
async def test_the_gateway_hashes_an_upload_only_if_no_node_does(rig, harness, answer, monkeypatch):
    monkeypatch.setattr(node_hashing, "ORDER_AGAIN", 0.05 if answer == "silence" else 60)
    rig.nodes = (NodeInfo(id="n1", name="one"),)
    uploading = asyncio.ensure_future(to_thread(rig.upload, BIG))
    order = await harness.expect(HashOrdered)
    if answer != "silence":
        for node, digest in (("n2", "0" * 64), ("n1", DIGEST if answer == "digest" else None)):
            harness.send(ObjectHashed(node=node, ticket=order.ticket, ended=True, digest=digest))
    await uploading
    assert (rig.bulk.passed[DOWN] > len(BIG)) == (answer != "digest")
    assert rig.wire.passed[UP] < MB


@in_a_thread
def test_a_machine_with_no_way_to_the_store_goes_through_the_gateway(rig, tmp_path, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}/"
    monkeypatch.setattr(rig.files.bucket, "_signed", lambda *_, **__: nowhere)
    rig.upload(BIG)
    assert (rig.stored(DIGEST), rig.path(DIGEST).exists()) == (BIG, False)
    assert downloaded(rig, tmp_path) == BIG
    assert min(rig.wire.passed.values()) > len(BIG)


@in_a_thread
def test_small_files_past_the_bound_on_copies_are_read_from_the_bucket(rig, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_FILE_COPIES", 35_000)
    files = [bytes([number]) * 10_000 for number in range(20)]
    digests = rig.upload(*files)
    rig.settle()
    until(lambda: sum(rig.path(each).exists() for each in digests) == 3)
    assert [data for _, data in rig.transfer().read_small(digests)] == files


@in_a_thread
def test_a_lost_object_is_named_and_can_be_uploaded_again(rig, tmp_path):
    rig.upload(BIG)
    rig.store.client.delete_object(Bucket=BUCKET, Key=rig.key(DIGEST))
    with pytest.raises(Refused, match="has no file"):
        downloaded(rig, tmp_path)
    rig.upload(BIG)
    assert downloaded(rig, tmp_path) == BIG


@in_a_thread
def test_a_missing_bucket_loses_no_file(rig, tmp_path, monkeypatch):
    rig.upload(BIG)
    with monkeypatch.context() as patch:
        patch.setattr(rig.files.bucket, "_name", "another")
        with pytest.raises(Unreachable, match="NoSuchBucket"):
            downloaded(rig, tmp_path)
    rig.transfer(patience=60).download({DIGEST: len(BIG)}, tmp_path.joinpath)
    assert (tmp_path / DIGEST).read_bytes() == BIG


async def test_an_abandoned_upload_is_deleted_and_a_strangers_object_is_not(rig):
    rig.store.write(stranger := f"{rig.prefix}/{DIGEST}", b"not Runrig's")
    await to_thread(send_parts, rig.connection(), BIG[:PART])
    assert rig.store.unfinished(rig.prefix)
    await to_thread(rig.age)
    await garbage_collection.sweep(rig.files, rig.gateway.checkpoints, rig.gateway.runtime)
    await to_thread(rig.settle)
    assert (rig.store.unfinished(rig.prefix), rig.store.keys(rig.prefix)) == ([], [stranger])
