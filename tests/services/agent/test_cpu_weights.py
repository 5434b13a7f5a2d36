"""`--cpus` as a weight, on this machine's own cgroups."""

import os
import secrets

import psutil
import pytest

from runrig_agent.service import Agent, Offer, claim
from runrig_agent.system import cgroups
from runrig_shared.events.agent import NodeHeartbeat
from runrig_shared.events.orchestrator import Order, OrdersGiven
from runrig_shared.job.grant import Identity
from tests.support.events import make_grant, room
from tests.support.waiting import eventually, lines_of

BUSY = 'for _ in $(seq "$0"); do while :; do :; done & echo $! >> "$0"; done; wait'


def busy(allocation, folder, processes, cpus):
    """They all run on one CPU, so that they compete however many this machine has."""
    one = str(max(os.sched_getaffinity(0)))
    grant = make_grant(
        job=allocation,
        identity=Identity(user="me", account="me", as_root=True),
        room=room(cpus, 0.1),
        command=("taskset", "-c", one, "sh", "-c", BUSY, str(processes)),
        folder=str(folder),
    )
    return Order(allocation=allocation, grant=grant, positions=(0,), tasks=(0,), attempts=(1,))


async def started(folder, count):
    pids = await eventually(lambda: len(found := lines_of(folder / str(count))) == count and found)
    return [psutil.Process(int(pid)) for pid in pids]


def cpu_time(processes):
    return sum(int(cgroups.read(f"/proc/{p.pid}", "schedstat").split()[0]) for p in processes) / 1e9


@pytest.mark.parametrize("bus", ["memory"], indirect=True)
async def test_sixteen_busy_processes_cannot_take_a_neighbours_share(harness, tmp_path, caplog):
    node, work = secrets.token_hex(4), tmp_path / "work"
    with claim(work):
        await harness.start(Agent(node, "n1", work, Offer(1000, 1 << 30), harness.bus))
    await harness.expect(NodeHeartbeat)
    if "nothing keeps --cpus" in caplog.text:
        pytest.skip("this account may not make CPU cgroups here")
    orders = (busy(1, tmp_path, 16, cpus=0.25), busy(2, tmp_path, 1, cpus=0.75))
    harness.send(OrdersGiven(node=node, orders=orders, snapshot=True))
    try:
        crowd, single = await started(tmp_path, 16), await started(tmp_path, 1)
        before = cpu_time(crowd), cpu_time(single)
        await eventually(lambda: cpu_time(crowd + single) > sum(before) + 1)
        assert 2 < (cpu_time(single) - before[1]) / (cpu_time(crowd) - before[0]) < 4.5
        group = cgroups.own_place("cpu", f"/proc/{single[0].pid}").path
    finally:
        harness.send(OrdersGiven(node=node, orders=(), snapshot=True))
        await eventually(lambda: not os.listdir(work / "allocations"))
    await harness.stop()
    assert not cgroups.read(group, cgroups.WEIGHTS[cgroups.own_place("cpu").kind].file)
