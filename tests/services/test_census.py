import pytest

from runrig_census import liveness
from runrig_census.service import service
from runrig_shared.events.agent import Machine, NodeHeartbeat
from runrig_shared.events.census import NodeDismissed, NodesChanged, NodeWelcomed
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import ControlNode, EnrolNode, ListNodes
from runrig_shared.events.orchestrator import NodeFaulted
from tests.support.events import G


def beat(node="n1", **more):
    return NodeHeartbeat(node=node, machine=Machine(millicpus=4000, memory=8 * G, **more))


def becomes(state):
    return lambda event: any(node.state == state and node.capacity.memory for node in event.nodes)


@pytest.fixture(autouse=True)
async def census(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "RECONNECTING", 0)
    await harness.start(service(tmp_path / "db"))
    await harness.ask(EnrolNode(node="n1", name="gpu.lab", owner="alice"))


@pytest.mark.parametrize(("given", "offered"), [(False, 7 * G), (True, 8 * G)])
async def test_memory_is_kept_for_the_system_unless_the_owner_chose(harness, given, offered):
    harness.send(beat(memory_given=given))
    assert (await harness.expect(NodesChanged, becomes("up"))).nodes[0].capacity == (4000, offered)
    assert (await harness.expect(NodeWelcomed)).memory == offered


async def test_an_agent_that_is_not_root_serves_only_its_owner(harness):
    harness.send(beat(takes_all_users=False))
    assert (await harness.ask(ListNodes())).nodes[0].only_for == "alice"


async def test_a_silent_node_is_lost_and_comes_back(harness):
    harness.send(ConfigChanged(text='cluster.node_timeout = "1s"'))
    harness.send(beat())
    assert "silent" in (await harness.expect(NodesChanged, becomes("lost"))).nodes[0].reason
    harness.send(beat())
    assert (await harness.ask(ListNodes())).nodes[0].state == "up"


async def test_a_drain_outlives_heartbeats_and_a_restart(harness, tmp_path):
    harness.send(beat())
    await harness.ask(ControlNode(action="drain", node="n1", reason="new disk"))
    await harness.stop()
    await harness.start(service(tmp_path / "db"))
    harness.send(beat())
    (node,) = (await harness.ask(ListNodes())).nodes
    assert (node.state, node.reason) == ("draining", "new disk")


async def test_a_faulted_node_is_quarantined_until_it_is_resumed(harness):
    harness.send(beat())
    harness.send(NodeFaulted(node="n1", reason="all fail"))
    harness.send(beat())
    assert (await harness.ask(ListNodes())).nodes[0].state == "quarantined"
    assert (await harness.ask(ControlNode(action="resume", node="n1"))).nodes[0].state == "up"


async def test_unknown_and_removed_nodes_are_dismissed(harness):
    await harness.ask(ControlNode(action="remove", node="n1"))
    await harness.expect(NodeDismissed)
    for node in ("n1", "stranger"):
        harness.send(beat(node))
        assert (await harness.expect(NodeDismissed)).node == node
    assert (await harness.ask(ListNodes())).nodes == ()


async def test_a_name_is_used_once(harness):
    again = EnrolNode(node="n2", name="gpu.lab", owner="bob")
    assert "already a node named" in (await harness.ask(again)).message
    assert (await harness.ask(again.model_copy(update={"exact": False}))).nodes[
        0
    ].name == "gpu.lab-2"
