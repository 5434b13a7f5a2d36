"""`Executor(key=...)` on a real cluster. The simulator has the cases that take time."""

import contextlib
import os
import random
import secrets
import sys
import threading
import types
from collections import Counter

import pytest

import runrig
from runrig.executor import ledger
from runrig_shared.errors import Refused
from tests.e2e.interfaces.test_executor import pytestmark, python  # noqa: F401
from tests.support.paths import DATA
from tests.support.waiting import until

CELL = """
import os, secrets, time
from dataclasses import dataclass

@dataclass
class Draw:
    value: str
    padding: bytes = b""

def draw(size=0):
    return Draw(secrets.token_hex(), b"x" * size)

def read(draws):
    assert all(isinstance(each, Draw) for each in draws)
    return [each.value for each in draws]

def wait_for(path, value=None):
    while not os.path.exists(path):
        time.sleep(0.02)
    return value
"""


@pytest.fixture
def run(executor, monkeypatch):
    """Gives an executor with the test's key, and the functions of a cell that has just been run."""
    key = secrets.token_hex(8)

    def start(*args, **options):
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        exec(CELL, vars(main))
        return executor(*args, key=key, **options), main

    start.key = key
    return start


@pytest.mark.long
def test_a_script_that_is_killed_halfway_carries_on_and_an_edited_one_runs_all(cluster, tmp_path):
    (script := tmp_path / "study.py").write_text((DATA / "pools" / "study.py").read_text())
    (log := tmp_path / "started").touch()

    def started():
        return Counter(map(int, log.read_text().split()))

    def live():
        return cluster.get("/jobs", state=["waiting", "running"])["jobs"]

    @contextlib.contextmanager
    def running():
        with python(cluster, script) as process:
            try:
                yield process
            finally:
                process.kill()

    with running():
        until(lambda: 100 in started() and live()[0]["tasks"]["succeeded"] == 100)
    script.write_text(f"# It was killed once.\n{script.read_text()}")
    with running() as process:
        # The first job still has a running call, and the second has begun those that waited.
        until(lambda: [bool(job["tasks"]["running"]) for job in live()] == [True, True])
        (tmp_path / "go").touch()
        assert process.communicate()[0] == f"200 {sum(n**2 for n in range(200))}\n"
    assert started() == Counter(range(200))
    script.write_text(script.read_text().replace("number**EXPONENT", "number**EXPONENT + 1"))
    with running() as process:
        assert process.communicate()[0] == f"200 {sum(n**2 + 1 for n in range(200))}\n"
    assert started() == Counter([*range(200)] * 2)


def test_equal_calls_match_in_order_and_only_successes_are_kept(run, tmp_path):
    def study(draws, **options):
        pool, cell = run(**options)
        with pool:
            missing = pool.submit(os.path.getsize, "data")
            drawn = list(pool.map(cell.draw, [20_000] * draws))
            assert all(type(each) is cell.Draw and len(each.padding) == 20_000 for each in drawn)
        return [each.value for each in drawn], missing.exception() or missing.result()

    first, error = study(2)
    assert isinstance(error, FileNotFoundError)
    (tmp_path / "data").touch()
    second, size = study(3)
    assert (second[:2], len(set(second)), size) == (first, 3, 0)
    assert study(1, resume=False)[0][0] not in second
    assert set(study(3)[0]).isdisjoint(second)


@pytest.mark.long
def test_a_call_always_has_the_present_values_of_its_parents(run, executor):
    def study(draws):
        pool, cell = run()
        with pool, executor() as keyless:
            parents = [pool.submit(cell.draw, size) for size in (0, 20_000)]
            parents += [pool.options(memory="300M").submit(cell.draw, 1) for _ in range(draws)]
            outsider = keyless.submit(cell.draw)
            readers = [
                (pool.submit(cell.read, parents), parents),
                (pool.submit(cell.read, [outsider, parents[0]]), [outsider, parents[0]]),
                (keyless.submit(cell.read, parents), parents),
            ]
            for reader, taken in readers:
                assert reader.result() == [each.result().value for each in taken]
            return readers[0][0].result(), pool.submit(random.choices, readers[0][0], k=99).result()

    first = study(1)
    assert study(1) == first
    assert study(2)[0][:3] == first[0]


