"""A task's use of its GPU, on a real agent whose driver is the stand-in."""

import pytest

from runrig_agent.core import gpu_use
from runrig_agent.hardware import machine_status
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.events.agent import UseReported
from tests.support.events import G
from tests.support.gpus.fixtures import machine, nvml  # noqa: F401
from tests.support.gpus.nvml import Card
from tests.support.staging import WAIT, staging_rig
from tests.support.waiting import eventually, lines_of

# ruff: noqa: F811


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch, machine, nvml):
    monkeypatch.setattr(machine_status, "LOOK_EVERY", 0.05)
    monkeypatch.setattr(gpu_use, "IDLE_AFTER", 0.2)
    async with staging_rig(harness, tmp_path, monkeypatch) as started:
        yield started


async def test_a_task_is_measured_on_its_own_card_and_an_idle_one_is_flagged(rig, nvml, harness):
    nvml.set(cards := [busy := Card(busy=40), idle := Card(), Card()])
    await rig.start()
    worker = rig.run(f'echo $$ > "$HERE/pid"; {WAIT}', gpus=(busy.uuid,))
    sleeper = rig.run(WAIT, gpus=(idle.uuid,))
    (pid,) = await eventually(lambda: lines_of(rig.folder / "pid"))
    busy.processes = {int(pid): 3 * G, 1: 5 * G}  # The second is not the task's.
    nvml.set(cards)

    def flagged(found):
        return [gpu.uuid for gpu in found.gpus if gpu.idle_since]

    def readings():
        return [each for event in harness.all(UseReported) for each in event.readings]

    assert flagged(await rig.machine(flagged)) == [idle.uuid]
    await eventually(lambda: any(each.gpu.peak_memory for each in readings()))
    (rig.folder / "go").touch()
    for allocation, part, memory in ((worker, 0.4, 3 * G), (sleeper, 0, None)):
        took = (await rig.result(allocation)).durations
        uses = {use for report in rig.reported(allocation) for use in report.gpu_uses}
        assert list(uses) == [(pytest.approx(part * took), memory)]
    await rig.machine(lambda found: not flagged(found))
