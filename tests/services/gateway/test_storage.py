"""Deleting jobs, the cap and removing users, with a real orchestrator and feeder.

The tests play the clients and the node, so that they can stop either at any point.
"""

import asyncio
import os
import random
import threading
import time

import pytest

from runrig_feeder import service as feeder
from runrig_gateway.files import garbage_collection, holds
from runrig_gateway.files.space import reclaim
from runrig_gateway.untrusted.comparisons.bundles import Bundler
from runrig_orchestrator import service as orchestrator
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import OVER_CAP, Refused
from runrig_shared.events.agent import OutputSent
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.gateway import AddApp, OutputStored
from runrig_shared.events.orchestrator import ComparisonWanted, OrdersGiven
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from runrig_shared.files import manifest
from runrig_shared.net.http import Raw
from runrig_shared.net.transfer import Checkpoint
from tests.support import described, events
from tests.support.file_gateway import in_a_thread, running_rig
from tests.support.waiting import until

MB = 1 << 20
BIG = random.Random(1).randbytes(6 * MB)  # It goes straight to a bucket.
ONE, TWO, THREE = (BIG[start : start + MB] for start in range(3))
ON_DISK = pytest.mark.parametrize("it", ["disk"], indirect=True)


class Scene:
    def __init__(self, rig, harness):
        self.rig, self.harness, self._loop = rig, harness, asyncio.get_running_loop()

    def call(self, who, method, path, body=None, **query):
        answer = self.rig.connection(who).call(method, path, body, **query)
        described.check(method, path, answer)
        return answer

    def wait_for(self, awaitable):
        return asyncio.run_coroutine_threadsafe(awaitable, self._loop).result()

    def send(self, event):
        self._loop.call_soon_threadsafe(self.harness.send, event)

    def submit(self, who="ann", **options):
        return self.call(who, "POST", "/jobs", {"command": ["x"], **options})["id"]

    def ended(self, *files, who="ann"):
        """A cancelled job that has these inputs."""
        job = self.submit(who, inputs=self.rig.tree(*files, who=who))
        self.call(who, "POST", "/jobs/cancel", {"jobs": [job]})
        return job

    def start(self, **options):
        """Run a job of ann's. Gives its id and its allocation's."""
        job = self.submit(outputs=["o"], **options)
        self.send(
            PlacementsProposed(scheduler="s", proposals=[Proposal(id=job, job=job, node="n")])
        )

        def own(given):
            return [
                each.allocation for each in given.orders if each.grant and each.grant.job == job
            ]

        return job, own(self.wait_for(self.harness.expect(OrdersGiven, own)))[0]

    def outputs(self, *files):
        return self.rig.tree(*files, who="node", user="ann")

    def finish(self, job, allocation, outputs="", outcome="ok"):
        report = events.results("n", allocation, {0: outcome}, end="closed")
        columns = report.results[0].model_copy(update={"outputs": (outputs,)})
        self.send(report.model_copy(update={"results": (columns,)}))
        assert self.call("ann", "GET", f"/jobs/{job}/wait")["ended"]
        return job

    def delete(self, *jobs, who="ann"):
        return self.call(who, "POST", "/jobs/delete", {"jobs": jobs})

    def used(self, who="ann"):
        (own,) = self.call(who, "GET", "/storage", user=who)["users"]
        return own

    def cap(self, size):
        self.call("admin", "PUT", "/config", {"text": f'[storage]\nper_user = "{size}"'})

    def log(self, job, data, offset=0):
        where = {"node": "n", "allocation": 1, "task": 1, "attempt": 1, "stream": "stdout"}
        self.send(OutputSent(**where, job=job, offset=offset, data=data))
        return self.wait_for(self.harness.expect(OutputStored))


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
async def it(request, harness, tmp_path, monkeypatch):
    store = request.getfixturevalue("seaweed") if request.param == "s3" else None
    monkeypatch.setattr(reclaim, "FIRST_PAUSE", 0.05)
    await harness.start(orchestrator.service(tmp_path / "jobs"))
    await harness.start(feeder.service(tmp_path / "feeder"))
    harness.send(events.node("n", cpus=8))
    async with running_rig(harness, tmp_path, monkeypatch, store) as rig:
        yield Scene(rig, harness)


