"""The file routes, over real connections. A bus plays no part in them, so one transport will do."""

import asyncio
import io
import os
import random
import shutil
import time
from asyncio import to_thread
from functools import partial

import msgpack
import pytest

from runrig.files.downloads import Fetcher
from runrig_gateway.files import garbage_collection, journal, manifests
from runrig_gateway.files.store import FileStore
from runrig_shared import limits
from runrig_shared.answers.jobs import Counts
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import Refused
from runrig_shared.events import runtime as replies
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.feeder import AppRecord, AppsListed
from runrig_shared.events.gateway import FindValues, ListApps, ListJobs, ListManifests, SubmitJob
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.views import JobsListed, ManifestsListed, ValuesFound
from runrig_shared.files import disk_space, manifest, trees
from runrig_shared.files.manifest import Entry, Page
from runrig_shared.files.trees import Source
from runrig_shared.net import tokens, transfer
from runrig_shared.net.http import Connection, Raw, Unauthorised, Unreachable
from runrig_shared.net.transfer import Checkpoint, Transfer
from tests.support.file_gateway import NODE, PART, entry, in_a_thread, running_rig
from tests.support.folders import contents
from tests.support.net.wire import DOWN, UP
from tests.support.waiting import eventually, until

MB = 1 << 20
HEADERS = 30_000  # more than all of a test's requests and answers have
BIG = random.Random(1).randbytes(6 * MB)
DIGEST = manifest.digest_of(BIG)
ON_DISK = pytest.mark.parametrize("rig", ["disk"], indirect=True)
JOB_7 = JobSummary(
    id=7,
    name="x",
    user="ann",
    state="held",
    sweep=False,
    reason="",
    held_for_failures=False,
    submitted=0,
    started=None,
    ended=None,
    open=False,
    tasks=Counts(total=1, waiting=1, running=0, succeeded=0, failed=0, cancelled=0),
)


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
async def rig(request, harness, tmp_path, monkeypatch):
    store = request.getfixturevalue("seaweed") if request.param == "s3" else None
    async with running_rig(harness, tmp_path, monkeypatch, store) as rig:
        yield rig


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@ON_DISK
@in_a_thread
def test_a_cut_upload_goes_on_from_where_it_stopped(rig, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE", 2 * MB)
    rig.wire.cut(UP, 3 * MB)
    with pytest.raises(Unreachable):
        rig.upload(BIG)
    # The gateway loses what it had not yet taken from its buffer, which is far less than this.
    until(lambda: rig.transfer().missing([DIGEST])[DIGEST] > 2.5 * MB)
    assert rig.transfer("bob").missing([DIGEST]) == {DIGEST: 0}
    rig.gateway.uploads._partials.clear()  # as a restart would
    before = rig.wire.passed[UP]
    rig.upload(BIG)
    assert rig.wire.passed[UP] - before < 4 * MB
    assert rig.stored(DIGEST) == BIG
    assert not list(rig.files.partial.iterdir())

    before = rig.wire.passed[UP]
    rig.upload(BIG)
    assert rig.wire.passed[UP] - before < HEADERS


@in_a_thread
def test_with_patience_cut_transfers_resume_by_themselves(rig, here, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE", 2 * MB)
    rig.bulk.cut(UP, 5 * MB)
    rig.upload(BIG, who="node", user="ann", patience=60)
    assert len(BIG) < rig.bulk.passed[UP] < len(BIG) + (PART if rig.store else MB) + HEADERS
    rig.bulk.cut(DOWN, 4 * MB)
    rig.transfer(patience=60).download({DIGEST: len(BIG)}, here.joinpath)
    assert rig.bulk.passed[DOWN] < len(BIG) + HEADERS
    assert [path.read_bytes() for path in here.iterdir()] == [BIG]


@ON_DISK
@in_a_thread
def test_a_cut_fetch_leaves_no_half_file_and_the_next_goes_on(rig, here):
    outputs = {1: rig.tree(BIG, b"small", BIG)}

    def fetch():
        fetcher = Fetcher(rig.transfer(), 7, here, False, pytest.fail, lambda count: None)
        fetcher.fetch(outputs)
        return fetcher.fetched

    rig.wire.cut(DOWN, 4 * MB)
    with pytest.raises(Unreachable):
        fetch()
    assert os.listdir(here) == [".runrig-fetch-7"]
    assert fetch().files == 3
    assert {path.name: path.read_bytes() for path in here.iterdir()} == {
        "0": BIG,
        "1": b"small",
        "2": BIG,
    }
    (here / "1").write_bytes(b"SMALL")
    again = fetch()
    assert (again.files, again.unchanged, (here / "1").read_bytes()) == (1, 2, b"small")
    assert rig.wire.passed[DOWN] < len(BIG) + HEADERS


@in_a_thread
def test_a_fetch_over_a_hostile_fetch_writes_nothing_outside(rig, here, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    links = [
        Entry(name, "link", target=bytes(outside)) for name in (b"1", b"o", b".runrig-fetch-8")
    ]
    escape = msgpack.packb(("runrig-manifest", 1, [(b"../outside/x", "folder", 0, 0, b"")], []))
    first, second, third, _ = rig.upload(
        manifest.encode(links), manifest.encode([entry(b"o/x", b"x")]), escape, b"x"
    )
    told = []

    def fetch(job, digest, by_index=False):
        Fetcher(rig.transfer(), job, here, by_index, told.append, lambda _: None).fetch({1: digest})

    fetch(7, first)
    fetch(8, second)
    fetch(8, second, by_index=True)
    with pytest.raises(Refused, match="not a plain path"):
        fetch(9, third)
    assert (contents(outside), len(told)) == ({}, 3)
    assert set(contents(here)) == {b"1", b"1/o", b"1/o/x", b"o", b"o/x"}


@in_a_thread
def test_a_byte_spoilt_on_the_way_is_caught_and_the_file_sent_again(rig, here):
    rig.bulk.spoil(UP, MB)
    rig.upload(BIG)
    assert rig.stored(DIGEST) == BIG
    rig.bulk.spoil(DOWN, MB)
    rig.transfer().download({DIGEST: len(BIG)}, here.joinpath)
    assert (here / DIGEST).read_bytes() == BIG
    assert min(rig.bulk.passed.values()) > len(BIG) + MB // 2


@pytest.mark.parametrize("data", [b"small", BIG[:MB], BIG], ids=["small", "middling", "large"])
@in_a_thread
def test_a_damaged_or_changed_file_is_never_passed_on(rig, here, data):
    (digest,) = rig.upload(data)
    rig.damage(digest, data[::-1])
    with pytest.raises(Refused, match="damaged"):
        rig.transfer().download({digest: len(data)}, here.joinpath)
    assert not os.listdir(here)
    assert rig.transfer().missing([digest]) == {digest: 0}

    (here / "log").write_bytes(data)
    hashed = trees.Contents()
    hashed.manifest(trees.walk(here / "log", b"log"))
    for changed in (data[::-1], data[:2]):
        (here / "log").write_bytes(changed)
        with pytest.raises(transfer.Changed, match="log changed while"):
            rig.transfer().upload(hashed.sources.values())
    lie = msgpack.packb([(digest, b"other")])
    with pytest.raises(Refused, match="another SHA-256"):
        rig.connection().call("POST", "/files", Raw(len(lie), [lie]))
    assert not rig.has(data)


@in_a_thread
def test_small_files_share_requests_and_a_large_one_passes_the_limit_on_bodies(rig, here):
    files = [b"%d" % number for number in range(300)]
    sizes = dict(zip(rig.upload(*files), map(len, files), strict=True))
    rig.transfer().download(sizes, here.joinpath)
    assert [(here / digest).read_bytes() for digest in sizes] == files
    assert rig.wire.passed[DOWN] < 100 * len(files)  # an answer's headers alone take more

    rig.upload(huge := bytes(limits.MAX_BODY_BYTES + 1))
    assert rig.has(huge)
    with pytest.raises(Refused, match="past the size"):
        rig.connection().call("PUT", f"/files/{DIGEST}", Raw(4, [b"four"]), size=3)


@ON_DISK
@in_a_thread
def test_small_files_that_a_loss_of_power_spoilt_are_made_again(rig):
    files = [b"emptied", b"spoilt", b"missing"]
    emptied, spoilt, missing = map(rig.path, digests := rig.upload(*files))
    emptied.write_bytes(b"")
    spoilt.write_bytes(b"SPOILT")
    shutil.rmtree(missing.parent)
    (bundle,) = rig.files.journal.folder.iterdir()
    bundle.with_name("torn").write_bytes(bundle.read_bytes()[:-70])

    (restarted := FileStore(rig.files.folder.parent.parent)).recover()
    assert [data for _, data in rig.transfer().read_small(digests)] == files
    assert len(rig.transfer("bob").missing(digests)) == len(files)
    restarted.journal.empty()
    assert not os.listdir(bundle.parent)


@in_a_thread
def test_the_journal_is_emptied_when_it_is_full(rig, monkeypatch):
    monkeypatch.setattr(journal, "MOST_BYTES", 1000)
    rig.upload(bytes(600))
    assert os.listdir(rig.files.journal.folder)
    rig.upload(bytes(601))
    assert not os.listdir(rig.files.journal.folder)


async def test_two_senders_of_one_file_both_succeed(rig, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE", MB)
    await asyncio.gather(*(to_thread(rig.upload, BIG) for _ in range(2)))
    assert await to_thread(rig.stored, DIGEST) == BIG


MIDDLING = [BIG[start : start + MB + start % 7] for start in range(0, 4 * MB, MB)]


@pytest.mark.parametrize("fault", [None, "cut", "spoil"])
@in_a_thread
def test_files_of_middling_size_share_a_request_whatever_happens_to_it(
    rig, here, fault, monkeypatch
):
    requests, send = [], Connection.open
    monkeypatch.setattr(Connection, "open", lambda *a, **k: requests.append(a[2]) or send(*a, **k))
    for way in (UP, DOWN) if fault else ():
        getattr(rig.wire, fault)(way, 5 * MB // 2)
    sizes = dict(zip(rig.upload(*MIDDLING), map(len, MIDDLING), strict=True))
    rig.transfer().download(sizes, here.joinpath)
    assert (requests == ["/files/missing", "/files/run", "/files/run"]) == (not fault)
    assert contents(here).keys() == {digest.encode() for digest in sizes}
    assert [(here / digest).read_bytes() for digest in sizes] == MIDDLING
    assert len(rig.transfer("bob").missing(sizes)) == len(sizes)
    with pytest.raises(Refused, match="of bob's"):
        rig.connection("bob").call("GET", "/files/run", digests=list(sizes))
    until(lambda: not list(rig.files.partial.iterdir()))


@in_a_thread
def test_a_run_of_files_is_refused_whole_unless_it_is_as_described(rig):
    digests = [manifest.digest_of(each) for each in (b"ab", b"", b"c")]
    for body, sizes, words in (
        (b"ab", [2, 0, 1], "shorter than"),
        (b"abcd", [2, 0, 1], "past the size"),
        (b"abd", [2, 0, 1], "another SHA-256"),
        (b"abc", [2, 1], "one size for each"),
    ):
        query = {"digests": digests, "sizes": sizes}
        with pytest.raises(Refused, match=words):
            rig.connection().call("PUT", "/files/run", Raw(len(body), [body]), **query)
    assert not rig.has(b"ab")
    rig.connection().call("PUT", "/files/run", Raw(3, [b"abc"]), digests=digests, sizes=[2, 0, 1])
    assert all(map(rig.has, (b"ab", b"", b"c")))


async def test_a_node_stores_its_own_values_and_a_cut_download_goes_on(rig, harness):
    node, values = tokens.node_id(NODE), {1: BIG, 2: b"small", 3: BIG[:MB]}
    sources = {(n, 1): Source("", len(values[n]), partial(io.BytesIO, values[n])) for n in (1, 3)}
    for who, whose in (("ann", node), ("node", "another")):
        with pytest.raises((Refused, Unreachable)):  # It may hang up on the body.
            await to_thread(rig.transfer(who).put_values, whose, 7, sources)
    assert not rig.gateway.logs.jobs()
    await to_thread(rig.transfer("node").put_values, node, 7, sources)

    def found(request):
        rows = [(7, n, 1, node, 0.0, len(values[n]), values[n][:8]) for _, n in request.tasks]
        return ValuesFound(ask=request.ask, values=rows)

    def read():
        got = {}

        def buffers(address, size):
            whole = got[address[1]] = memoryview(bytearray(size))
            yield from (whole[start : start + MB] for start in range(0, size, MB))

        list(rig.transfer(patience=60).read_values([(7, n) for n in values], buffers))
        return got

    rig.wire.cut(DOWN, 9 * MB // 2)
    reading = asyncio.ensure_future(to_thread(read))
    for count in (1, 2):
        await eventually(lambda count=count: len(harness.all(FindValues)) == count)
        harness.send(found(harness.all(FindValues)[-1]))
    assert await reading == values
    assert rig.wire.passed[DOWN] < 8 * MB


@ON_DISK
@in_a_thread
def test_a_full_disk_is_named(rig, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(disk_space, "spare", lambda path: 0)
        for data in (b"small", BIG):
            with pytest.raises(Refused, match="the gateway's disk is too full") as refused:
                rig.upload(data)
            assert refused.value.code == "no-space"
    rig.upload(b"small", BIG)


@in_a_thread
def test_knowing_a_hash_gives_nothing(rig, here):
    inputs = rig.tree(BIG)
    stolen = rig.upload(manifest.encode([entry(b"mine", BIG)]), who="bob")[0]
    ((_, page),) = manifest.paginate([(1, (entry(b"mine", BIG),))])
    _, paged = rig.upload(page, manifest.encode([], [Page(1, manifest.digest_of(page))]), who="bob")
    bob = rig.connection("bob")
    assert Transfer(bob).missing([DIGEST]) == {DIGEST: 0}
    for request in (
        ("GET", f"/files/{DIGEST}"),
        ("POST", "/files/read", {"digests": [inputs]}),
        *(("POST", "/jobs", {"command": ["x"], "inputs": d}) for d in (inputs, stolen, paged)),
    ):
        with pytest.raises(Refused, match=r"has no file \w+ of bob's"):
            bob.call(*request)
    assert not bob.call("PUT", f"/files/{DIGEST}", Raw(0, []), size=9, offset=9)["stored"]
    for forbidden in (
        lambda: Transfer(bob, user="ann").missing([DIGEST]),
        lambda: Transfer(bob).get_checkpoint(1, 1),
        lambda: Transfer(bob).put_checkpoint(1, 1, Checkpoint(stolen, 9)),
    ):
        with pytest.raises(Refused, match="only a node or an administrator"):
            forbidden()

    for who in ("admin", "node"):
        assert rig.transfer(who).read(inputs)
    rig.upload(BIG, who="node", user="bob")
    Transfer(bob).download({DIGEST: len(BIG)}, here.joinpath)
    assert rig.copies(DIGEST) == 1


@in_a_thread
def test_a_nodes_secret_opens_only_the_file_routes(rig):
    for path in ("/jobs", "/me", "/jobs/1/outputs", "/filesystem"):
        with pytest.raises(Unauthorised):
            rig.connection("node").call("GET", path)
    with pytest.raises(Refused, match="a node uploads for a user"):
        rig.upload(b"whose?", who="node")


async def test_a_submission_names_its_largest_common_files(rig, harness):
    files = [bytes(MB + extra) for extra in range(-1, 9)]
    body = {"command": ["x"], "inputs": await to_thread(rig.tree, *files), "outputs": ["./o//*"]}
    answer = asyncio.create_task(to_thread(rig.connection().call, "POST", "/jobs", body))
    asked = await harness.expect(SubmitJob)
    harness.send(replies.Refused(ask=asked.ask, code="conflict", message="enough"))
    with pytest.raises(Refused, match="enough"):
        await answer
    largest = tuple((manifest.digest_of(data)[:16], len(data)) for data in files[:1:-1])
    assert (asked.spec.files.large_inputs, asked.spec.files.outputs) == (largest, ("o/*",))


@in_a_thread
def test_a_submission_with_bad_files_is_refused(rig):
    wrong_size = manifest.encode([entry(b"a", b"abc")._replace(size=2)])
    text, lying, lacking = rig.upload(b"abc", wrong_size, manifest.encode([entry(b"a", b"?")]))
    for fields, cause in (
        ({"inputs": text}, "not a manifest"),
        ({"inputs": lying}, "wrong size"),
        ({"inputs": lacking}, "has no file"),
        ({"inputs": "../db"}, "inputs"),
        ({"outputs": ["a/../../b"]}, "not inside the slot"),
        ({"checkpoint": "/etc"}, "not inside the slot"),
        ({"checkpoint_every": "1m"}, "needs --checkpoint"),
        ({"keep_slot": True, "folder": "/"}, "fresh slot folder"),
    ):
        with pytest.raises(Refused, match=cause):
            rig.connection().call("POST", "/jobs", {"command": ["x"], **fields})


@in_a_thread
def test_only_the_latest_checkpoint_is_kept_and_a_lower_attempt_never_wins(rig):
    node, replaced, shared = rig.transfer("node"), BIG[:MB], BIG[1 : MB + 1]
    first, second, third = rig.tree(replaced, shared), rig.tree(shared), rig.tree(b"late")
    rig.age(600)
    assert node.get_checkpoint(7, 1) is None
    for digest, attempt, stored in ((first, 2, True), (second, 2, True), (third, 1, False)):
        assert node.put_checkpoint(7, 1, Checkpoint(digest, attempt)) == stored
    assert node.get_checkpoint(7, 1) == (second, 2)
    with pytest.raises(Refused, match="has no file"):
        node.put_checkpoint(7, 1, Checkpoint(DIGEST, 3))
    rig.files.delete_older_than(time.time() - limits.KEEP_UNUSED_FILES / 2)
    assert (rig.has(replaced), rig.has(shared)) == (False, True)


async def test_a_sweep_deletes_only_what_is_old_and_unwanted_and_only_when_sure(rig, harness):
    def fill():
        ((_, page),) = manifest.paginate([(1, (entry(b"own", b"task's"),))])
        pages = [Page(0, "0" * 64), Page(1, manifest.digest_of(page))]  # the first is lost
        job = rig.upload(b"job's", b"task's", page, manifest.encode([entry(b"a", b"job's")], pages))
        for ident, data in ((7, b"checkpoint"), (8, b"forgotten")):
            rig.transfer("node").put_checkpoint(ident, 1, Checkpoint(rig.tree(data), 1))
        rig.upload(b"unused", b"asked about")
        rig.connection().call("PUT", f"/files/{DIGEST}", Raw(3, [BIG[:3]]), size=len(BIG))
        return job[-1], rig.tree(b"app"), rig.tree(b"submitted meanwhile")

    async def answer(kind, reply, **fields):
        asked = await harness.expect(kind, lambda request: request.ask not in answered)
        answered.add(asked.ask)  # a question that waits is asked again
        harness.send(reply(ask=asked.ask, **fields))

    async def begin():
        gateway = rig.gateway
        task = asyncio.create_task(
            garbage_collection.sweep(rig.files, gateway.checkpoints, gateway.runtime)
        )
        await answer(ListJobs, JobsListed, jobs=(JOB_7,))
        await answer(ListApps, AppsListed, records=(record,))
        await answer(ListManifests, ManifestsListed, manifests=("1" * 64,))
        return task

    (job, app, submitted), answered = await to_thread(fill), set()
    version = AppVersion(app="a", platform="p", number=1, files=app, main="0")
    record = AppRecord(version=version, state="deprecated", added=0, added_by="admin")
    await to_thread(rig.age)
    sweep = await begin()
    await answer(ListManifests, replies.Refused, code="unavailable", message="no answer")
    with pytest.raises(Refused, match="no answer"):
        await sweep
    assert await to_thread(rig.has, b"unused")

    await to_thread(rig.age)
    await to_thread(rig.upload, b"asked about", b"new")
    sweep = await begin()
    await answer(ListManifests, ManifestsListed, manifests=(job,))
    manifests.check(rig.files, submitted, None)
    await answer(ListManifests, ManifestsListed, manifests=())
    await sweep
    wanted = (b"job's", b"task's", b"app", b"checkpoint", b"asked about", b"new")
    assert await to_thread(all, map(rig.has, (*wanted, b"submitted meanwhile")))
    for data in (b"unused", b"forgotten"):
        assert not await to_thread(rig.has, data)
        assert not list(rig.files.folder.rglob(f"{manifest.digest_of(data)}*"))
    assert (rig.gateway.checkpoints.jobs(), os.listdir(rig.files.partial)) == ([7], [])
