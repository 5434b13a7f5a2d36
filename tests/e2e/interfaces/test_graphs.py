"""Futures as arguments, and calls with needs of their own, on a real cluster."""

import operator
import os
import pickle
import random
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import pytest

import runrig
from runrig.executor import link
from runrig_shared import limits
from runrig_shared.errors import Refused
from tests.e2e.interfaces.test_executor import blocked, python
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED


def make_node():
    """A closure travels by value, so the workers need not import this module."""

    def node(number, kind, *args, **kwargs):
        if kind == "raise":
            raise ValueError(number)
        text = __import__("hashlib").sha256(repr((number, args, kwargs)).encode()).hexdigest()
        return text * 200 if kind == "large" else text

    return node


def arrange(shape, parents):
    """Give the arguments that hold these parents in one of several ways."""
    nested = {"a": [tuple(parents[:1]), {"b": parents[1:]}], "again": parents[:1]}
    keywords = {f"k{place}": each for place, each in enumerate(parents)}
    return [(parents, {}), ([parents], {}), ([nested], {}), ([], keywords)][shape]


def test_random_graphs_give_what_a_serial_evaluation_does(executor):
    node, seen = make_node(), set()
    with executor(2) as pool:
        pools = [pool, pool, pool.options(max_workers=1)]
        for seed in range(6):
            rng, futures, values, causes = random.Random(seed), [], [], []
            for number in range(40):
                chosen = rng.sample(range(number), min(number, rng.choice([0, 1, 1, 2, 3])))
                kinds = ["small", "large", "raise", "unpicklable"]
                (kind,), shape = rng.choices(kinds, [40, 6, 2, 1]), rng.randrange(4)
                if futures and rng.random() < 0.05:  # Some parents have ended already.
                    wait(futures)
                args, kwargs = arrange(shape, [futures[each] for each in chosen])
                given = threading.Lock() if kind == "unpicklable" else kind
                futures.append(rng.choice(pools).submit(node, number, given, *args, **kwargs))
                roots = set().union(*(causes[each] for each in chosen))
                if kind == "unpicklable" or (kind == "raise" and not roots):
                    roots = {number}
                args, kwargs = arrange(shape, [values[each] for each in chosen])
                values.append(None if roots else node(number, kind, *args, **kwargs))
                causes.append(roots)
            for future, value, roots in zip(futures, values, causes, strict=True):
                seen.add(type(future.exception()))
                if roots:
                    assert any(future.exception() is futures[n].exception() for n in roots), seed
                else:
                    assert future.result() == value, seed
    assert seen == {type(None), ValueError, TypeError}


def test_a_value_that_is_passed_on_comes_to_the_client_only_if_it_is_asked_for(
    executor, tmp_path, monkeypatch
):
    sizes, follow, values = [], link.Link.follow, link.Link.values

    def counting(*args, **query):
        for page in follow(*args, **query):
            sizes.extend(len(each or b"") for each in page.stdouts)
            yield page

    monkeypatch.setattr(link.Link, "follow", counting)
    monkeypatch.setattr(
        link.Link, "values", lambda *a: (sizes.append(len(d)) or d for d in values(*a))
    )
    with executor(1) as pool:
        blocked(pool, tmp_path / "go")
        large = pool.submit(os.urandom, 1 << 20)
        lengths = pool.map(len, [large] * 3)
        until(lambda: large.address)
        (tmp_path / "go").touch()
        assert list(lengths) == [1 << 20] * 3
    assert large.done()
    assert sum(sizes) < 1000
    assert len(large.result()) == 1 << 20
    assert large.result() is large.result()


def test_large_values_stay_on_the_node_that_made_them_and_others_are_fetched(executor, cluster):
    with executor(1) as pool:
        parts = [pool.submit(os.urandom, size) for size in (20_000, 300_000, 5 << 20)]
        whole = b"".join(each.result() for each in parts)
        cached = list(cluster.home.agent.glob(f"cache/{pool.job}.*"))
        before = {path: path.stat().st_ino for path in cached}
        assert len(before) == len(parts)
        assert pool.submit(b"".join, parts).result() == whole
        assert {path: path.stat().st_ino for path in cached} == before
        assert len(list(cluster.home.agent.glob(f"cache/{pool.job}.*"))) == len(parts) + 1
        for path in cached:  # A write breaks the seal.
            path.write_bytes(bytes(path.stat().st_size))
        assert pool.submit(b"".join, parts).result() == whole


@pytest.mark.long
def test_small_values_travel_with_a_call_that_takes_megabytes_of_them(executor, cluster):
    before = set(cluster.home.path.rglob("content/*/*"))
    with executor(1) as pool:
        parts = [pool.submit(os.urandom, 8000) for _ in range(600)]
        joined = pool.submit(b"".join, parts)
    assert joined.result() == b"".join(each.result() for each in parts)
    assert 0 < len(set(cluster.home.path.rglob("content/*/*")) - before) < 70  # The worker's own.


