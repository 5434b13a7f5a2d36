"""What the agent's core makes of readings, and of looks at its cards."""

import pytest

from runrig_agent.core import gpu_use, messages
from runrig_agent.core.agent import AgentCore
from runrig_agent.ipc.entry import Entry
from runrig_shared import routing_keys
from runrig_shared.events.agent import GpuUse, Machine, NodeHeartbeat, ResultsReported, UseReported
from runrig_shared.events.census import NodeWelcomed
from runrig_shared.events.orchestrator import Order, OrdersGiven
from runrig_shared.service.core import Now
from tests.support.events import ALICE, G, gpu, make_grant, room


def grant_of(cards):
    return make_grant(job=1, identity=ALICE, room=room(1), command=("x",), gpus=tuple(cards))


class Agent:
    """It holds an allocation for each word of `holds`, with the cards that the letters name."""

    def __init__(self, *holds, node="n", adopted=False):
        machine = Machine(millicpus=8000, memory=8 * G, gpus=(gpu("a"), gpu("b")))
        grants = dict(enumerate(map(grant_of, holds), 1))
        found = [(grant, messages.Journalled(n, 0, [])) for n, grant in grants.items() if adopted]
        self.core = AgentCore(node, machine, messages.Recovered(0, found), Now(100, 100))
        orders = tuple(Order(allocation=n, grant=grant) for n, grant in grants.items())
        welcome = NodeWelcomed(node=node, interval=1000, memory=8 * G)
        self.at(100, welcome, OrdersGiven(node=node, snapshot=True, orders=orders))

    def at(self, time, *events):
        now = Now(time, time)
        effects = [effect for event in events for effect in self.core.handle(event, now)]
        return {type(effect): effect for effect in (*effects, *self.core.settle(now))}

    def look(self, time, memory=0, **busy):
        """Give the idle cards, if it tells the census anything."""
        beat = self.at(time, messages.GpusSeen(busy, {1: memory})).get(NodeHeartbeat)
        return beat and idle_in(beat)

    def result(self, started, ended, number=0):
        entry = Entry(1, 1, (), number, "ok", 0, started=started, duration=ended - started)
        (report,) = self.at(ended, messages.Journalled(1, number, [entry]))[ResultsReported].results
        return report.gpu_uses


def idle_in(beat):
    return {each.uuid: each.idle_since for each in beat.machine.gpus if each.idle_since}


def test_an_attempt_gets_the_looks_that_fell_within_it():
    agent = Agent("ab")
    agent.look(101, 9 * G, a=1, b=1)
    agent.look(103, G, a=1, b=0.5)
    agent.look(104, 2 * G)
    agent.look(106, G, a=0.5, b=0)
    assert agent.result(102, 110) == (GpuUse(8, 2 * G),)
    assert agent.result(110, 110.5, 1) == (GpuUse(None, None),)


def test_a_long_attempt_keeps_its_mean_in_little_room():
    agent = Agent("a")
    for n in range(2000):
        agent.look(101 + n, n, a=float(n < 500))
    assert agent.result(100, 2100) == (GpuUse(500, 1999),)


@pytest.mark.parametrize(("busy", "time"), [(0.5, None), (0, 0)])
def test_a_sharer_has_no_gpu_time_once_its_card_has_been_busy(busy, time):
    agent = Agent("a", "a")
    agent.look(101, G, a=0)
    agent.look(102, G, a=busy)
    assert agent.result(100, 110) == (GpuUse(time, G),)


def test_an_attempt_that_began_under_an_earlier_agent_has_no_gpu_use():
    agent = Agent("a", adopted=True)
    agent.look(101, G, a=1)
    assert agent.result(50, 110) == (GpuUse(),)


def test_results_without_gpus_carry_nothing_more():
    assert Agent("").result(100, 110) == ()


def test_a_held_card_is_idle_after_a_minute_and_until_it_works_or_is_let_go():
    agent, minute = Agent("a"), gpu_use.IDLE_AFTER
    assert agent.look(110, a=0, b=0) is None
    assert agent.look(109 + minute, a=0, b=0) is None
    assert agent.look(110 + minute, a=0, b=0) == {"a": 110}
    assert agent.look(200, a=0.01, b=0) == {}
    assert [agent.look(time) for time in (210, 300)] == [None, None]  # The driver does not tell.
    assert [agent.look(time, a=0) for time in (310, 400)] == [None, {"a": 310}]
    gone = OrdersGiven(node="n", orders=(Order(allocation=1, gone=True),))
    assert (
        idle_in(agent.at(401, messages.Journalled(1, 0, [], "closed"), gone)[NodeHeartbeat]) == {}
    )


def test_readings_share_an_event_and_say_how_old_they_are():
    agent = Agent("a", "")
    agent.look(101, G, a=0.5)
    (first,) = agent.at(102, messages.UseRead(1, 0, 102, 2, 1.5, G))[UseReported].readings
    assert first == (1, 0, 2, 1.5, G, GpuUse(1, G), 0)
    assert UseReported not in agent.at(102.5, messages.UseRead(2, 0, 102.5, 2, 1, G))
    assert agent.core.wake_at() == 103
    assert agent.at(103)[UseReported].readings == ((2, 0, 2, 1, G, GpuUse(), 0.5),)


def test_a_volunteer_tells_nothing_of_its_machines_use():
    agent = Agent("a", node=f"{routing_keys.UNTRUSTED}n")
    assert not any(agent.look(time, G, a=0) for time in (101, 200))
    assert UseReported not in agent.at(250, messages.UseRead(1, 0, 250, 2, 1, G))
    assert agent.result(100, 300) == ()
