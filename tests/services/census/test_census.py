import pytest

from runrig_census.nodes import liveness, vetting
from runrig_census.service import service
from runrig_census.speeds import paces
from runrig_shared.events.agent import PROTOCOL, Machine, NodeHeartbeat
from runrig_shared.events.apps import AppVersion, VersionChoice
from runrig_shared.events.census import NodeDismissed, NodesChanged, NodeWelcomed, SpeedsChanged
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import ControlNode, EnrolNode, ListNodes
from runrig_shared.events.orchestrator import NodeFaulted, Run, RunsMeasured
from runrig_shared.scheduling.resources import Resources
from tests.support.events import G


def beat(node="n1", **more):
    return NodeHeartbeat(
        protocol=PROTOCOL, node=node, machine=Machine(millicpus=4000, memory=8 * G, **more)
    )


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
    (node,) = (await harness.expect(NodesChanged, becomes("up"))).nodes
    assert node.capacity == Resources(4000, offered)
    assert (await harness.expect(NodeWelcomed)).memory == offered


async def test_an_agent_that_is_not_root_serves_only_its_owner(harness):
    harness.send(beat(takes_all_users=False))
    assert (await harness.ask(ListNodes())).nodes[0].only_for == "alice"


@pytest.mark.parametrize("said", [{}, {"protocol": 2}], ids=["first release", "before lines"])
async def test_an_agent_of_another_release_gets_no_work_until_it_is_upgraded(harness, said):
    harness.send(NodeHeartbeat(node="n1", machine=beat().machine, **said))
    (node,) = (await harness.ask(ListNodes())).nodes
    assert (node.state, node.connected) == ("draining", True)
    assert "upgrade and restart it" in node.reason
    harness.send(beat())
    assert (await harness.ask(ListNodes())).nodes[0].state == "up"


async def test_a_silent_node_is_lost_and_comes_back(harness):
    harness.send(ConfigChanged(text='cluster.node_timeout = "1s"'))
    harness.send(beat())
    assert "silent" in (await harness.expect(NodesChanged, becomes("lost"))).nodes[0].reason
    harness.send(beat())
    assert (await harness.ask(ListNodes())).nodes[0].state == "up"


async def test_a_node_that_left_when_idle_is_not_lost(harness):
    await harness.ask(EnrolNode(node="n2", name="silent", owner="alice"))
    harness.send(ConfigChanged(text='cluster.node_timeout = "1s"'))
    harness.send(beat().model_copy(update={"leaving": True, "idle": True}))
    harness.send(beat("n2"))
    await harness.expect(NodesChanged, becomes("lost"))
    every = (await harness.ask(ListNodes(left=True))).nodes
    assert [node.state for node in every] == ["draining", "lost"]
    assert [node.name for node in (await harness.ask(ListNodes())).nodes] == ["silent"]


async def test_a_drain_outlives_heartbeats_and_a_restart(harness, tmp_path):
    harness.send(beat())
    await harness.ask(ControlNode(action="drain", node="n1", reason="new disk"))
    await harness.stop()
    await harness.start(service(tmp_path / "db"))
    harness.send(beat())
    (node,) = (await harness.ask(ListNodes())).nodes
    assert (node.state, node.reason) == ("draining", "new disk")


async def test_a_lost_node_can_be_drained_and_shows_it(harness):
    harness.send(ConfigChanged(text='cluster.node_timeout = "1s"'))
    harness.send(beat())
    await harness.expect(NodesChanged, becomes("lost"))
    (node,) = (await harness.ask(ControlNode(action="drain", node="n1", reason="new disk"))).nodes
    assert (node.state, node.drained, node.reason) == ("lost", True, "new disk; silent for over 1s")
    harness.send(beat())
    await harness.expect(NodesChanged, becomes("draining"))
    assert not (await harness.ask(ControlNode(action="resume", node="n1"))).nodes[0].drained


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


def ran(*seconds, app="fit", number=1, device="1", flops=None, planned=1e9, node="n1"):
    version = AppVersion(app=app, platform="any", number=number, files="a" * 64, main="m")
    choice = VersionChoice(version=version, device=device, planned=planned, peak=2e9)
    return RunsMeasured(runs=(Run(node=node, choice=choice, flops=flops, seconds=seconds),))


async def paces_after(harness, *events):
    for event in (beat(), *events):
        harness.send(event)
    (node,) = (await harness.ask(ListNodes())).nodes
    return {(ident, device): pace for ident, device, pace in node.paces}


def about(samples, mean):
    return samples, pytest.approx(mean, rel=1e-6, abs=0)


async def test_a_pace_is_kept_for_each_version_and_device(harness):
    found = await paces_after(
        harness,
        ran(2, 4, flops=1e9),
        ran(1, flops=1e10, device="A100"),
        ran(0, flops=1e3, number=2),
        ran(9, node="stranger"),
        ran(number=3),
    )
    assert found == {
        ("fit 1 any", "1"): about(2, 3e-9),
        ("fit 1 any", "A100"): about(1, 1e-10),
        ("fit 2 any", "1"): about(1, 1e-6),
    }
    await harness.expect(NodesChanged, lambda event: any(len(n.paces) == 3 for n in event.nodes))


async def test_without_flops_an_app_keeps_the_scale_of_its_first_run(harness, tmp_path):
    assert await paces_after(harness, ran(10)) == {("fit 1 any", "1"): about(1, 1 / 1e9)}
    await harness.stop()
    await harness.start(service(tmp_path / "db"))
    assert await paces_after(harness, ran(2, number=2, planned=7e11)) == {
        ("fit 1 any", "1"): about(1, 1 / 1e9),
        ("fit 2 any", "1"): about(1, 1 / 5e9),
    }


async def test_a_pace_is_told_only_when_it_could_change_a_choice(harness):
    told = []
    for seconds in [1.0] * 30 + [10.0] * 2:
        told += (await paces_after(harness, ran(seconds, flops=1))).values()
    assert sorted({pace.samples for pace in told}) == [*range(1, 12), 22, 32]


async def test_a_version_is_told_to_all_once_it_has_run_over_a_hundred_times(harness):
    for event in (ran(*[3] * 100, flops=1e9), ran(3, flops=1e9)):
        await paces_after(harness, event)
    event = await harness.expect(SpeedsChanged, lambda event: event.versions)
    assert event.versions == (("fit 1 any", about(101, 3 * 2e9 / 1e9)),)


async def test_the_stalest_paces_are_forgotten(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(paces, "MAX_ON_NODE", 3)
    monkeypatch.setattr(paces, "MAX_VERSIONS", 2)
    found = await paces_after(harness, *(ran(1, device=device) for device in "12314"))
    assert {device for _, device in found} == {"1", "3", "4"}
    found = await paces_after(harness, ran(1, app="plot"), ran(1, app="sum"))
    assert {ident for ident, _ in found} == {"plot 1 any", "sum 1 any"}
    await harness.stop()
    await harness.start(service(tmp_path / "db"))
    assert await paces_after(harness) == found
    assert (await paces_after(harness, ran(500)))["fit 1 any", "1"] == about(1, 1 / 1e9)


async def test_an_untrusted_node_may_change_its_description_only_so_often(harness):
    await harness.ask(EnrolNode(node="u1", name="pc", owner="bob"))
    _, burst = vetting.CHANGES
    for change in range(1, 2 * burst):
        harness.send(beat("u1", labels={"change": str(change)}))
    (node,) = (await harness.ask(ListNodes(name="pc"))).nodes
    assert burst <= int(node.labels["change"]) < 2 * burst - 1  # A slow machine may allow more.
