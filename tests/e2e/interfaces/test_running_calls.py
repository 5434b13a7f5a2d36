"""An executor's calls while they run: what they print, and stopping them."""

import logging
import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import CancelledError
from pathlib import Path

import psutil
import pytest

from runrig.executor import link
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED


def run(pool, source, **names):
    """`wait()` waits for a file named go. The workers cannot import this module."""
    start = "import logging, os, subprocess, sys, time, warnings\n"
    start += "def wait():\n while not os.path.exists('go'): time.sleep(0.01)\n"
    return pool.submit(exec, start + source, names)


@pytest.fixture
def shown(capsys):
    """Returns all that has been printed so far."""
    texts = ["", ""]

    def read():
        texts[:] = map(str.__add__, texts, capsys.readouterr())
        return tuple(texts)

    return read


@pytest.mark.parametrize("size", [5, pytest.param(20_000, marks=pytest.mark.long)])
def test_prints_records_and_warnings_come_once_while_the_call_runs(
    executor, cluster, shown, caplog, size
):
    source = """
print("é" * size)
subprocess.run("echo child; echo childs error >&2", shell=True)
logging.getLogger("app").error("step %d", 1)
warnings.warn("odd", FutureWarning)
print("loading", end="")
wait()
print(" done")
"""
    out = "é" * size + "\nchild\nloading"
    with warnings.catch_warnings(record=True, action="always") as caught, executor(1) as pool:
        future = run(pool, source, size=size)
        until(lambda: shown() == (out, "childs error\n") and caught)
        assert not future.done()
        Path("go").touch()
        future.result()
        assert shown() == (f"{out} done\n", "childs error\n")
    assert caplog.record_tuples == [("app", logging.ERROR, "step 1")]
    assert [(each.category, str(each.message)) for each in caught] == [(FutureWarning, "odd")]
    stored = cluster.run("logs", pool.job, "--stderr").out
    assert stored.startswith("é" * size + "\n")
    assert stored.endswith("}]\nloading done\n")


def test_the_two_streams_keep_their_order_and_each_call_may_warn(executor, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    with warnings.catch_warnings(action="default"), executor(1) as pool:
        run(pool, "for n in range(200): print(n, file=[sys.stdout, sys.stderr][n % 2])").result()
        for _ in range(2):
            with pytest.warns(UserWarning, match="again"):
                pool.submit(lambda: warnings.warn("again", stacklevel=1)).result()
    assert capsys.readouterr().out.split() == list(map(str, range(200)))


def test_calls_share_one_request_and_not_their_lines(executor, shown, monkeypatch):
    asked, call = set(), link.Link.call
    monkeypatch.setattr(
        link.Link, "call", lambda *a, **q: asked.add(a[3].split("/")[-1]) or call(*a, **q)
    )
    monkeypatch.delattr(link.Link, "output")
    source = "print(n, 'began'); print(n, end=' '); wait(); print('ended')"
    with executor(2, cpus=0.5) as pool:
        for n in range(2):
            run(pool, source, n=n)
        until(lambda: shown()[0].count("began") == 2)
        Path("go").touch()
    assert sorted(shown()[0].splitlines()) == ["0 began", "0 ended", "1 began", "1 ended"]
    assert asked <= {"jobs", "items"}


def test_a_chunk_that_the_client_missed_is_fetched(executor, shown, monkeypatch):
    follow = link.Link.follow

    def forgetful(*args, **query):
        for page in follow(*args, **query):
            if page.printed and not page.printed[0].offset:
                del page.printed[0]
                Path("go").touch()
            yield page

    monkeypatch.setattr(link.Link, "follow", forgetful)
    with executor(1) as pool:
        future = run(pool, "print('one'); wait(); print('two'); time.sleep(60)")
        until(lambda: shown()[0] == "one\ntwo\n")
        assert future.stop()
    assert shown()[0] == "one\ntwo\n"


@pytest.mark.long
def test_each_attempt_prints_for_itself(executor, shown):
    source = "if os.path.exists('go'): print('second')\nelse: print('first'); wait(); os._exit(1)"
    with executor(1) as pool:
        run(pool, source)
        until(lambda: shown()[0])
        Path("go").touch()
    assert shown()[0] == "first\nsecond\n"


SLEEPER = "print(os.getpid(), subprocess.Popen(['sleep', '60']).pid); time.sleep(60)"


def sleeping(pool, shown):
    future = run(pool, SLEEPER)
    until(lambda: shown()[0])
    return future, [int(each) for each in shown()[0].split()]


def test_a_stopped_call_ends_its_processes_and_no_other_call(executor, cluster, shown):
    with executor(2, cpus=0.5) as pool:
        other = run(pool, "wait()")
        future, pids = sleeping(pool, shown)
        waiting, after = pool.submit(os.mkdir, "ran"), pool.submit(abs, -1)
        assert not future.cancel()
        assert waiting.stop()
        assert future.stop()
        assert not any(map(psutil.pid_exists, pids))
        with pytest.raises(CancelledError):
            future.result(0)
        Path("go").touch()
        assert (other.result(), after.result()) == (None, 1)
        assert not after.stop()
        assert future.stop()
    assert not Path("ran").exists()
    tasks = cluster.get(f"/jobs/{pool.job}/tasks")["tasks"]
    assert [(each["state"], each["attempts"]) for each in tasks[:2]] == [
        ("succeeded", 1),
        ("cancelled", 1),
    ]


def test_a_pool_stops_all_its_calls_and_takes_more(executor, shown):
    with executor(1) as pool:
        future, pids = sleeping(pool, shown)
        waiting, results = pool.submit(signal.pause), pool.map(time.sleep, [60] * 3)
        pool.stop()
        assert not any(map(psutil.pid_exists, pids))
        assert isinstance(future.exception(0), CancelledError)
        assert waiting.cancelled()
        with pytest.raises(CancelledError):
            next(results)
        assert pool.submit(subprocess.call, "true").result() == 0


def test_terminating_the_workers_ends_the_pool(executor, cluster, shown):
    with executor(1) as pool:
        future, pids = sleeping(pool, shown)
        pool.terminate_workers()
        until(lambda: not any(map(psutil.pid_exists, pids)))
        assert isinstance(future.exception(0), CancelledError)
        with pytest.raises(RuntimeError, match="shutdown"):
            pool.submit(abs, 1)
    assert cluster.wait(pool.job) == "cancelled"
