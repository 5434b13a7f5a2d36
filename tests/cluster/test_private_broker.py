"""The private RabbitMQ's own settings."""

import json
import resource
import subprocess

import psutil
import pytest

from runrig_agent.system import delegation
from runrig_cluster.process import processes
from runrig_cluster.process.processes import Program
from runrig_cluster.provision import rabbitmq
from runrig_shared.files import disk_space
from runrig_shared.home import Home
from tests.conftest import WITH_BROKER


def status(env):
    program = rabbitmq.prefix() / "lib/rabbitmq/sbin/rabbitmq-diagnostics"
    return json.loads(subprocess.check_output([program, "status", "--formatter", "json"], env=env))


@WITH_BROKER
def test_the_broker_runs_with_a_cookie_too_long_to_guess(broker, tmp_path):
    """Erlang's own has 20 letters. One made in another folder works, so the broker has ours."""
    env = rabbitmq.programs(home := Home(tmp_path), broker)[-1].env
    cookie = home.broker / ".erlang.cookie"
    assert len(cookie.read_text()) >= 32
    assert cookie.stat().st_mode & 0o077 == 0
    assert status(env)["pid"]


@WITH_BROKER
def test_output_that_fills_a_small_home_does_not_raise_the_disk_alarm(broker, tmp_path):
    env = rabbitmq.programs(Home(tmp_path), broker)[-1].env
    assert status(env)["disk_free_limit"] < disk_space.reserve(128 << 20) / 2


@WITH_BROKER
def test_the_brokers_helpers_do_not_keep_an_agent_from_dividing_its_cgroup(broker, tmp_path):
    """Its disk monitor, for one, is a plain `sh`."""
    server = psutil.Process(status(rabbitmq.programs(Home(tmp_path), broker)[-1].env)["pid"])
    helpers = server.children(recursive=True)
    assert "sh" in [helper.name() for helper in helpers if helper.is_running()]
    assert delegation.strangers([each.pid for each in (server, *helpers)]) == []


@pytest.mark.parametrize(
    ("name", "is_raised"), [("broker", True), ("gateway", True), ("agent", False)]
)
def test_what_every_node_connects_to_may_open_a_file_for_each(tmp_path, name, is_raised):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        processes.start(home := Home(tmp_path), Program(name, ["sh", "-c", "ulimit -Sn"])).wait()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    allowed = int(processes.log_of(home, name).read_text())
    assert allowed >= min(hard, 3 * 20_000) if is_raised else allowed == 1024
