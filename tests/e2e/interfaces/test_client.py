"""`runrig.Client` against a real cluster. The transport plays no part in it."""

import dataclasses
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import runrig
from runrig_shared.net.http import Connection
from tests.support.cluster import GATE
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

# Answers with its item, and with an error for the item `bad`.
ECHO = """echo '{"ready": true}'; while read -r line; do
case "$line" in *'"bad"'*) key=error;; *) key=result;; esac
printf '%s\\n' "${line%%\\"item\\"*}\\"$key\\"${line#*\\"item\\"}"; done"""


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with runrig.Client(home=cluster.home.path) as made:
        yield made


@pytest.fixture
def requests(monkeypatch):
    """Each that is made, as its method and path. `lose` holds some whose answers then go astray."""

    class Requests(list):
        lose = ()

    made, call = Requests(), Connection.call

    def spied(self, method, path, *body, **query):
        made.append(f"{method} {path}")
        answer = call(self, method, path, *body, **query)
        if len(made) in made.lose:
            raise runrig.Unreachable("the answer was lost")
        return answer

    monkeypatch.setattr(Connection, "call", spied)
    return made


def fields(answer):
    return dataclasses.asdict(answer)


@ON_EMBEDDED
def test_one_task_takes_a_request_to_submit_and_one_to_wait(client, requests):
    Path("here").touch()
    handler = signal.getsignal(signal.SIGINT)
    job = client.submit(["test", "-f", "here"]).wait()
    assert signal.getsignal(signal.SIGINT) is handler
    assert (job.state, job.counts.succeeded) == ("succeeded", 1)
    assert [request for request, _ in itertools.groupby(requests)] == [
        "POST /jobs",
        f"GET /jobs/{job.id}/wait",
    ]


@ON_EMBEDDED
def test_a_job_has_the_fields_of_show_and_can_be_changed(client, cluster, caplog):
    first = client.submit(["true"], hold=True)
    job = client.submit(
        ["echo", "{index}", "{typo}"],
        array=range(0, 10, 2),
        gpus=1,
        time=timedelta(minutes=5),
        memory=1 << 27,
        env={"A": 1},
        inherit_env="none",
        after=first,
        hold=True,
    )
    assert "{typo} is left as it is" in caplog.text
    shown = cluster.job(job.id)
    assert fields(job.counts) == shown.pop("tasks")
    shown["class_"] = shown.pop("class")
    assert {name: getattr(job, name) for name in shown} == shown
    assert (job.indices, job.time, job.memory, job.gpus) == ("0-8:2", 300, 1 << 27, 1)
    assert (job.env, job.after) == ({"A": "1"}, [first.id])
    assert client.jobs("held", limit=2) == [first, job] == [first, client.job("last")]
    assert [fields(task) for task in job.tasks()] == cluster.tasks(job.id)

    with pytest.raises(TimeoutError, match="still held"):
        job.wait(0.01)
    assert job.why().reasons[0].code == "held"
    assert (job.update(time="none", priority=3).time, job.priority) == (None, 3)
    assert (job.release().state, job.hold().state) == ("waiting", "held")
    assert [task.index for task in job.cancel(range(5)).tasks("cancelled")] == [0, 2, 4]
    with pytest.raises(runrig.Failed, match="was cancelled"):
        job.cancel().wait(check=True)
    with pytest.raises(runrig.Refused) as refused:
        client.job(10**9)
    assert refused.value.code == "not-found"
    with pytest.raises(runrig.BadInput, match="16M or more"):
        client.submit(["true"], memory=4)


@ON_EMBEDDED
def test_output_is_streamed_and_a_failure_is_retried(client, tmp_path):
    job = client.submit(["sh", "-c", f"echo begun; {GATE}; cat mended >&2", "go"])
    pieces = job.stream_logs(follow=True)
    assert next(pieces) == b"begun\n"
    (tmp_path / "go").touch()
    assert not list(pieces)
    assert job.wait().state == "failed"
    (tmp_path / "mended").write_text("now\n")
    again = job.retry(only="exit", memory="100M").wait(check=True)
    assert (again.retry_of, again.logs(stderr=True)) == (job.id, b"now\n")


@ON_EMBEDDED
def test_threads_share_a_client(client):
    def echo(number):
        return int(client.submit(["echo", number]).wait().logs())

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(echo, range(12))) == list(range(12))


@ON_EMBEDDED
def test_results_line_up_with_items_as_they_come(client):
    job = client.submit(["sh", "-c", ECHO], worker=True, open=True, items=["a", "bad"])
    results = job.results(default=None)
    assert [next(results), next(results)] == ["a", None]
    large = "é" * 20_000
    assert list(job.add([large, "bad", 5])) == [3, 4, 5]
    job.close()
    assert list(results) == [large, None, "5"]
    assert job.wait().state == "failed"
    with pytest.raises(runrig.Failed, match=rf"item 2 of job {job.id} .*exit: bad"):
        list(job.results())

    rows = client.submit(["sh", "-c", ECHO], worker=True, open=True, columns=["a", "b"])
    rows.add([{"b": 2, "a": 1}])
    assert list(rows.close().results()) == [{"a": "1", "b": "2"}]
    with pytest.raises(runrig.BadInput, match="use logs"):
        next(client.submit(["true"], hold=True).results())