@in_a_thread
def test_a_deletion_frees_all_that_is_the_jobs_alone(it):
    rig, other = it.rig, it.ended(ONE)
    job, allocation = it.start(inputs=rig.tree(BIG, ONE, b"small"))
    rig.transfer("node").put_checkpoint(job, 1, Checkpoint(it.outputs(THREE), 1))
    it.log(job, bytes(20_000))
    with pytest.raises(Refused, match=f"job {job} is still"):
        it.delete(other, job)
    it.finish(job, allocation, it.outputs(TWO))
    with pytest.raises(Refused, match="belongs to ann"):
        it.delete(job, who="bob")
    shown = it.call("ann", "GET", "/storage")
    assert [(row["job"], row["files"] // MB, row["logs"]) for row in shown["jobs"]] == [
        (job, 9, 20_000),
        (other, 1, 0),
    ]
    assert [(row["total"] // MB, row["unused"]) for row in shown["users"]] == [(9, 0)]

    done = it.delete(job)
    assert (done["jobs"], done["freed"] // MB, done["held"]) == ([job], 8, 0)
    assert [*map(rig.has, (BIG, TWO, THREE, b"small", ONE))] == [False] * 4 + [True]
    assert rig.gateway.logs.jobs() == rig.gateway.checkpoints.jobs() == []
    with pytest.raises(Refused, match=f"no job {job}"):
        it.call("ann", "GET", f"/jobs/{job}/wait")
    it.delete(other)
    assert not rig.has(ONE)
    assert not [path for path in rig.files.folder.rglob("*") if path.is_file()]


@in_a_thread
def test_what_another_user_an_app_or_a_checkpoint_has_stays(it):
    rig, app = it.rig, it.rig.tree(THREE)
    job, running = it.ended(BIG, ONE, TWO, THREE), it.submit(hold=True)
    bobs = it.ended(BIG, who="bob")
    rig.upload(ONE, who="admin")  # It is told that the file is there, and sends nothing.
    rig.transfer("node").put_checkpoint(running, 1, Checkpoint(rig.tree(TWO), 1))
    version = AppVersion(app="a", platform="p", number=1, files=app, main="0")
    it.wait_for(it.harness.ask(AddApp(versions=(version,), user="admin")))
    rig.files.holds._promises.clear()
    it.delete(job)
    assert all(map(rig.has, (BIG, ONE, TWO, THREE)))
    assert it.used()["total"] // MB == 1  # She is charged only for her checkpoint.
    it.delete(bobs, who="bob")
    assert not rig.has(BIG)


@pytest.mark.parametrize("is_told_first", [True, False])
@in_a_thread
def test_a_submission_that_was_told_of_a_file_finds_it(it, is_told_first):
    job = None if is_told_first else it.ended(BIG)
    inputs = it.rig.tree(BIG, b"more")
    done = it.delete(job or it.ended(BIG))
    assert done["held"] >= len(BIG)
    later = it.submit(inputs=inputs)
    it.call("ann", "POST", "/jobs/cancel", {"jobs": [later]})
    assert it.rig.has(BIG)
    it.delete(later)
    assert not it.rig.has(BIG)


@ON_DISK
@in_a_thread
def test_what_an_abandoned_submission_held_goes_later(it, monkeypatch):
    job = it.ended(ONE)
    it.rig.upload(ONE)
    assert it.delete(job)["held"] == len(ONE)
    monkeypatch.setattr(holds, "PROMISE_LASTS", 0)
    until(lambda: not it.rig.has(ONE))


@ON_DISK
@in_a_thread
def test_a_restart_forgets_no_promise(it, monkeypatch):
    monkeypatch.setattr(reclaim, "CLOCK_SLACK", 0)
    job, ended = it.ended(ONE, TWO), time.time()
    until(lambda: it.rig.upload(ONE) and it.rig.files.claimed_at(manifest.digest_of(ONE)) > ended)
    it.rig.files.holds = holds.Holds()
    it.delete(job)
    assert (it.rig.has(ONE), it.rig.has(TWO)) == (True, False)


@ON_DISK
@in_a_thread
def test_a_file_that_is_claimed_in_the_middle_of_a_deletion_stays(it, monkeypatch):
    job, empty = it.ended(ONE, TWO), it.rig.files.journal.empty
    monkeypatch.setattr(it.rig.files.journal, "empty", lambda: it.rig.upload(ONE) and empty())
    it.delete(job)
    assert (it.rig.has(ONE), it.rig.has(TWO)) == (True, False)


@pytest.mark.parametrize("is_stored_first", [True, False])
@in_a_thread
def test_outputs_whose_result_has_yet_to_come_stay(it, is_stored_first):
    slow, quick = it.start(), it.start()
    outputs = is_stored_first and it.outputs(BIG, TWO)
    it.finish(*quick, it.outputs(BIG, ONE))
    outputs = outputs or it.outputs(BIG, TWO)
    it.delete(quick[0])
    assert [*map(it.rig.has, (BIG, TWO, ONE))] == [True, True, False]
    it.delete(it.finish(*slow, outputs))
    assert it.used()["total"] == 0


@ON_DISK
@pytest.mark.parametrize("by", ["a restart", "many files"])
@in_a_thread
def test_outputs_whose_result_has_yet_to_come_stay_when_they_are_forgotten(it, monkeypatch, by):
    slow, quick = it.start(), it.start()
    it.outputs(TWO)
    it.finish(*quick, it.outputs(TWO, ONE))
    if by == "a restart":
        it.rig.files.holds = holds.Holds()
    else:
        monkeypatch.setattr(holds, "MOST_FROM_NODES", 1)
        it.outputs(b"1", b"2", b"3", b"4")
    it.delete(quick[0])
    assert it.rig.has(TWO)
    it.finish(*slow, it.outputs(TWO))
    until(lambda: not it.rig.has(ONE))
    assert it.rig.has(TWO)


@ON_DISK
@in_a_thread
def test_forgetting_old_outputs_holds_back_no_newer_file(it, monkeypatch):
    monkeypatch.setattr(holds, "MOST_FROM_NODES", 4)
    it.outputs(b"1", b"2", b"3")
    it.start()
    job = it.finish(*it.start(inputs=it.rig.tree(ONE)), it.outputs(TWO))
    it.delete(job)
    assert (it.rig.has(ONE), it.rig.has(TWO)) == (False, False)


@ON_DISK
@in_a_thread
def test_no_sweep_takes_what_a_backup_may_need(it):
    def kept():
        it.wait_for(garbage_collection.sweep(it.rig.files, gateway.checkpoints, gateway.runtime))
        return it.rig.has(ONE), gateway.checkpoints.jobs()

    gateway, job = it.rig.gateway, it.ended(ONE)
    it.rig.transfer("node").put_checkpoint(job, 1, Checkpoint(it.rig.tree(ONE), 1))
    with it.rig.files.backup.held():
        it.delete(job)
        it.rig.age()
        assert kept() == (True, [job])
    assert kept() == (False, [])


@ON_DISK
@in_a_thread
def test_a_deletion_makes_room_with_no_count_and_reads_no_list_twice(it, monkeypatch):
    files, job, read = it.rig.files, it.ended(ONE, TWO), []
    inputs = [it.rig.tree(TWO), it.rig.tree(b"bob's", who="bob")]
    it.submit(inputs=inputs[0]), it.submit("bob", inputs=inputs[1])
    it.cap("2200K")
    it.rig.upload(b"This has it count.")
    count, read_file = files.ledger.count, files.read
    monkeypatch.setattr(files.ledger, "count", lambda: read.append("everything"))
    monkeypatch.setattr(files, "read", lambda *which: read.append(which[0]) or read_file(*which))
    it.delete(job)
    it.rig.upload(THREE)
    assert read[1:] == inputs
    totals = files.ledger.totals.copy()
    count()
    assert files.ledger.totals == totals


@ON_DISK
@in_a_thread
def test_files_wait_for_the_disk_together_and_outside_the_lock(it, monkeypatch):
    job, together, close = it.ended(ONE, TWO), threading.Barrier(2, timeout=20), os.close
    waited = []

    def close_slowly(descriptor):
        if (found := os.fstat(descriptor)).st_size == MB and not found.st_nlink:
            waited.append(together.wait())
        close(descriptor)

    monkeypatch.setattr(os, "close", close_slowly)
    it.delete(job)
    assert sorted(waited) == [0, 1]


@ON_DISK
@in_a_thread
def test_a_user_sees_and_frees_only_their_own(it):
    it.ended(ONE)
    bobs = it.ended(TWO, THREE, who="bob")
    shown = it.call("bob", "GET", "/storage")
    assert ([r["user"] for r in shown["users"]], [r["job"] for r in shown["jobs"]]) == (
        ["bob"],
        [bobs],
    )
    for request in (
        ("GET", "/storage?user=ann"),
        ("POST", "/storage/delete-unused", {"user": "ann"}),
    ):
        with pytest.raises(Refused, match="only an administrator"):
            it.call("bob", *request)
    shown = it.call("admin", "GET", "/storage", limit=1)
    assert [row["user"] for row in shown["users"]] == ["bob", "ann", "admin"]
    assert ([row["job"] for row in shown["jobs"]], shown["more_jobs"]) == ([bobs], 1)


@pytest.mark.parametrize(
    "files",
    [[BIG], [BIG[: 3 * MB]], [TWO, THREE], [BIG[n : n + MB // 4] for n in range(9)]],
    ids=["direct", "single", "run", "bundle"],
)
@in_a_thread
def test_the_cap_refuses_each_kind_of_upload_until_a_job_is_deleted(it, files):
    job = it.ended(BIG[1:])
    it.cap("7M")
    for who in ({}, {"who": "node", "user": "ann"}):
        with pytest.raises(Refused, match=rf"cap of 7M.*runrig delete.* {job} \(6M\)") as refused:
            it.rig.upload(*files, **who)
        assert refused.value.cause == OVER_CAP
    assert not any(map(it.rig.has, files))
    it.rig.upload(*files, who="bob")
    it.delete(again := it.ended(BIG[1:]), job)  # What she has already takes no more room.
    assert again != job
    it.rig.upload(*files)


@in_a_thread
def test_unfinished_and_unused_uploads_count_until_they_are_deleted(it, monkeypatch):
    it.cap("7M")
    path, ann = f"/files/{manifest.digest_of(BIG)}", it.rig.connection()
    if it.rig.store:
        ann.call("POST", f"{path}/parts/1", size=len(BIG))
    else:
        ann.call("PUT", path, Raw(5 * MB, [BIG[: 5 * MB]]), size=len(BIG))
    it.rig.upload(ONE)
    with pytest.raises(Refused, match="runrig delete --unused"):
        it.rig.upload(BIG[: 3 * MB])
    assert it.call("ann", "POST", "/storage/delete-unused", {})["freed"] == 0
    monkeypatch.setattr(holds, "ABANDONED_AFTER", 0)
    assert it.call("ann", "POST", "/storage/delete-unused", {})["freed"] >= 6 * MB
    it.rig.upload(BIG[1:])


@ON_DISK
@in_a_thread
def test_logs_count_toward_the_cap_and_stop_at_it(it):
    it.cap("1200K")
    old, job, half = it.ended(ONE[: MB // 2]), it.submit(), bytes(MB // 2)
    assert not it.log(job, half).refused
    refused = it.log(job, half, len(half))
    assert refused.size == len(half)
    assert f"the largest ended jobs are {old} " in refused.refused
    assert not it.log(it.submit("bob"), half).refused
    with pytest.raises(Refused, match="cap of"):
        it.rig.upload(TWO[: MB // 2])
    it.delete(old)
    assert it.log(job, half, len(half)).size == MB


@in_a_thread
def test_a_later_user_of_a_removed_name_inherits_nothing(it):
    rig, sessions = it.rig, it.rig.gateway.sessions
    inputs, before = rig.tree(BIG), rig.gateway.accounts.user("ann")
    job = it.submit(inputs=inputs, outputs=["o"], key="k", every="1h")
    it.call("ann", "PUT", "/uploads/her-items", {"first": 1, "items": ["hers"]})
    code = sessions.new_code(before, time.time())
    retired = it.call("admin", "POST", "/users/ann/remove")["name"]
    with pytest.raises(Refused, match="a removed user had the Unix account ann"):
        it.call("admin", "POST", "/users", {"name": "ann"})
    token = it.call("admin", "POST", "/users", {"name": "ann", "account": "ann2"})
    with pytest.raises(Refused, match="no longer valid"):
        it.call("ann", "GET", "/me")
    assert (sessions.redeem(code, time.time()), token["uid"] == before.uid) == (None, False)

    rig._tokens["ann"] = token["token"]
    (old,) = it.call("admin", "GET", "/jobs")["jobs"]
    assert (old["id"], old["user"], old["state"]) == (job, retired, "cancelled")
    for attempt, words in (
        (lambda: it.call("ann", "GET", f"/jobs/{job}/logs"), f"belongs to {retired}"),
        (lambda: it.submit(input_from=[job]), f"belongs to {retired}"),
        (lambda: it.submit(inputs=inputs), "has no file"),
        (lambda: it.submit(upload="her-items", count=1), "0 items came"),
        (lambda: it.call("admin", "POST", f"/users/{retired}/enable"), "has been removed"),
        (lambda: it.call("admin", "POST", f"/users/{retired}/rotate-token"), "has been removed"),
        (lambda: it.call("admin", "POST", "/users/admin/remove"), "owns the cluster"),
        (lambda: it.call("bob", "POST", "/users/ann/remove"), "only an administrator"),
    ):
        with pytest.raises(Refused, match=words):
            attempt()
    assert (it.used()["total"], it.submit(key="k") == job) == (0, False)
    assert [each["name"] for each in it.call("admin", "GET", "/users")["users"]] == [
        *("admin", "ann", "bob")
    ]
    assert it.delete(job, who="admin")["freed"] > len(BIG)
    assert not rig.has(BIG)


@ON_DISK
@in_a_thread
def test_disabling_ends_logins_and_holds_jobs_until_enabled(it):
    def states():
        return [job["state"] for job in it.call("admin", "GET", "/jobs")["jobs"]][::-1]

    async def log_in():
        return sessions.begin(it.rig.gateway.accounts.user("ann"), time.time()).secret

    sessions = it.rig.gateway.sessions
    cookie, recurring = it.wait_for(log_in()), it.start(every="1h")
    it.submit(array="1-9"), it.submit(hold=True), it.submit("bob")
    assert sessions.find(cookie, time.time())
    it.call("admin", "POST", "/users/ann/disable")
    it.send(events.results("n", recurring[1], {0: "ok"}, end="closed"))
    until(lambda: states() == ["succeeded", "held", "held", "waiting", "held"])
    it.call("admin", "POST", "/users/ann/enable")
    assert states() == ["succeeded", "waiting", "held", "waiting", "waiting"]
    assert not sessions.find(cookie, time.time())


@ON_DISK
@in_a_thread
def test_a_deletion_leaves_a_file_that_is_going_into_a_validators_bundle(it):
    files, job = it.rig.gateway.files, it.ended(ONE)
    version = AppVersion(app="judge", platform="any", number=1, files=it.rig.tree(TWO), main="0")
    it.wait_for(it.harness.ask(AddApp(versions=(version,), user="admin")))
    it.submit(untrusted=True, validator="judge")
    wanted = ComparisonWanted(job=job + 1, task=1, answers=(), pairs=())
    stdout = Bundler(files, wanted).store([ONE])
    assert it.delete(job)["freed"] >= MB
    assert files.read(stdout.digest, None) == ONE
