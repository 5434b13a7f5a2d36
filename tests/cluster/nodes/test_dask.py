"""Dask's collections, on two nodes that each have a temporary folder of their own."""

import itertools
import os
import subprocess
import time

import pytest

import runrig
from tests.support.cluster import Cluster
from tests.support.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.long, pytest.mark.xdist_group("broker")]


def collections():
    import dask.array
    import dask.bag
    import dask.dataframe
    import pandas

    x = dask.array.random.default_rng(0).integers(9, size=(800, 400), chunks=400)
    rows = pandas.DataFrame({"key": [f"k{n % 13}" for n in range(2000)], "value": range(2000)})
    frame = dask.dataframe.from_pandas(rows, npartitions=6)
    numbers = dask.bag.from_sequence(range(300), npartitions=6)
    return [
        dask.delayed(sum)([dask.delayed(lambda n: n * n)(n) for n in range(40)]),
        dask.delayed(list)((x.T @ x).sum(axis=0)),
        numbers.map(lambda n: n + 1).foldby(lambda n: n % 7, max),
        dask.delayed(sorted)(numbers.groupby(lambda n: n % 5).starmap(lambda k, v: (k, sorted(v)))),
        dask.delayed(dict)(frame.groupby("key").value.median()),
        frame.merge(frame, on="key").value_x.sum(),
    ]


def test_each_kind_of_collection_gives_what_it_gives_locally(broker, tmp_path):
    import dask

    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    (scratch := tmp_path / "scratch").mkdir()
    hiding = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs own {scratch} && exec "$@"', "sh"]
    with Cluster(tmp_path) as cluster, dask.config.set(temporary_directory=str(scratch)):
        cluster.run(
            "up", "--broker", broker.broker_url, "--broker-api", broker.broker_api_url, "--no-agent"
        )
        for name in ("one", "two"):
            cluster.join(name, "--cpus", 1, prefix=hiding)
        with (
            runrig.Client(home=cluster.home.path) as client,
            runrig.Executor(client=client) as pool,
        ):
            nodes = pool.map(
                lambda _: time.sleep(0.1) or os.getpid(), itertools.count(), buffersize=9
            )
            seen = set()
            until(lambda: seen.add(next(nodes)) or len(seen) == 2)
            nodes.close()
            for each in collections():
                assert dask.compute(each, scheduler=pool) == dask.compute(each, scheduler="sync")
            for each in collections()[3:5]:
                with dask.config.set(pool=pool), pytest.raises(runrig.BadInput, match="scheduler="):
                    each.compute(scheduler="threads")
            with pytest.raises(ZeroDivisionError):
                dask.delayed(divmod)(1, 0).compute(scheduler=pool)
        assert not cluster.faults()
