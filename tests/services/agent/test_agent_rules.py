"""The agent's rules, with no processes: its core, globs and jobs that do not fit."""

import glob
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runrig_agent.core import idle_exit, messages
from runrig_agent.core.agent import AgentCore
from runrig_agent.staging import stage_out
from runrig_agent.staging.slot import rerun
from runrig_agent.staging.storage import disk_backoff
from runrig_shared.events.agent import Machine, NodeHeartbeat
from runrig_shared.events.census import NodeWelcomed
from runrig_shared.events.orchestrator import Order, OrdersGiven
from runrig_shared.events.runtime import SnapshotWanted
from runrig_shared.files.trees import Root
from runrig_shared.service.core import Now, Stopping
from tests.support.events import ALICE, G, make_grant, room

SNAPSHOT = OrdersGiven(node="n", snapshot=True)
WELCOME = NodeWelcomed(node="n", interval=10, memory=8 * G)
TREE = ("a/a/b.x", "a/.h/b.x", "a/b", "b.x", ".h", "c/d/a/b", "c/[a]")


class Driven:
    def __init__(self, idle_exit=None):
        machine = Machine(millicpus=8000, memory=8 * G)
        self.core = AgentCore("n", machine, messages.Recovered(), Now(0, 0), idle_exit)
        self.at(0, WELCOME, SNAPSHOT)

    def at(self, time, *events):
        """The last effect of each kind."""
        now = Now(time, time)
        effects = [effect for event in events for effect in self.core.handle(event, now)]
        return {type(effect): effect for effect in (*effects, *self.core.settle(now))}


def placed(allocation, snapshot=False, **more):
    grant = make_grant(job=1, identity=ALICE, room=room(1), command=("x",), **more)
    order = Order(allocation=allocation, grant=grant)
    return OrdersGiven(node="n", orders=(order,), snapshot=snapshot)


def test_nothing_starts_on_a_gpu_that_a_stale_attempt_still_runs_on():
    agent = Driven()
    agent.at(1, placed(1, gpus=("GPU-a",)))
    assert agent.at(2, placed(2, snapshot=True, gpus=("GPU-b",)))[messages.Start].allocation == 2
    assert messages.Start not in agent.at(3, placed(3, gpus=("GPU-a",)))
    assert agent.at(4, messages.Journalled(1, 0, [], "closed"))[messages.Start].allocation == 3


def test_an_idle_agent_leaves_only_when_no_allocation_can_be_on_its_way():
    agent = Driven(idle_exit=60)
    assert not agent.at(59)[NodeHeartbeat].machine.trouble
    assert agent.core.wake_at() == 60
    assert agent.at(60)[NodeHeartbeat].machine.trouble
    assert messages.Depart not in agent.at(61, SNAPSHOT)  # the census may not have heard
    agent.at(62, WELCOME)
    assert SnapshotWanted in agent.at(63)
    effects = agent.at(64, placed(1, snapshot=True))
    assert messages.Depart not in effects
    assert not effects[NodeHeartbeat].machine.trouble

    assert messages.Depart not in agent.at(500, messages.Journalled(1, 0, [], "closed"))
    agent.at(600, OrdersGiven(node="n", orders=(Order(allocation=1, gone=True),)))
    agent.at(660)
    agent.at(661, WELCOME)
    agent.at(662)
    assert messages.Depart in agent.at(663, SNAPSHOT)
    assert agent.at(663, Stopping())[NodeHeartbeat].idle


def test_an_idle_agent_leaves_a_silent_cluster_too_but_vouches_for_nothing():
    agent = Driven(idle_exit=60)
    assert messages.Depart not in agent.at(60)
    assert messages.Depart in agent.at(60 + idle_exit.TIMEOUT)
    assert not agent.at(100, Stopping())[NodeHeartbeat].idle


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    top = tmp_path_factory.mktemp("tree")
    for path in TREE:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).touch()
    return top


@given(parts=st.lists(st.sampled_from(["a", "b", "*", "**", "*.x", ".*", "[ac]", "?"]), max_size=3))
def test_patterns_match_as_pythons_do(tree, parts):
    def files(paths):
        return {file for file in TREE for path in paths if f"{file}/".startswith(f"{path}/")}

    for last in ("*", "b.x", "[[]a]"):
        pattern = "/".join([*parts, last])
        expected = files(glob.glob(pattern, root_dir=tree, recursive=True))
        assert files(list(map(os.fsdecode, stage_out.matches(Root(tree), pattern)))) == expected


def test_no_pattern_leads_out_of_the_slot(tree, tmp_path):
    (tmp_path / "out").symlink_to(tree)
    for pattern in (f"../{tree.name}/b.x", str(tree / "b.x"), "out/b.x", "**/b.x", "x" * 300):
        assert not stage_out.matches(Root(tmp_path), pattern)


@settings(max_examples=20)
@given(st.binary(max_size=30).map(lambda data: data.replace(b"\0", b"")))
def test_a_rerun_script_passes_on_any_bytes(data):
    argv = ("/bin/sh", "-c", 'printf "%s|%s" "$0" "$V"', os.fsdecode(data))
    script = rerun.script(argv, {b"-u": b"V", b"V": data, b"PWD": b"/"}, 0o22)
    assert subprocess.run(["sh"], input=script, capture_output=True).stdout == data + b"|" + data


def test_a_job_whose_files_do_not_fit_is_kept_away_for_longer_each_time():
    told, now = [], 0
    jobs = disk_backoff.DiskBackoff(told.append)
    for wait in (5, 10, 20, 40, 80, 160, 300, 300, 5):
        if now and wait == 5:
            jobs.note_fit(7)
        jobs.refuse(7, "first", now)
        jobs.refuse(7, "second", now + 1)
        jobs.review(now + wait - 1)
        jobs.review(now := now + wait)
        assert told[-2:] == [((7, "second"),), ()]
