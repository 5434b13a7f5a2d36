"""A cluster like the one on which Slurm was recorded, with the commands on its PATH."""

import os
import shutil

import pytest

import runrig
from tests.slurm.invocations import FIRST_JOB
from tests.support.cluster import Cluster
from tests.support.waiting import until

CONFIG = """
resources.db = 2
notify.mail = "json://127.0.0.1:1"
"""


def pytest_collection_modifyitems(items):
    """Snakemake mostly sleeps between its looks, so the other worker does the rest meanwhile."""
    items.sort(key=lambda item: "test_snakemake_reports" not in item.name)


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        (cluster.folder / "runrig.toml").write_text(CONFIG)
        cluster.run("up", "--broker", "local", "--no-agent", "--config", "runrig.toml")
        cluster.join("node1", "--cpus", 4, "--memory", "4G", "--label", "fast=true")
        cluster.run("slurm", "install", "bin")
        cluster.env["PATH"] = f"{cluster.folder / 'bin'}:{os.environ['PATH']}"
        with runrig.Client(home=cluster.home.path) as client:
            client.submit_many([["true"]] * (FIRST_JOB - 1), hold=True, inherit_env="none")
        cluster.run("cancel", "all")
        yield cluster


@pytest.fixture
def cluster(shared_cluster, tmp_path):
    shared_cluster.cwd = tmp_path
    yield shared_cluster

    def live():
        return shared_cluster.get("/jobs", state=["waiting", "held", "running"])["jobs"]

    shared_cluster.call("POST", "/jobs/cancel", {"jobs": [job["id"] for job in live()]})
    until(lambda: not live())
    assert not shared_cluster.faults()


@pytest.fixture
def two_nodes(cluster):
    """Open MPI 5 needs the second to have a host name of its own, which only root can give."""
    named = ("unshare", "--uts", "sh", "-c", 'hostname node2 && exec "$@"', "sh")
    offer = ("--cpus", 2, "--memory", "1G", "--resource", "scratch=2048")
    agent = cluster.join("node2", *offer, prefix=named if os.geteuid() == 0 else ())
    yield cluster
    cluster.run("node", "drain", "node2")
    agent.terminate()
    agent.wait()
    cluster.run("node", "remove", "node2")
    shutil.rmtree(cluster.folder / "node2")
