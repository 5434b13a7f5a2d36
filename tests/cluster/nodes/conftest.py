"""A cluster whose only node cannot see the submitter's folder."""

import subprocess

import pytest

from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def far_cluster(broker, tmp_path_factory):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    with Cluster(tmp_path_factory.mktemp("ship")) as cluster:
        cluster.run(
            "up", "--broker", broker.broker_url, "--broker-api", broker.broker_api_url, "--no-agent"
        )
        (laptop := cluster.folder / "laptop").mkdir()
        hiding = f'mount -t tmpfs empty {laptop} && exec "$@"'
        cluster.join("far", "--cpus", 2, prefix=["unshare", "--mount", "sh", "-c", hiding, "sh"])
        yield cluster
        assert not cluster.faults()


@pytest.fixture
def laptop(far_cluster, tmp_path):
    """The cluster, in a new folder that its node cannot see."""
    far_cluster.cwd = far_cluster.folder / "laptop" / tmp_path.name
    far_cluster.cwd.mkdir()
    return far_cluster
