import os
import secrets

import pytest
from click.testing import CliRunner
from hypothesis import settings

from runrig.cli.group import runrig
from runrig_shared.bus.amqp import AmqpBus
from runrig_shared.bus.memory import MemoryBus
from tests.support.cluster import Cluster
from tests.support.harness import Harness
from tests.support.programs.broker import running_broker
from tests.support.programs.postgres import running_postgres
from tests.support.programs.seaweed import running_seaweed

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # With no keys, boto3 would ask the network.

collect_ignore = ["comparing", "pythons", "slurm"]  # Each has a make target of its own.

# Tests that share a costly fixture go to one worker, so that it is made once.
WITH_BROKER = pytest.mark.xdist_group("broker")


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root, to run tasks under other accounts")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with running_seaweed(tmp_path_factory.mktemp("seaweed")) as store:
        yield store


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
def on_broker(own_cluster, broker):
    """Starts `own_cluster` on the shared broker, with no agent."""

    def up(*options, node_timeout="60s"):
        (own_cluster.folder / "runrig.toml").write_text(f'cluster.node_timeout = "{node_timeout}"')
        urls = ("--broker", broker.broker_url, "--broker-api", broker.broker_api_url)
        urls += ("--broker-mqtt", broker.nodes_mqtt_url)
        own_cluster.run("up", *urls, "--no-agent", "--config", "runrig.toml", *options)
        return own_cluster

    return up


@pytest.fixture
def own_cluster(tmp_path):
    """A home with nothing running in it yet."""
    with Cluster(tmp_path) as cluster:
        yield cluster
        assert not cluster.faults()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The command line in this process, in an empty folder, with no cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNRIG_HOME", str(tmp_path / "home"))
    for name in ("RUNRIG_URL", "RUNRIG_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words: CliRunner().invoke(
        runrig, words, prog_name="runrig", catch_exceptions=False
    )