@ON_EMBEDDED
def test_an_iterator_is_held_back_by_the_backlog(client, caplog):
    caplog.set_level("INFO", "runrig")
    job, drawn = client.submit(["true"], open=True, backlog=3, hold=True), itertools.count(1)
    with ThreadPoolExecutor(1) as threads:
        adding = threads.submit(job.add, drawn)
        try:
            until(lambda: "its backlog of 3 items" in caplog.text)
        finally:
            total = client.job(job.id).cancel().counts.total
        error = adding.exception()
    assert 3 <= total < 6
    assert next(drawn) <= total + 8
    assert error.code == "conflict"
    assert error.__notes__ == [f"Job {job.id} took {total} items, as 1-{total}."]


@ON_EMBEDDED
def test_an_item_does_not_wait_for_the_next_and_a_lost_answer_doubles_none(client, requests):
    job, caller = client.submit(["true"], open=True, hold=True), threading.current_thread()

    def slowly():
        yield "a"
        until(lambda: client.job(job.id).counts.total == 1)
        assert threading.current_thread() is caller
        yield "b"
        raise KeyError("its own")

    with pytest.raises(KeyError) as raised:
        job.add(slowly())
    assert raised.value.__notes__ == [f"Job {job.id} took 2 items, as 1-2."]

    requests.clear()
    requests.lose = (2, 3)
    assert job.add(["c", "d"]).indices == "3-4"
    assert requests[1:] == [f"POST /jobs/{job.id}/items"] * 3
    assert [task.item for task in job.tasks()] == list("abcd")


def test_a_cluster_is_administered_and_its_restart_is_ridden_out(own_cluster, tmp_path):
    cluster, go = own_cluster, tmp_path / "go"
    cluster.run("up", "--cpus", 1)
    with runrig.Client(home=cluster.home.path) as client, ThreadPoolExecutor(2) as threads:
        try:
            job = client.submit(["sh", "-c", f"echo a; {GATE}; echo b", go], chdir=tmp_path)
            pieces = job.stream_logs(follow=True)
            assert next(pieces) == b"a\n"
            idle = runrig.Client(home=cluster.home.path)
            assert idle.job(job.id) == job
            waiting, reading = threads.submit(job.wait), threads.submit(b"".join, pieces)
            cluster.run("restart")
        finally:
            go.touch()
        assert (waiting.result().state, reading.result()) == ("succeeded", b"b\n")
        with idle:  # its connection was to the gateway that has gone
            assert idle.jobs() == [job]

        (node,) = client.nodes()
        assert fields(node).keys() == {*cluster.nodes()[node.name], "used", "jobs", "reservation"}
        assert client.drain_node(node.name, reason="disk").reason.endswith("disk")
        assert client.resume_node(node.name).state != "draining"
        with pytest.raises(runrig.Refused, match="embedded"):
            client.invite_node(expires=timedelta(hours=1))
        assert "gateway" in [service.name for service in client.status().services]

        alice = client.add_user("alice", team="red")
        assert alice.token not in repr(alice)
        assert dataclasses.replace(alice, token=None) in client.users()
        with runrig.Client(client.status().url, alice.token, home=tmp_path / "none") as hers:
            assert hers.rotate_token().token != alice.token
            assert hers.jobs() == []
            client.disable_user("alice")
            with pytest.raises(runrig.Refused):
                hers.jobs()
            assert not client.enable_user("alice").disabled

        text = '[classes.normal]\ndefault = true\n[classes.own]\npolicy = "reserve"\n'
        applied = client.apply_config(text=text)
        assert client.config(applied.version).config["classes"]["own"]["policy"] == "reserve"
        assert client.shares().version == applied.version
        until(lambda: [row.user for row in client.usage(since=timedelta(2), by="user")])

        (tmp_path / "app.sh").write_text("#!/bin/sh\necho $1\n")
        (tmp_path / "app.sh").chmod(0o755)
        (version,) = client.add_app("say", tmp_path / "app.sh", platform="any", version=3)
        assert client.apps("say") == [version]
        assert client.submit(["hello"], app="say").wait().logs() == b"hello\n"
        assert [each.state for each in client.deprecate_app("say", version=3)] == ["deprecated"]

        assert client.inject([{"type": "list-nodes", "body": {"ask": "me.1"}}]) == 1
        until(lambda: any(e["body"]["ask"] == "me.1" for e in client.events(type="nodes-listed")))
        with pytest.raises(runrig.Refused, match="no node absent"):
            client.remove_node("absent")
