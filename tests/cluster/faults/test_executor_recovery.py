"""Maps on RabbitMQ, with workers, services and agents killed under them."""

import os
import random
import signal

import pytest

import runrig
from tests.conftest import WITH_BROKER
from tests.support.waiting import lines_of, until

ITEMS, STUCK = 3000, 500


@WITH_BROKER
@pytest.mark.long
def test_a_map_survives_a_killed_worker_and_a_killed_orchestrator(on_broker, tmp_path):
    cluster = on_broker()
    cluster.join("node", "--cpus", 2)

    def square(number, stuck=STUCK, note=str(tmp_path / "stuck")):
        if number == stuck and not os.path.exists(note):
            with open(note, "w") as file:
                print(os.getpid(), file=file)
            signal.pause()
        return number * number

    def numbers():
        """The kills come from inside the map, so that it is under way."""
        for number in range(ITEMS):
            if number == STUCK + 100:
                os.kill(int(until(lambda: lines_of(tmp_path / "stuck"))[0]), signal.SIGKILL)
            if number == ITEMS // 2:
                os.kill(cluster.pids("orchestrator")[0], signal.SIGKILL)
            yield number

    with runrig.Client(home=cluster.home.path) as client, runrig.Executor(2, client=client) as pool:
        # With this window, the stuck item has been sent before the first kill is due.
        results = pool.map(square, numbers(), buffersize=400)
        assert list(results) == [number * number for number in range(ITEMS)]
    assert cluster.wait(pool.job) == "succeeded"
    assert cluster.job(pool.job)["tasks"]["total"] == ITEMS


@WITH_BROKER
@pytest.mark.long
def test_large_values_survive_a_killed_gateway_and_a_killed_agent(on_broker):
    cluster = on_broker()
    cluster.join("node", "--cpus", 2)
    given = [random.Random(seed).randbytes(300_000 * (1 + seed % 5)) for seed in range(60)]

    with runrig.Client(home=cluster.home.path) as client, runrig.Executor(2, client=client) as pool:
        reversals = (pool.submit(lambda data: data[::-1], data) for data in given)
        results = pool.map(lambda data: data + b"!", reversals, buffersize=16)
        for number, (data, result) in enumerate(zip(given, results, strict=True)):
            is_right = result == data[::-1] + b"!"
            assert is_right, number
            if number == 5:
                os.kill(cluster.pids("gateway")[0], signal.SIGKILL)
            if number == 30:
                cluster.agents["node"].kill()
                cluster.agents["node"].wait()
                cluster.start_agent("node")
    assert cluster.wait(pool.job) == "succeeded"
