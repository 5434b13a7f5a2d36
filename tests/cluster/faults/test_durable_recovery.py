"""Durable calls on PostgreSQL and RabbitMQ, whose client and orchestrator are killed."""

import os
import signal
import subprocess
import sys

import pytest

from tests.conftest import WITH_BROKER
from tests.support.waiting import lines_of, until

SCRIPT = """
import os, sys, time, runrig

def step(data, number):
    with open("started", "a") as file:
        print(number, file=file)
    while number == 3 and not os.path.exists("go"):
        time.sleep(0.01)
    return data + bytes([number]) * 5000

with runrig.Executor(key="chain", resume=sys.argv[1] == "resume") as pool:
    last = b""
    for number in range(6):
        last = pool.submit(step, last, number)
    while not last.address:
        time.sleep(0.01)
    print("sent", flush=True)
    print(len(last.result()), sum(last.result()))
"""


@WITH_BROKER
@pytest.mark.long
def test_a_chain_is_rejoined_and_no_call_runs_twice(on_broker, postgres, tmp_path):
    cluster = on_broker("--database", postgres.new_database())
    cluster.join("node", "--cpus", 2)

    def run(how, meanwhile):
        words = [sys.executable, "-c", SCRIPT, how]
        with subprocess.Popen(words, env=cluster.env, cwd=tmp_path, stdout=subprocess.PIPE) as it:
            try:
                assert it.stdout.readline() == b"sent\n"
                return meanwhile(it)
            finally:
                it.kill()

    def crash_and_go_on(client):
        os.kill(cluster.pids("orchestrator")[0], signal.SIGKILL)
        (tmp_path / "go").touch()
        return client.stdout.read()

    run("afresh", lambda _: until(lambda: len(lines_of(tmp_path / "started")) == 4))
    assert run("resume", crash_and_go_on) == b"30000 75000\n"
    assert lines_of(tmp_path / "started") == list("012345")
    assert run("afresh", lambda client: client.stdout.read()) == b"30000 75000\n"
    assert lines_of(tmp_path / "started") == list("012345" * 2)
