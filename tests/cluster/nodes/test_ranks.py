"""Tasks over three real agents: their ranks, their files and their contracts."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.conftest import WITH_BROKER
from tests.support.cluster import GATE, Cluster
from tests.support.paths import ROOT
from tests.support.waiting import is_running, lines_of, until

pytestmark = WITH_BROKER

NODES = ("a", "b", "c")
LU = ROOT / "examples/lu"
CONFIG = 'contracts = { migration_cost = "0.2s", max_migrations = 1 }'

# Rank 0 hears from each of the others, at the address and port that torch.distributed would use.
MEET = """
import os, socket, time
env = os.environ
where, rank = (env["MASTER_ADDR"], int(env["MASTER_PORT"])), env["RUNRIG_RANK"]
assert (env["RANK"], env["WORLD_SIZE"]) == (rank, env["RUNRIG_NODES"])
print(rank, env["RUNRIG_NODE"], env["RUNRIG_HOSTS"], len(env["RUNRIG_PORTS"].split(",")))
if rank == "0":
    with socket.create_server(where) as server:
        print(*sorted(server.accept()[0].recv(9).decode() for _ in range(2)))
else:
    while (link := socket.socket()).connect_ex(where):
        time.sleep(0.02)
    link.sendall(rank.encode())
"""


def options_of(node):
    address = f"127.0.0.{NODES.index(node) + 1}"
    return "--cpus", 1, "--memory", "1G", "--shared-account", "--address", address


@pytest.fixture(scope="module")
def three(broker, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("ranks")) as cluster:
        (cluster.folder / "runrig.toml").write_text(CONFIG)
        urls = ("--broker", broker.broker_url, "--broker-api", broker.broker_api_url)
        cluster.run("up", *urls, "--no-agent", "--schedulers", 3, "--config", "runrig.toml")
        for name in NODES:
            cluster.join(name, *options_of(name))
        yield cluster


@pytest.fixture
def cluster(three, tmp_path):
    three.cwd = tmp_path
    yield three
    live = three.get("/jobs", state=["waiting", "running"])["jobs"]
    three.call("POST", "/jobs/cancel", {"jobs": [job["id"] for job in live]})
    for job in live:
        three.wait(job["id"])
    assert not three.faults()


def nodes_of(cluster, job):
    return [rank["node"] for rank in cluster.tasks(job)[0]["ranks"]]


def test_ranks_know_each_other_and_meet(cluster):
    job = cluster.submit("--nodes", 3, "--", sys.executable, "-c", MEET)
    assert cluster.wait(job) == "succeeded"
    nodes = nodes_of(cluster, job)
    hosts = ",".join(f"127.0.0.{NODES.index(node) + 1}" for node in nodes)
    first, *others = (f"{rank} {node} {hosts} 3" for rank, node in enumerate(nodes))
    assert cluster.run("logs", job).out.splitlines() == [first, "1 2", *others]
    assert cluster.run("logs", job, "--rank", 2).out == f"{others[1]}\n"
    assert sorted(nodes) == list(NODES)


def test_one_rank_that_fails_stops_all_and_they_are_retried_together(cluster, tmp_path):
    script = """
        echo $$ >> pids.$RUNRIG_ATTEMPT
        [ $RUNRIG_ATTEMPT = 2 ] && exit
        [ $RUNRIG_RANK = 1 ] || exec sleep 600
        until [ $(wc -l < pids.1) = 3 ]; do sleep 0.02; done; exit 9"""
    failed = cluster.run("run", "--nodes", 3, "--", "sh", "-c", script, status=9)
    job = cluster.get("/jobs")["jobs"][0]["id"]
    said = cluster.run("why", job).out + failed.err
    assert f"rank 1 on {nodes_of(cluster, job)[1]}: it exited with status 9" in said
    assert not any(is_running(int(pid)) for pid in lines_of(tmp_path / "pids.1"))
    (tmp_path / "pids.1").unlink()
    cluster.run("run", "--nodes", 3, "--retries", 1, "--", "sh", "-c", script)
    assert len(lines_of(tmp_path / "pids.2")) == 3


@pytest.mark.parametrize("files", [(), ("--input", "given", "--output", "out")])
def test_a_prepared_rank_outlives_its_agent_while_its_peers_start(cluster, tmp_path, files):
    def prepared():
        events = [each for each in cluster.get("/events")["events"] if each["at"] >= began]
        reports = [each["body"] for each in events if each["type"] == "results-reported"]
        return {each["node"] for each in reports if "prepared" in each["results"][0]["outcomes"]}

    (tmp_path / "given").write_text("x")
    script, began = f"echo >> {tmp_path}/started; touch out", time.time()
    job = cluster.submit("--hold", "--nodes", 3, "--no-requeue", *files, "--", "sh", "-c", script)
    cluster.agents["c"].send_signal(signal.SIGSTOP)
    try:
        cluster.call("POST", "/jobs/release", {"jobs": [job]})
        until(lambda: len(prepared()) == 2)
        cluster.agents["a"].kill()
        cluster.agents["a"].wait()
    finally:
        cluster.agents["c"].send_signal(signal.SIGCONT)
    until(lambda: len(lines_of(tmp_path / "started")) == 2)
    cluster.start_agent("a", *options_of("a"))
    assert cluster.wait(job) == "succeeded"
    assert len(lines_of(tmp_path / "started")) == 3


def test_none_starts_until_all_have_their_files_and_each_ones_outputs_are_kept(cluster, tmp_path):
    (tmp_path / "given").write_text("x")
    setup = f"echo >> {tmp_path}/setups; [ $RUNRIG_NODE != c ] || sh -c '{GATE}' {tmp_path}/go"
    script = f"touch {tmp_path}/started; [ $RUNRIG_RANK = 2 ] || echo $(cat given)$RANK > out"
    files = ("--input", "given", "--output", "out", "--setup", setup)
    job = cluster.submit("--nodes", 3, "--array", "1-2", *files, "--", "sh", "-c", script)
    until(lambda: len(lines_of(tmp_path / "setups")) == 3)
    assert "starting" in cluster.refused("exec", job, "true")
    assert not (tmp_path / "started").exists()
    (tmp_path / "go").touch()
    assert cluster.wait(job) == "succeeded"
    cluster.run("fetch", job, "--to", "got")
    got = tmp_path / "got"
    assert {str(path.relative_to(got)): path.read_text() for path in got.rglob("out")} == {
        f"{task}/{folder}out": f"x{rank}\n"
        for task in (1, 2)
        for rank, folder in enumerate(("", "rank-1/"))
    }
    each = ("--after-each", job, "--input-from", job)
    assert cluster.run("run", *each, "cat", "out", "rank-1/out").out == "x0\nx1\n" * 2
    gathering = ("--input-from", f"{job}:all", "cat", "all/1/out", "all/2/rank-1/out")
    assert cluster.run("run", *gathering).out == "x0\nx1\n"


def test_a_rank_starts_processes_on_the_others_as_their_own_account(cluster):
    user = cluster.call("POST", "/users", {"name": "stranger"})
    script = """
        $RUNRIG_RSH 1 'echo $RUNRIG_RANK $(id -u); exit 5'; echo $? $(id -u)
        $RUNRIG_RSH elsewhere true; echo $?"""
    words = ("run", "--sandbox", "--nodes", 2, "--first-rank-only", "--", "sh", "-c", script)
    done = cluster.run(*words, env={"RUNRIG_TOKEN": user["token"]})
    account = os.geteuid() or user["uid"]
    assert done.out == f"1 {account}\n5 {account}\n255\n"
    assert "elsewhere is not one of this task's ranks or nodes" in done.err


def test_more_nodes_than_there_are_is_said_at_once(cluster):
    done = cluster.run("submit", "--nodes", 4, "--", "true")
    assert "It needs 4 nodes, and only 3 could take one of its ranks" in done.err
    until(lambda: "too-few-nodes" in cluster.reasons(int(done.out)))


@contextlib.contextmanager
def slowed(pid):
    """To a tenth of its speed, as if its node were busy with something else."""

    def throttle():
        with contextlib.suppress(ProcessLookupError):
            while not over.is_set():
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.045)
                os.kill(pid, signal.SIGCONT)
                time.sleep(0.005)

    over = threading.Event()
    (thread := threading.Thread(target=throttle)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@pytest.mark.long
def test_a_slowed_rank_is_named_and_its_job_moves_and_gets_the_same_answer(cluster, tmp_path):
    size = ("--n", "5000", "--nb", "200")
    alone = subprocess.run([sys.executable, LU, *size], capture_output=True, text=True, check=True)
    script = f'echo $$ > {tmp_path}/pid.$RUNRIG_RANK; {GATE}; exec "$@"'
    job = cluster.submit(
        *(f"--env={name}" for name in os.environ if name.startswith("OPENBLAS_")),
        *("--nodes", 2, "--input", LU, "--checkpoint", "state"),
        *("--contract", "lu:n=5000,nb=200", "--on-violation", "migrate", "--"),
        *("sh", "-c", script, tmp_path / "go", sys.executable, "lu", *size, "--checkpoint=state"),
    )
    with slowed(int(until(lambda: lines_of(tmp_path / "pid.1"))[0])):
        before = nodes_of(cluster, job)
        (tmp_path / "go").touch()
        until(lambda: cluster.get(f"/jobs/{job}/contract")["moves"] or cluster.job(job)["ended"])
    assert cluster.wait(job) == "succeeded"
    violation = cluster.json("contract", job)["violations"][0]
    assert (violation["kind"], violation["ranks"], violation["nodes"]) == ("rank", [1], before[1:])
    assert violation["iteration"] < 5
    assert set(nodes_of(cluster, job)) == set(NODES) - {before[1]}
    said = cluster.run("logs", job).out
    assert int(re.search(r"from iteration (\d+)", said)[1]) > violation["iteration"]
    assert re.search(r"digest \w+", alone.stdout)[0] in said
    assert float(re.search(r"residual (\S+)", said)[1]) < 1
