"""compose.yaml, as `make test-stack` runs it. `make test` leaves this file alone."""

import json
import os
import signal
import subprocess
from pathlib import Path

from runrig_shared.home import read_login, write_login
from tests.support.cluster import Cluster
from tests.support.waiting import until

DNS_PID_FILE = Path("/run/containers/networks/aardvark-dns/aardvark.pid")


def compose(*words):
    done = subprocess.run(["docker-compose", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def names_resolve():
    """Debian 12's aardvark-dns can go deaf when containers start together, until it reloads."""
    lookup = ("timeout", "2", "getent", "hosts", "rabbitmq")
    askers = (("podman", "exec", f"runrig-{name}-1", *lookup) for name in ("agent", "census"))
    if all(subprocess.run(each, capture_output=True).returncode == 0 for each in askers):
        return True
    os.kill(int(DNS_PID_FILE.read_text()), signal.SIGHUP)
    return False


def scale_up():
    compose("up", "-d", "--no-build", "--no-recreate", "--scale=scheduler=3", "--scale=agent=4")
    until(names_resolve)


def test_the_stack_runs_a_sweep_scales_and_outlives_killed_containers(tmp_path):
    with Cluster(tmp_path) as cluster:
        make = ["make", "stack", "COMPOSE=docker-compose --progress quiet", "STACK_ARGS=--no-build"]
        started = subprocess.run(make, env=os.environ | cluster.env, capture_output=True, text=True)
        assert started.returncode == 0, started.stderr + compose("logs", "--tail", "15")
        write_login(cluster.home.owner_login, read_login(cluster.home.remote_login))
        assert all(service["healthy"] for service in cluster.json("status")["services"])
        assert cluster.run("run", "--sandbox", "--", "id", "-u").out not in ("0\n", "10001\n")
        secrets = ("/setup/token", "/var/lib/runrig-agent/node.json")
        denied = cluster.run("run", "--sandbox", "--", "cat", *secrets, status=1)
        assert (denied.out, denied.err.count("Permission denied")) == ("", 2)
        (tmp_path / "in").write_bytes(data := os.urandom(3 << 20))
        cluster.run("run", "--input", "in", "--output", "out", "--", "cp", "in", "out")
        cluster.run("fetch", "last")
        assert (tmp_path / "out").read_bytes() == data
        containers = map(json.loads, compose("ps", "--format", "json").splitlines())
        published = {p["PublishedPort"] for each in containers for p in each["Publishers"] or ()}
        assert published - {0} == {7700, 5671, 8883}
        limits = compose("exec", "-T", "rabbitmq", "grep", "open files", "/proc/1/limits")
        assert limits.split()[3] == os.environ["RUNRIG_OPEN_FILES"]

        scale_up()
        cluster.join("outside", "--shared-account")
        until(lambda: [node["state"] for node in cluster.nodes().values()] == ["up"] * 5)
        until(lambda: len(cluster.pids("scheduler")) == 3)

        script = "sleep 0.1; echo {index}; head -c 9000 /dev/zero >&2"
        job = cluster.submit("--sandbox", "--array", "1-1500", "--", "sh", "-c", script)
        until(lambda: cluster.job(job)["tasks"]["succeeded"] > 50)
        for name in ("orchestrator-1", "agent-2", "postgres-1"):
            subprocess.run(["podman", "kill", f"runrig-{name}"], check=True)
        scale_up()
        assert cluster.wait(job, 400) == "succeeded"
        assert cluster.run("logs", job).out.split() == [str(n) for n in range(1, 1501)]
        assert len(cluster.run("logs", job, "--stderr").stdout) == 1500 * 9000
        assert {task["node"] for task in cluster.tasks(job)} == set(cluster.nodes())
        assert "Traceback" not in compose("logs")
