"""One suite, run on both transports. Either way the cluster has 4 CPUs, and 1G for each."""

import itertools

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import until

_USER_NUMBERS = itertools.count()


@pytest.fixture(
    scope="package",
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("embedded", "rabbitmq")
    ],
)
def shared_cluster(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp(request.param)) as cluster:
        if request.param == "embedded":
            cluster.run("up", "--cpus", 4, "--memory", "4G", "--shared-account")
        elif request.param == "s3":
            store = request.getfixturevalue("seaweed")
            offer = ("--cpus", 4, "--memory", "4G", "--shared-account")
            cluster.run("up", *offer, "--files", "s3://lab/shared", env=store.env)
        else:
            cluster.run("up", "--broker", "local", "--no-agent")
            cluster.env["AGENTS_OWN"] = "secret"
            for name in ("one", "two"):
                cluster.join(name, "--cpus", 2, "--memory", "2G", "--shared-account")
            del cluster.env["AGENTS_OWN"]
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
def new_user(cluster):
    """Adds a user. Gives their name, and the environment that makes commands theirs."""

    def add(**fields):
        name = f"user-{next(_USER_NUMBERS):06}"
        return name, {
            "RUNRIG_TOKEN": cluster.call("POST", "/users", {"name": name, **fields})["token"]
        }

    return add
