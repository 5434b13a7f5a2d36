import os
import secrets

import pytest
from hypothesis import settings

from runrig_shared.bus.amqp import AmqpBus
from runrig_shared.bus.memory import MemoryBus
from tests.support.broker import running_broker
from tests.support.cluster import Cluster
from tests.support.harness import Harness

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests that share a costly fixture go to one worker, so that it is made once.
WITH_BROKER = pytest.mark.xdist_group("broker")


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root, to run tasks under other accounts")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(params=["memory", pytest.param("rabbitmq", marks=WITH_BROKER)])
def bus(request):
    if request.param == "memory":
        return MemoryBus()
    return AmqpBus(request.getfixturevalue("broker").broker_url, secrets.token_hex(4))


@pytest.fixture
async def harness(bus):
    async with Harness(bus) as started:
        yield started


@pytest.fixture
def own_cluster(tmp_path):
    """A home with nothing running in it yet."""
    with Cluster(tmp_path) as cluster:
        yield cluster
        assert not cluster.faults()
