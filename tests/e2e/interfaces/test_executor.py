"""`runrig.Executor` on a real cluster. tests/cluster has it on RabbitMQ."""

import itertools
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest

import runrig
from runrig.executor import launch, lazy_map, link, receiver
from runrig.executor.pickling.blobs import Blobs
from tests.support.cluster import GATE
from tests.support.paths import DATA
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED

TYPICAL = DATA / "pools" / "typical.py"


def blocked(pool, gate):
    """As the only worker's first call, it keeps the rest from being fed."""
    future = pool.submit(subprocess.call, ["sh", "-c", GATE, gate])
    until(future.running)
    return future


def python(cluster, *words):
    return subprocess.Popen(
        [sys.executable, *words],
        env=cluster.env | {"X": "inherited"},
        cwd=cluster.cwd,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_a_typical_program_prints_the_same_with_either_executor(cluster):
    outputs = []
    for kind in ("standard", "runrig"):
        with python(cluster, TYPICAL, kind) as process:
            out, err = process.communicate()
        assert process.returncode == 0, err
        outputs.append((out, [line for line in err.splitlines() if "runrig: Job" not in line]))
    assert outputs[0] == outputs[1]
    assert "hello, at exit" in outputs[1][0]


def test_a_cancelled_call_never_runs_and_many_cost_few_requests(
    executor, cluster, tmp_path, monkeypatch
):
    asked, post = [], link.Link.post
    monkeypatch.setattr(link.Link, "post", lambda s, k, p, b: asked.append(p) or post(s, k, p, b))
    with executor(1) as pool:
        first = blocked(pool, tmp_path / "go")
        futures = [pool.submit(os.mkdir, f"ran-{number}") for number in range(300)]
        until(lambda: cluster.job(pool.job)["tasks"]["total"] == 301)
        assert not first.cancel()
        assert all(future.cancel() for future in futures[5:])
        assert wait(futures[5:], timeout=0).done == set(futures[5:])
        (tmp_path / "go").touch()
    assert [future.result() for future in futures[:5]] == [None] * 5
    assert {path.name for path in tmp_path.glob("ran-*")} == {f"ran-{n}" for n in range(5)}
    assert sum(path.endswith("withdraw") for path in asked) < 150


def test_a_map_is_lazy_unless_it_is_never_begun(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_map, "WINDOW", 16)
    monkeypatch.setattr(lazy_map, "HELD_BYTES", 0)
    with executor(2) as pool:
        counter = itertools.count()
        endless = pool.map(abs, counter)
        assert list(itertools.islice(endless, 50)) == list(range(50))
        assert next(counter) <= 50 + 16
        assert list(pool.map(bytes, [20_000] * 3)) == [bytes(20_000)] * 3
        pool.map(os.mkdir, (f"ran-{number}" for number in range(100)))
        unread = pool.map(abs, iter(range(100)))
        begun = pool.map(abs, range(100))
        assert next(begun) == 0
    assert len(list(tmp_path.glob("ran-*"))) == 100
    assert (list(unread), list(begun)) == (list(range(100)), list(range(1, 100)))
    with pytest.raises(RuntimeError, match="shut down"):
        list(endless)


def test_a_map_that_times_out_and_a_shutdown_cancel_what_waits(executor, cluster, tmp_path):
    pool = executor(1)
    first = blocked(pool, tmp_path / "go")
    results = pool.map(os.mkdir, ["ran-1", "ran-2"], timeout=0.01)
    until(lambda: cluster.job(pool.job)["tasks"]["total"] == 3)
    with pytest.raises(TimeoutError):
        next(results)
    until(lambda: cluster.job(pool.job)["tasks"]["cancelled"] == 2)
    waiting, unread = pool.submit(os.mkdir, "ran-3"), pool.map(os.mkdir, itertools.repeat("ran-4"))
    pool.shutdown(wait=False, cancel_futures=True)
    assert waiting.cancelled()
    (tmp_path / "go").touch()
    assert first.result() == 0
    cluster.wait(pool.job)
    with pytest.raises(CancelledError):
        next(unread)
    assert not list(tmp_path.glob("ran-*"))


def test_a_worker_that_dies_or_times_out_costs_one_future(executor):
    with executor(1, retries=0) as pool:
        killed, after = pool.submit(signal.raise_signal, signal.SIGKILL), pool.submit(abs, -1)
        with pytest.raises(BrokenProcessPool, match="SIGKILL"):
            killed.result()
        assert after.result() == 1
    with executor(1, retries=0, time=0.1) as pool, pytest.raises(TimeoutError, match="timed out"):
        pool.submit(signal.pause).result()


@pytest.mark.parametrize(
    ("limit", "ending", "cause"),
    [
        ({"time": 1}, "time.sleep(60)", "timed out"),
        ({"memory": "100M"}, "held = b'x' * (300 << 20); time.sleep(60)", "out-of-memory"),
    ],
)
def test_a_call_that_is_killed_keeps_what_it_printed(executor, capsys, limit, ending, cause):
    source = f"import time; print('.' * 20_000); print('no newline', end=''); {ending}"
    with executor(1, retries=0, **limit) as pool, pytest.raises(BrokenProcessPool, match=cause):
        pool.submit(exec, source, {}).result()
    assert capsys.readouterr().out == "." * 20_000 + "\nno newline"


def test_prints_and_results_of_any_size_stay_apart(executor, capsys):
    sizes = list(itertools.product((0, 10, 200_000), repeat=2))
    with executor(1, initializer=print, initargs=("ready",)) as pool:
        results = pool.map(lambda pair: print(end="p" * pair[0]) or bytes(pair[1]), sizes)
        assert list(results) == [bytes(size) for _, size in sizes]
    assert capsys.readouterr().out == "ready\n" + "p" * sum(size for size, _ in sizes)


def test_log_records_reach_the_clients_handlers(executor, caplog, capsys):
    caplog.set_level(logging.INFO)
    with executor(1) as pool:
        pool.submit(logging.getLogger("app").debug, "hidden").result()
        pool.submit(logging.getLogger("app").info, "step %d", 1).result()
    assert ("app", logging.INFO, "step 1") in caplog.record_tuples
    assert "hidden" not in caplog.text
    assert "step" not in capsys.readouterr().err


def test_a_managers_object_lasts_as_long_as_the_call_that_has_it(executor):
    with multiprocessing.get_context("spawn").Manager() as manager, executor(1) as pool:
        future = pool.submit(len, manager.list("abc"))
        assert future.result() == 3


def test_libraries_are_told_the_pools_width(executor):
    assert [each._max_workers for each in (executor(37), executor(cpus=0.5))] == [37, 8]


def test_workers_that_cannot_start_fail_every_future(executor):
    with executor(initializer=lambda: print("hello") or 1 / 0) as pool:
        results = pool.map(abs, range(3))
        with pytest.raises(BrokenProcessPool, match=r"(?s)hello\nTraceback.*1 / 0.*ZeroDiv"):
            next(results)
        until(lambda: pool._session.pool.broken)
        with pytest.raises(BrokenProcessPool, match="ZeroDivisionError"):
            pool.submit(abs, 1)
    with executor(python="/no/python") as pool, pytest.raises(BrokenProcessPool, match="/no/py"):
        pool.submit(abs, 1).result()


def test_a_job_that_waits_says_why_and_can_be_cancelled_from_outside(
    executor, cluster, capsys, monkeypatch
):
    monkeypatch.setattr(receiver, "EXPLAIN_AFTER", 0)
    with executor(require={"room": "attic"}, name="hopeless") as pool:
        future = pool.submit(abs, 1)
        until(lambda: f"Job {pool.job} " in capsys.readouterr().err)
        assert cluster.job(pool.job)["name"] == "hopeless"
        cluster.call("POST", "/jobs/cancel", {"jobs": [pool.job]})
        with pytest.raises(CancelledError):
            future.result()
        with pytest.raises(BrokenProcessPool, match="cancelled by"):
            pool.submit(abs, 1)


def test_nothing_is_said_of_an_executor_that_is_between_calls(
    executor, cluster, capsys, monkeypatch
):
    asked, why = [], link.Link.why

    def once_the_call_is_over(self, job):
        cluster.call("POST", "/jobs/release", {"jobs": [job]})
        until(lambda: cluster.job(job)["tasks"]["succeeded"] == 2)
        asked.append(why(self, job))
        return asked[-1]

    with executor(1) as pool:
        pool.submit(abs, 1).result()
        capsys.readouterr()  # The first call may have waited long for a worker.
        monkeypatch.setattr(receiver, "EXPLAIN_AFTER", 0)
        monkeypatch.setattr(link.Link, "why", once_the_call_is_over)
        cluster.call("POST", "/jobs/hold", {"jobs": [pool.job]})
        assert pool.submit(abs, -2).result() == 2
        assert "runrig close" not in cluster.run("why", pool.job).out
    assert [each.reasons[0].code for each in asked] == ["open"]
    assert "Job " not in capsys.readouterr().err


def test_each_type_of_exception_is_a_cause_of_its_own(executor, cluster):
    with executor(1) as pool:
        pool.submit(int, "x")
        for key in range(5):
            pool.submit({}.pop, key)
        for number in range(3):
            pool.submit(divmod, number, 0)
    failures = cluster.get(f"/jobs/{pool.job}/statistics")["failures"]
    found = [(each["count"], each["detail"].partition(":")[0]) for each in failures]
    assert found == [(5, "KeyError"), (3, "ZeroDivisionError"), (1, "ValueError")]
    said = cluster.run("why", pool.job).out
    assert all(kind in said for _, kind in found)


def test_a_file_that_a_call_leaves_among_its_inputs_is_not_lost_silently(executor, tmp_path):
    (tmp_path / "words.txt").write_text("given")
    with executor(1, inputs=["words.txt"]) as pool:
        with pytest.raises(OSError, match=r"the call wrote out\.txt"):
            pool.submit(Path("out.txt").write_text, "it would be lost").result()
        assert pool.submit(Path("words.txt").read_text).result() == "given"


def test_a_job_that_has_closed_is_followed_by_another(executor, cluster, tmp_path):
    (tmp_path / "words.txt").write_text("given")
    setup = f"mkdir -p $RUNRIG_SETUP/bin && ln -s {sys.executable} $RUNRIG_SETUP/bin/python3"
    with executor(inputs=["words.txt"], setup=setup) as pool:
        where, folder = pool.submit(lambda: (sys.executable, os.listdir())).result()
        assert where != sys.executable
        assert {"words.txt", launch.HOME} <= set(folder)
        cluster.call("POST", f"/jobs/{(first := pool.job)}/items", {"close": True})
        assert pool.submit(Path("words.txt").read_text).result() == "given"
        assert pool.job != first
    assert [cluster.wait(job) for job in (first, pool.job)] == ["succeeded"] * 2


def test_an_idle_executor_goes_on_after_its_job_is_deleted(executor, cluster, monkeypatch):
    monkeypatch.setattr(receiver, "FORGET_AFTER", 0.05)
    monkeypatch.setattr(receiver, "FOLLOW_FOR", 0.05)
    large, forgotten, clear = os.urandom(100_000), [], Blobs.clear
    monkeypatch.setattr(Blobs, "clear", lambda blobs: forgotten.append(clear(blobs)))
    with executor(1) as pool:
        assert pool.submit(len, large).result() == len(large)
        forgotten.clear()
        until(lambda: forgotten)
        cluster.call("POST", f"/jobs/{(first := pool.job)}/items", {"close": True})
        cluster.wait(first)
        assert cluster.call("POST", "/jobs/delete", {"jobs": [first]})["jobs"] == [first]
        assert pool.submit(len, large).result() == len(large)
        assert pool.job != first


INTERRUPTED = """
import runrig, mine, os, shutil, signal
with runrig.Executor() as pool:
    shutil.rmtree("mine")
    print(pool.submit(mine.answer).result(), pool.job, flush=True)
    pool.submit(signal.pause).result()
"""


def test_a_package_that_no_node_has_works_and_ctrl_c_cancels_the_job(cluster, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("def answer():\n from .deep import IT\n return IT")
    (tmp_path / "mine/deep.py").write_text("IT = 42")
    with python(cluster, "-c", INTERRUPTED) as process:
        answer, job = process.stdout.readline().split()
        until(lambda: (t := cluster.job(job)["tasks"])["total"] == 2 and t["running"])
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate()[1]
    assert (answer, cluster.wait(job)) == ("42", "cancelled")


def test_bad_arguments_are_refused_at_once(executor):
    for options in ({"max_workers": 0}, {"memory": "2"}, {"inputs": "nothing"}, {"retries": -1}):
        with pytest.raises(ValueError, match=next(iter(options)).removesuffix("s")):
            executor(**options)
    with executor(job_class="nonesuch") as pool, pytest.raises(runrig.Refused, match="nonesuch"):
        pool.submit(abs, 1).result()