@pytest.mark.long
def test_calls_reach_the_cluster_however_many_are_ready(executor):
    """A request that waited for room in the backlog would hold up every cancel."""
    pool, count = executor(1), limits.BACKLOG + 10_000
    pause = pool.submit(abs, 600)
    pause.result()
    pool.map(time.sleep, [pause] * count, buffersize=2 * count)
    pool._session.send_all()
    until(lambda: len(pool._session.pool.ledger.sent) == count and not pool._session.pool.posting)


def test_a_cancelled_call_fails_its_children_and_no_others(executor, cluster, tmp_path):
    pool = executor(1)
    first = blocked(pool, tmp_path / "go")
    chain = [pool.submit(abs, first)]
    chain += (pool.submit(abs, chain[-1]) for _ in range(2000))
    spare = [pool.submit(operator.add, chain[3], number) for number in range(20)]
    until(lambda: spare[-1].address)
    assert "2,021 calls waiting for the values" in cluster.run("why", pool.job).stdout.decode()
    assert not chain[0].running()
    assert all(each.cancel() for each in spare[:10])  # That is a burst.
    assert chain[5].cancel()
    with pytest.raises(CancelledError, match="among the arguments was cancelled"):
        chain[-1].result()
    (tmp_path / "go").touch()
    assert [each.result() for each in spare[10:]] == list(range(10, 20))
    last = cluster.get(f"/jobs/{pool.job}/tasks", first=2001, limit=1)["tasks"][0]
    assert last["outcome"] == "dependency-failed"
    assert last["detail"] == f"it depends on task 7 of job {pool.job}, which was cancelled"


def test_what_cannot_travel_is_named(executor, cluster, new_user, monkeypatch):
    monkeypatch.chdir("/")  # The other user's account must be able to enter it.
    with executor(1) as pool, ThreadPoolExecutor() as threads:
        own = pool.submit(abs, -1)
        errors = [
            pool.submit(max, 1, threading.Lock()).exception(),
            pool.submit(dict, lock=[threading.Lock()]).exception(),
            pool.submit(abs, threads.submit(abs, 1)).exception(),
            pool.submit(lambda: own.result()).exception(),
        ]
        assert errors[0].__notes__ == ["Runrig could not pickle argument 2 of this call."]
        assert "argument 'lock'" in errors[1].__notes__[0]
        assert "is not a runrig.Executor's" in str(errors[2])
        assert "only among a call's arguments" in str(errors[3])
        token = new_user()[1]["RUNRIG_TOKEN"]
        with runrig.Client(own.login.url, token) as client, runrig.Executor(client=client) as other:
            with pytest.raises(pickle.PicklingError, match="a future of another login to http"):
                other.submit(abs, own).result()
            assert other.submit(abs, -2).result() == 2
            assert own.result() == 1
            for parent, refusal in [(pool.job, "belongs to"), (other.job, "from before item 0")]:
                body = {"items": ["x"], "parents": [[0, parent, 2]]}
                with link.Link(client._session.login) as api, pytest.raises(Refused, match=refusal):
                    api.connection.call("POST", f"/jobs/{other.job}/items", body)
        with pytest.raises(Refused, match="belongs to"):
            cluster.call("POST", f"/files/results/{pool.job}/1", user=new_user()[0])
        for route in ("/files/values/find", "/files/values/read"):
            with pytest.raises(Refused, match="belongs to"):
                cluster.call("POST", route, {"tasks": [[pool.job, 1]]}, user=new_user()[0])


SCRIPT = """
import dataclasses, runrig
SCALE = 3

@dataclasses.dataclass
class Model:
    step: object
    def apply(self, number): return self.step(number) + OFFSET

def triple(number): return SCALE * number
OFFSET = 1
def fit(): return [Model(triple), lambda number: number + SCALE]
def use(made): return made[0].apply(5), made[1](5)

with runrig.Executor(1) as one, runrig.Executor(1) as other:
    print(other.submit(use, one.submit(fit)).result())
"""


def test_a_value_brings_the_classes_and_functions_that_it_refers_to(cluster):
    with python(cluster, "-c", SCRIPT) as process:
        out, err = process.communicate()
    assert out == "(16, 8)\n", err


def test_calls_with_other_needs_join_the_graph_and_end_with_the_pool(executor, cluster):
    with executor(1, env={"KEPT": "yes"}) as pool:
        name = pool.submit(str, "RUNRIG_CPUS")
        wide = pool.options(cpus=2, memory="200M")
        assert pool.options(memory="200M", cpus=2) is wide
        cpus = [each.submit(os.getenv, name) for each in (pool, wide)]
        both = pool.submit(list, [*cpus, wide.submit(os.getenv, "KEPT")])
        with pytest.raises(TypeError, match="'gpu': it takes max_workers, cpus"):
            pool.options(gpu=1)
        with pytest.raises(runrig.BadInput, match="memory"):
            pool.options(memory="much")
    assert both.result() == ["1", "2", "yes"]
    assert [cluster.wait(each.job) for each in (pool, wide)] == ["succeeded"] * 2
    for refused in (pool.options, lambda: wide.submit(abs, 1)):
        with pytest.raises(RuntimeError, match="after shutdown"):
            refused()
