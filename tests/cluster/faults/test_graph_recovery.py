"""A graph of calls on RabbitMQ, which goes on though its client and the orchestrator are killed."""

import os
import signal
import subprocess
import sys

import pytest

from tests.conftest import WITH_BROKER
from tests.support.waiting import lines_of, until

SCRIPT = """
import os, signal, sys, time, runrig

def gate(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    return b""

def leaf(start, number): return start + bytes([number]) * 3000
def join(one, other): return one + other
def save(data, path):
    with open(path, "w") as file:
        print(len(data), sum(data), file=file)

pool = runrig.Executor(1)
start = pool.submit(gate, sys.argv[1] + "/go")
level = [pool.submit(leaf, start, number) for number in range(16)]
while len(level) > 1:
    level = [pool.options(memory="100M").submit(join, *two) for two in zip(level[::2], level[1::2])]
last = pool.submit(save, level[0], sys.argv[1] + "/saved")
while not last.address:
    time.sleep(0.01)
os.kill(os.getpid(), signal.SIGKILL)
"""


@WITH_BROKER
@pytest.mark.long
def test_a_graph_goes_on_with_its_client_and_the_orchestrator_killed(on_broker, tmp_path):
    cluster = on_broker()
    cluster.join("node", "--cpus", 2)
    client = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=cluster.env, cwd=tmp_path)
    assert client.returncode == -signal.SIGKILL
    os.kill(cluster.pids("orchestrator")[0], signal.SIGKILL)
    (tmp_path / "go").touch()
    assert until(lambda: lines_of(tmp_path / "saved")) == [f"{16 * 3000} {sum(range(16)) * 3000}"]