def test_a_run_can_be_deleted_once_no_other_needs_its_values(run, executor, cluster, tmp_path):
    def study():
        pool, cell = run(1)
        with pool:
            drawn = pool.submit(cell.draw, 400_000)
            value = drawn.result().value
        cluster.wait(pool.job)
        return pool.job, value, drawn, cell

    def delete(*jobs):
        return cluster.call("POST", "/jobs/delete", {"jobs": jobs})

    first, value, *_ = study()
    second, again, drawn, cell = study()
    assert again == value
    with pytest.raises(Refused, match=f"job {second}, which shows its results as cached"):
        delete(first)
    with executor(1) as other:
        gate = other.submit(cell.wait_for, "go")
        reader = other.submit(cell.wait_for, "go", [gate, drawn])
        until(lambda: reader.address)
        with pytest.raises(Refused, match=f"job {other.job}, which depends on it and has not"):
            delete(first, second)
        (tmp_path / "go").touch()
        assert reader.result()[1].value == value
    cluster.wait(other.job)
    delete(second)
    third, again, *_ = study()
    assert again == value
    assert delete(first, third)["freed"] > 400_000
    assert study()[1] != value


def test_a_call_is_the_same_whether_or_not_its_parent_has_ended(run, tmp_path):
    def study(waits):
        pool, cell = run(1)
        with pool:
            parent = pool.submit(cell.wait_for, "go", 1)
            if waits:
                parent.result()
            child = pool.submit(os.urandom, parent)
            (tmp_path / "go").touch()
        return child.result(), child.key

    assert study(waits=False) == study(waits=True)


def test_detached_calls_go_on_and_no_other_user_sees_the_key(
    run, cluster, new_user, tmp_path, monkeypatch
):
    monkeypatch.setattr(ledger, "MAX_SENT", 2)
    monkeypatch.setattr("runrig.executor.lazy_map.WINDOW", 4)
    pool, cell = run(1)
    with pool:
        gate = pool.submit(cell.wait_for, "go")
        pool.map(cell.draw, [0] * 20)
        pool.submit(cell.draw, threading.Lock())
        with pytest.raises(runrig.Error, match=r"not every call could be sent.*cannot pickle"):
            pool.detach()
    with pytest.raises(runrig.Error, match="detached"):
        gate.result()
    assert cluster.job(job := pool.job)["tasks"]["total"] == 21
    (tmp_path / "go").touch()
    assert cluster.wait(job) == "succeeded"
    pool, cell = run()
    with pool:
        assert len({each.value for each in pool.map(cell.draw, [0] * 20)}) == 20
    assert cluster.job(pool.job)["cached"] == 20
    token = new_user()[1]["RUNRIG_TOKEN"]
    assert run.key not in str(cluster.call("GET", f"/jobs/{job}", token=token))


def test_a_cell_that_is_run_again_takes_the_place_of_its_old_executor(run, tmp_path):
    old, cell = run(1)
    stale = old.submit(cell.wait_for, "go", 1)
    until(stale.running)
    new, cell = run(1)
    again = new.submit(cell.wait_for, "go", 1)
    with pytest.raises(runrig.Error, match="a later executor of this process has the key"):
        stale.result()
    (tmp_path / "go").touch()
    assert again.result() == 1


@pytest.mark.long
def test_stopping_a_rejoined_call_stops_the_original(run, cluster):
    old, cell = run(1)
    until(old.submit(cell.wait_for, "never").running)
    new, cell = run(1)
    again = new.submit(cell.wait_for, "never")
    until(lambda: again.address)
    assert again.stop()
    assert cluster.wait(old.job, timeout=30) == "cancelled"


def test_bad_keys_are_refused(executor, cluster):
    for options in ({"key": ""}, {"key": "a\nb"}, {"key": "k" * 300}, {"key": ["a"]}):
        with pytest.raises(runrig.BadInput, match="key"):
            executor(**options)
    with pytest.raises(runrig.BadInput, match="resume needs key"):
        executor(resume=False)
    with pytest.raises(RuntimeError, match="key="):
        executor().detach()
    body = {"command": ["true"], "worker": True, "function": True, "open": True}
    job = cluster.call("POST", "/jobs", body | {"executor_key": "k"})["id"]
    with pytest.raises(Refused, match="one call key for each item"):
        cluster.call("POST", f"/jobs/{job}/items", {"items": ["a"]})
