"""Many separate jobs in one request."""

import mmap
import signal
import sys
import threading
import traceback

import pytest

import runrig
from runrig.api import connection
from runrig.api.connection import Api
from runrig.client import batches
from runrig.files import uploads
from runrig_shared import limits
from runrig_shared.files.trees import reading
from runrig_shared.home import read_login
from tests.support.transports import ON_EMBEDDED, ON_RABBITMQ
from tests.support.waiting import until


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.chdir(cluster.cwd)
    with runrig.Client(*read_login(cluster.home.owner_login)[:2]) as client:
        yield client


def test_each_job_has_its_own_options_over_the_common_ones(client, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    say = ["sh", "-c", "echo $INHERITED $WORD"]
    own = [{"command": say, "env": {"WORD": "own"}}, {"command": say, "inherit_env": "none"}]
    jobs = client.submit_many([say, *own, {"command": say, "array": "1-2"}], env={"WORD": "common"})
    assert [job.wait().logs() for job in jobs] == [
        b"yes common\n",
        b"yes own\n",
        b"common\n",
        b"yes common\n" * 2,
    ]


def test_jobs_that_follow_one_another_in_a_slot_get_nothing_of_each_other(client, cluster):
    script = 'echo $RUNRIG_JOB_ID $RUNRIG_TASK_INDEX $0 ${OWN-none}; head -c "$1" /dev/zero'
    own = [{}, {"env": {"OWN": "set"}}, {}, {"stdout": "job-{job}.out"}, {}] * 12
    sizes = [20_000 if n % 7 == 0 else 0 for n in range(len(own))]
    jobs = client.submit_many(
        {"command": ["sh", "-c", script, n, sizes[n]], **each} for n, each in enumerate(own)
    )
    for n, (job, each) in enumerate(zip(jobs, own, strict=True)):
        assert job.wait().state == "succeeded"
        printed = job.logs()
        if "stdout" in each:
            assert not printed
            printed = (cluster.cwd / f"job-{job.id}.out").read_bytes()
        word = "set" if "env" in each else "none"
        assert printed == f"{job.id} 1 {n} {word}\n".encode() + bytes(sizes[n])


def test_jobs_with_files_follow_one_another_and_each_has_only_its_own(client, cluster):
    def jobs():
        for n in range(40):
            (cluster.cwd / "rewritten").write_text(str(n))
            (cluster.cwd / f"in{n}").write_text("own")
            script = f"ls; cat rewritten > out{n}; touch out{n - 1}"
            files = {"input": ["rewritten", f"in{n}"], "output": f"out{n}"}
            yield {"command": ["sh", "-c", f'{script}; basename "$PWD" >&2'], **files}

    ended = client.wait(client.submit_many(jobs()), check=True)
    for n, job in enumerate(ended):
        assert job.logs().split() == [b"in%d" % n, b"rewritten"]
        job.fetch(folder := cluster.cwd / f"fetched{n}")
        assert {path.name: path.read_text() for path in folder.iterdir()} == {f"out{n}": str(n)}
    allocations = {job.logs(stderr=True).partition(b".")[0] for job in ended}
    assert len(allocations) < len(ended)  # A slot's name begins with its allocation's.


@ON_EMBEDDED
def test_a_large_input_is_read_once_unless_a_generator_may_change_it(client, cluster, monkeypatch):
    read, hash_file = [], reading.hash_file
    monkeypatch.setattr(reading, "hash_file", lambda *given: read.append(1) or hash_file(*given))
    monkeypatch.setattr(uploads, "AT_REST", -1)
    (large := cluster.cwd / "large").write_bytes(b"a" * (5 << 20))
    first_byte = ["head", "-c1", "large"]

    def printed(jobs):
        return b"".join(job.logs() for job in client.wait(client.submit_many(jobs, input="large")))

    def through_a_mapping():
        with open(large, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            for mapped[0] in b"xyz":
                yield first_byte

    assert (printed([first_byte] * 3), len(read)) == (b"aaa", 1)
    assert printed(through_a_mapping()) == b"xyz"


@ON_RABBITMQ
def test_many_jobs_are_described_waited_for_and_cancelled_together(client, monkeypatch):
    monkeypatch.setattr(connection, "MAX_DESCRIBED", 2)
    monkeypatch.setattr(connection, "JOBS_AT_ONCE", 2)
    ran = client.submit_many([["true"], ["false"], {"command": ["true"], "array": "1-2"}])
    assert [job.state for job in client.wait(ran)] == ["succeeded", "failed", "succeeded"]
    with pytest.raises(runrig.Failed, match=f"Job {ran[1].id} failed"):
        client.wait(ran, check=True)
    large = ["true", *["x" * 100_000] * 8]  # Only three of these fit in one answer.
    held = client.submit_many([large] * 4, hold=True)
    stuck = client.submit_many([["true"]] * 12, cpus=999)
    after = client.submit(["true"], after=stuck[0])
    until(lambda: stuck[-1].why().reasons[0].code == "too-big")
    waiting, unknown = [*held, *stuck, after], after.id + 99
    for at_once in (2, limits.MAX_DESCRIBED):
        monkeypatch.setattr(connection, "MAX_DESCRIBED", at_once)
        found = list(client.describe([unknown, *reversed(waiting), *ran]))
        assert [each.job.id for each in found] == [job.id for job in (*ran, *waiting)]
    assert [each.task and each.task.exit_code for each in found[:4]] == [0, 1, None, None]
    codes = [None] * 3 + ["held"] * 4 + ["too-big"] * 12 + ["dependency"]
    assert [each.waits_for for each in found] == codes
    assert (found[3].job.command, found[3].job.env, found[7].job.cpus) == (large, {}, 999)
    with pytest.raises(TimeoutError, match=f"job {held[0].id} is still held"):
        client.wait([*ran, *waiting], timeout=0.1)
    with pytest.raises(runrig.Refused, match=f"there is no job {unknown}"):
        client.wait([ran[0], unknown])
    assert {job.state for job in client.cancel(job.id for job in waiting)} == {"cancelled"}


def test_a_command_joins_a_job_that_has_followed_others(client, cluster):
    waits = ["sh", "-c", "echo began; exec sleep 60"]
    *_, job = client.submit_many([["true"]] * 30 + [waits])
    until(job.logs)
    done = cluster.run("exec", job.id, "--", "printenv", "RUNRIG_JOB_ID")
    assert done.stdout == b"%d\n" % job.id
    job.cancel()


def test_more_than_a_batch_are_taken_in_order(client):
    count = limits.MAX_BATCH + 1
    jobs = client.submit_many(
        ({"command": ["true"], "name": f"n{n}"} for n in range(count)), hold=True
    )
    assert [job.name for job in jobs] == [f"n{n}" for n in range(count)]
    assert [job.id - jobs[0].id for job in jobs] == list(range(count))
    jobs[0].cancel()  # so that the fixture's one page of cancellations covers the rest


def test_a_batch_is_taken_whole_or_not_at_all(client):
    last = client.submit(["true"]).id
    with pytest.raises(runrig.Refused, match=r"job 2 of the batch: .*nowhere"):
        client.submit_many([["true"], {"command": ["true"], "class_": "nowhere"}])
    assert client.job("last").id == last


def test_a_job_finds_a_parent_in_the_batch_before_and_a_refusal_counts_that_batch(
    client, monkeypatch
):
    monkeypatch.setattr(batches, "JOBS", 2)
    jobs = [
        ["true"],
        ["true"],
        {"command": ["true"], "after": "last"},
    ]
    _, parent, child = client.submit_many(jobs)
    assert list(child.wait().refresh().after) == [parent.id]
    for bad in ({"command": []}, {"command": ["true"], "class_": "nowhere"}):
        with pytest.raises(runrig.Error) as raised:
            client.submit_many([["true"], ["true"], bad, ["true"], ["true"]])
        assert raised.value.__notes__ == ["The first 2 jobs had been submitted."]
    assert client.job("last").id == child.id + 4


def test_an_interrupt_counts_the_batch_that_is_under_way(client, monkeypatch):
    post, main, handled = Api.post, threading.get_ident(), threading.Event()

    def interrupt(*_):
        handled.set()
        raise KeyboardInterrupt

    def is_waiting():
        frames = traceback.walk_stack(sys._current_frames()[main])
        return any(frame.f_code.co_qualname == "_Sender.wait" for frame, _ in frames)

    def post_after_an_interrupt(*arguments):
        until(is_waiting)
        signal.pthread_kill(main, signal.SIGUSR1)
        handled.wait(5)
        return post(*arguments)

    monkeypatch.setattr(batches, "JOBS", 2)
    monkeypatch.setattr(Api, "post", post_after_an_interrupt)
    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            client.submit_many([["true"]] * 4)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert raised.value.__notes__ == ["The first 2 jobs had been submitted."]


def test_a_key_makes_a_job_once_however_often_it_comes(cluster, request):
    one, other = ({"command": ["true"], "key": f"{request.node.name}{n}"} for n in (1, 2))
    first = cluster.call("POST", "/batches", {"jobs": [one, one]})["jobs"]
    again = cluster.call("POST", "/batches", {"jobs": [other, one]})["jobs"]
    assert [job["created"] for job in first + again] == [True, False, True, False]
    assert first[0]["id"] == first[1]["id"] == again[1]["id"] != again[0]["id"]


@ON_EMBEDDED
def test_a_jobs_own_field_replaces_the_common_one_and_null_removes_it(cluster):
    common = {"command": ["true"], "retries": 2, "hold": True}
    body = {"common": common, "jobs": [{}, {"retries": 1}, {"retries": None}]}
    made = [job["id"] for job in cluster.call("POST", "/batches", body)["jobs"]]
    assert [cluster.job(job)["retries"] for job in made] == [2, 1, 0]
    cluster.call("POST", "/jobs/cancel", {"jobs": made})


@ON_EMBEDDED
def test_wait_explains_the_first_failures_and_names_the_rest(client, cluster):
    first, *_, last = jobs = client.cancel(client.submit_many([["true"]] * 23, hold=True))
    lines = cluster.run("wait", f"{first.id}-{last.id}", status=1).err.splitlines()
    assert lines[-1] == f"3 more jobs did not succeed: {jobs[20].id}-{last.id}."
    assert len(lines) == 21
