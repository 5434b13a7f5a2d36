"""An executor in a notebook: how things show, what is printed, and interrupts."""

import gc
import itertools
import re
import signal
import socket
import sys
from concurrent.futures import as_completed, wait
from functools import partial

import pytest

import runrig
from runrig.client import display
from runrig.executor import pool as pools
from tests.support import kernel as kernels
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import TIMEOUT, until

pytestmark = ON_EMBEDDED

MARKUP = "<img src=x onerror=alert(1)>"

START = """
import os, runrig, time, warnings
from concurrent.futures import as_completed
def held(name):
    print("began")
    while not os.path.exists(name): time.sleep(0.01)
    warnings.warn("odd")
    return name
pool = runrig.Executor(2)
"""


@pytest.mark.long
def test_a_kernel_gets_prints_and_tables_and_goes_on_after_interrupts(cluster, tmp_path):
    with kernels.started(tmp_path, cluster.env) as kernel:
        kernel.value(START)
        assert kernel.value("pool.submit(abs, -1).result()") == "1"
        printed, value, _ = kernel.run(
            "future = pool.submit(held, 'go'); future.result()",
            on_print=lambda text: (tmp_path / "go").touch(),
        )
        assert re.match(r"began\n.*UserWarning: odd\n +warnings.warn", printed)
        assert value["text/plain"] == "'go'"
        for cell in ("pool", "future", "runrig.Client().job(pool.job)"):
            assert f"/jobs/{kernel.value('pool.job')}" in kernel.value(cell, "text/html")

        (module := tmp_path / "edited.py").write_text("def version(): return 1")
        kernel.value("%load_ext autoreload\n%autoreload 2\nfrom edited import version")
        assert kernel.value("pool.submit(version).result()") == "1"
        module.write_text("def version(): return 2")
        assert kernel.value("pool.submit(version).result()") == "2"

        for waiting in (
            "pool.submit(held, 'never').result()",
            "list(pool.map(held, ['never']))",
            "list(as_completed([pool.submit(held, 'never')]))",
            "pool.submit(held, 'never')\nwhile True: pool.submit(len, os.urandom(5 << 20))",
        ):
            assert kernel.run(waiting, lambda text: kernel.interrupt())[2] == "KeyboardInterrupt"
            assert kernel.value("pool.stop(); list(pool.map(abs, [-1, -2]))") == "[1, 2]"
        kernel.value("pool.shutdown()")


def interrupted_at(step, action):
    """Press Ctrl-C at the given one of the places where Python looks for it, if there is one."""
    steps = itertools.count()

    def count(frame, event, _):
        if event in ("call", "c_return") and next(steps) == step:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(count)
        action()
    except KeyboardInterrupt:
        return True
    except RuntimeError as error:  # Python's own `Condition.wait` may end so, with its lock free.
        return isinstance(error.__context__, KeyboardInterrupt) or pytest.fail(repr(error))
    finally:
        sys.setprofile(None)
    return next(steps) > step


def two_calls(pool):
    return [pool.submit(abs, 1), pool.submit(abs, 2)]


# Each prepares the action that is then interrupted.
ACTIONS = {
    "submit": lambda pool: lambda: pool.submit(len, [bytes(100_000)]).result(),
    "map": lambda pool: lambda: list(pool.map(abs, iter([1, 2]))),
    "as_completed": lambda pool: partial(list, as_completed(two_calls(pool))),
    "wait": lambda pool: partial(wait, two_calls(pool)),
    "cancel": lambda pool: pool.submit(abs, 1).cancel,
}


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("action", ACTIONS)
def test_an_interrupt_at_any_point_leaves_the_pool_usable(executor, monkeypatch, action):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    monkeypatch.setattr(pools, "BURST_GAP", 0)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        pool, step = executor(1), 0
        assert pool.submit(abs, -1).result() == 1
        while interrupted_at(step, ACTIONS[action](pool)):
            assert pool.submit(abs, -1).result(TIMEOUT) == 1, step
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            step += 1
        assert step > 10
        until(lambda: not re.search("running|waiting", repr(pool)))
        pool.shutdown()
        gc.collect()
    finally:
        signal.signal(signal.SIGINT, before)


def test_tables_show_progress_and_links_and_keep_text_as_text(executor, cluster):
    def fail():
        raise ValueError(MARKUP)

    with executor(1, name=MARKUP) as pool:
        assert "0 of 0" in pool._repr_html_()
        wait(futures := [pool.submit(abs, 1), pool.submit(fail), pool.submit(abs, (n for n in ()))])
        paused = pool.submit(signal.pause)
        until(paused.running)
        job = pool.job
        assert "1 of 3 succeeded, 1 failed, 1 running" in repr(pool)
        assert repr(paused) == f"<runrig future of pause: running, task 3 of job {job}>"
        with runrig.Client(home=cluster.home.path) as client:
            shown = [each._repr_html_() for each in (pool, futures[1], client.job(job))]
        paused.stop()
    assert "stopped" in paused._repr_html_()
    assert "cannot pickle" in futures[2]._repr_html_()
    for html in shown:
        assert "<img" not in html
        assert "&lt;img" in html
        assert "<progress" in html
        (link,) = re.findall('href="(.*?)"', html)
        assert link.removesuffix("?task=2") == f"{cluster.get('/status')['url']}/jobs/{job}"


def test_a_job_shows_as_it_is_now_or_else_as_it_was(cluster, monkeypatch):
    monkeypatch.setattr(display, "PATIENCE", 0.1)
    with runrig.Client(home=cluster.home.path) as client, socket.socket() as silent:
        job, login = client.submit(["true"], hold=True), client._session.login
        silent.bind(("127.0.0.1", 0))
        url = f"http://user:password@127.0.0.1:{silent.getsockname()[1]}"
        client._session.login = login._replace(url=url)
        refused = job._repr_html_()
        silent.listen()
        assert job._repr_html_() == refused
        assert "held, when the cluster last answered" in refused
        assert "password" not in refused

        monkeypatch.undo()
        client._session.login = login
        client.job(job.id).cancel()
        assert "0 of 1 succeeded, 1 cancelled" in job._repr_html_()
