"""A cluster over two network namespaces: TLS, and programs that span them."""

import json
import shutil
import subprocess
import sys

import pytest

from runrig_agent.membership import Membership
from runrig_shared.net.tokens import JoinToken
from tests.support.cluster import Cluster
from tests.support.net.machines import two_machines
from tests.support.paths import ROOT
from tests.support.programs.conda import installed
from tests.support.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.xdist_group("two machines")]

MPI_SUM = ROOT / "tests/support/mpi_sum.py"


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """The server is a node too."""
    with (
        two_machines() as prefixes,
        Cluster(tmp_path_factory.mktemp("server")) as server,
        Cluster(tmp_path_factory.mktemp("remote")) as remote,
    ):
        server.prefix, remote.prefix = prefixes
        listen = ("--listen", "0.0.0.0", "--advertise", "192.0.2.1")
        server.run("up", "--broker", "local", *listen, "--cpus", 1)
        token = server.run("node", "invite").out.strip()
        start_far(remote, "--join", token, "--name", "far", "--cpus", 1, "--label", "place=far")
        until(lambda: sum(node["connected"] for node in server.json("nodes")) == 2)
        yield server, remote
        assert not server.faults()


def start_far(remote, *options):
    remote.agents["far"] = remote.start("agent", "--work-dir", "far", *options)


def test_another_machine_joins_and_submits_over_tls_and_nothing_is_open_without_it(machines):
    server, remote = machines
    url, ports = (
        server.json("status")["url"],
        json.loads(server.home.settings.read_text())["ports"],
    )
    assert url == f"https://192.0.2.1:{ports['gateway']}"
    listening = subprocess.run(
        [*server.prefix, "ss", "-Hltn"], capture_output=True, text=True
    ).stdout
    addresses = {line.split()[3] for line in listening.splitlines()}
    beyond = {each for each in addresses if not each.startswith(("127.0.0.1:", "[::1]:"))}
    assert beyond == {f"0.0.0.0:{ports[name]}" for name in ("gateway", "amqps", "mqtt")}

    token = JoinToken.parse(server.run("node", "invite").out)
    assert "its authority differs" in remote.refused(
        "agent", "--join", token._replace(fingerprint="0" * 64)
    )
    user = server.run("user", "add", "alice").out.strip()
    done = remote.run(
        "run",
        "--sandbox",
        "--require",
        "place=far",
        "--",
        "printenv",
        "RUNRIG_NODE",
        env={"RUNRIG_URL": url, "RUNRIG_TOKEN": user},
    )
    assert done.out == "far\n"
    assert Membership.load(remote.folder / "far").broker.startswith("amqps://")

    public = server.run("node", "invite", "--public").out
    remote.start("agent", "--join", public, "--name", "desk", "--work-dir", "desk")
    until(lambda: ("desk", True) in [(n["name"], n["connected"]) for n in server.json("nodes")])
    assert Membership.load(remote.folder / "desk").broker.startswith("mqtts://")

    assert "in the clear" in remote.refused("login", url.replace("https", "http"), "--token", user)
    bare, _, fingerprint = user.partition(".")
    assert "certificate" in remote.run("login", url, "--token", bare, status=3).err
    remote.run("login", url, "--token", bare, "--fingerprint", fingerprint)
    assert remote.run("logs", "last").out == "far\n"


def test_mpirun_spans_them_without_ssh_and_outlives_the_restart_of_an_agent(machines, tmp_path):
    server, remote = machines
    mpirun, library = shutil.which("mpirun"), "libmpi.so.40"
    if not mpirun:
        mpirun, library = (installed("openmpi") / each for each in ("bin/mpirun", f"lib/{library}"))
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    env |= {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp",
    }  # they share memory, unlike real ones
    program = (sys.executable, MPI_SUM, library, tmp_path / "go")
    job = server.submit("--nodes", 2, "--", mpirun, *program, env=env)
    until(lambda: len(list(tmp_path.glob("go.?"))) == 2 or server.json("show", job)["ended"])
    nodes = [rank["node"] for rank in server.json("tasks", job)[0]["ranks"]]
    hosts = ",".join("192.0.2.2" if node == "far" else "192.0.2.1" for node in nodes)
    for rank, node in enumerate(nodes):
        words = ("exec", job, "--rank", rank, "--", "printenv", "RUNRIG_NODE", "RUNRIG_HOSTS")
        assert server.run(*words).out.split() == [node, hosts]
    remote.agents["far"].kill()
    remote.agents["far"].wait()
    (tmp_path / "go").touch()
    start_far(remote)
    server.run("wait", job)
    lines = server.run("logs", job).out.splitlines()
    assert sorted(lines) == [f"{rank} {node} 11" for rank, node in enumerate(nodes)]
