"""A task that passes its --gpu-memory, on a real agent whose drivers are the stand-ins."""

import os
import shlex
import sys

import pytest

from runrig_agent.hardware import machine_status
from runrig_agent.hardware.gpus import sysfs
from runrig_agent.supervisor.grant_file import GrantFile
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.messaging.codec import pack, unpack
from tests.support.gpus.amdgpu import AmdCard
from tests.support.gpus.fixtures import machine, nvml  # noqa: F401
from tests.support.gpus.nvml import Card
from tests.support.staging import WAIT, staging_rig
from tests.support.waiting import eventually, lines_of

# ruff: noqa: F811
G = 1 << 30
HOLDER = f'echo $$ >> "$HERE/$1"; {WAIT}'


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch, machine, nvml):
    monkeypatch.setattr(machine_status, "LOOK_EVERY_IF_SHARED", 0.02)
    async with staging_rig(harness, tmp_path, monkeypatch) as started:
        yield started
    assert not (tmp_path / "work" / "runners.log").read_text()


async def start(rig, name, script=HOLDER, processes=1, **grant):
    """Gives the allocation, and then the pids that it wrote."""
    gpu = (await rig.machine(lambda found: found.gpus)).gpus[0]
    grant = {"gpus": (gpu.uuid,), "gpu_memory": 4 * G, **grant}
    allocation = rig.run(script, HOLDER, name, **grant)
    await eventually(lambda: len(lines_of(rig.folder / name)) == processes)
    return allocation, *map(int, lines_of(rig.folder / name))


async def survives(rig, *allocations):
    """After three more looks, each of them still ends well."""
    looks = []
    rig.agent._status.after_look.append(lambda: looks.append(1))
    await eventually(lambda: len(looks) > 3)
    (rig.folder / "go").touch()
    return {(await rig.result(each)).outcomes for each in allocations} == {"ok"}


async def test_only_the_task_at_fault_is_stopped_and_it_is_told_what_to_do(rig, nvml):
    nvml.set([card := Card()])
    await rig.start()
    # Neither child passes it alone, and one has no variable to tell whose it is.
    clean = 'env -i HERE="$HERE" GO=go setsid sh -c "$0" sh "$1"'
    script = f'{clean} & sh -c "$0" sh "$1"; echo "it ended with $?"'
    greedy, one, other = await start(rig, "greedy", script, processes=2)
    at_its_limit, modest = await start(rig, "modest")
    larger, large = await start(rig, "large", gpu_memory=30 * G)
    card.processes = {one: 3 * G, other: 2 * G, modest: 4 * G, large: 29 * G, os.getpid(): 9 * G}
    nvml.set([card])
    result = await rig.result(greedy)
    assert (result.outcomes, result.causes) == ("out-of-memory", "gpu-memory")
    assert result.details.startswith("it held 5G on a GPU, over its --gpu-memory of 4G: ask for")
    assert result.stdouts == b"it ended with 137\n"
    assert await survives(rig, at_its_limit, larger)


@pytest.mark.root
async def test_a_task_in_a_pid_namespace_of_its_own_is_known_by_its_outer_pid(rig, nvml):
    nvml.set([card := Card()])
    await rig.start()
    outer = f'read pid _ < /proc/self/stat; echo $pid $$ | tr " " "\\n" > "$HERE/inner"; {WAIT}'
    script = f"unshare --pid --fork sh -c {shlex.quote(outer)}"
    allocation, pid, inner = await start(rig, "inner", script, processes=2)
    assert inner == 1
    card.processes = {inner: 50 * G, pid: 5 * G}
    nvml.set([card])
    assert (await rig.result(allocation)).details.startswith("it held 5G on a GPU")


async def test_an_amd_cards_task_is_stopped_too_after_its_agent_restarts(rig, machine):
    machine.set([AmdCard()])
    await rig.start()
    allocation, pid = await start(rig, "greedy")
    await rig.start()
    machine.write(f"sys/class/kfd/kfd/proc/{pid}/vram_40000", 5 * G)
    assert (await rig.result(allocation)).causes == "gpu-memory"


async def test_the_limit_is_for_each_card(rig, nvml):
    nvml.set(cards := [Card(), Card()])
    await rig.start()
    allocation, pid = await start(rig, "two", gpus=tuple(card.uuid for card in cards))
    for card in cards:
        card.processes = {pid: 3 * G, 1: 20 * G}
    nvml.set(cards)
    assert await survives(rig, allocation)


async def test_a_worker_fails_the_item_in_hand_and_starts_afresh(rig, nvml):
    nvml.set([card := Card()])
    await rig.start()
    code = (
        "import json, os, sys, time\n"
        "print(json.dumps({'ready': True}), flush=True)\n"
        "for line in sys.stdin:\n"
        "    if not os.path.exists(path := os.environ['HERE'] + '/worker'):\n"
        "        print(os.getpid(), file=open(path, 'w'), flush=True); time.sleep(600)\n"
        "    print(json.dumps({'index': json.loads(line)['index'], 'result': 1}), flush=True)\n"
    )
    options = {"command": (sys.executable, "-c", code), "worker": True, "items": ("a", "b")}
    allocation, pid = await start(rig, "worker", **options)
    card.processes = {pid: 5 * G}
    nvml.set([card])
    ends = [(each.outcomes, each.causes) for each in await rig.results(allocation)]
    ends = [each for each in ends if each[0] not in ("ready", "initialising")]
    assert ends == [("out-of-memory", "gpu-memory"), ("ok", None)]


@pytest.mark.parametrize("case", ["no figure", "absurd", "namespace", "whole", "earlier runner"])
async def test_no_task_is_stopped_on_a_doubt(rig, nvml, monkeypatch, caplog, case):
    nvml.set([card := Card()])
    if case == "namespace":  # The driver's pids are the host's, and one is by chance the task's.
        monkeypatch.setattr(sysfs, "_FIRST_PID_NAMESPACE", 0)
    await rig.start()
    allocation, pid = await start(rig, "task", gpu_memory=None if case == "whole" else 4 * G)
    neighbour, _ = await start(rig, "neighbour")
    if case == "earlier runner":  # It would die of a message that it does not know.
        await rig.stop()
        file = rig.work / f"allocations/{allocation}/grant"
        record = unpack(file.read_bytes())
        file.write_bytes(pack({k: v for k, v in record.items() if k != "keeps_gpu_limit"}))
        assert not GrantFile.read(file.parent).keeps_gpu_limit
        await rig.start()
    card.processes = {pid: {"no figure": None, "absurd": 1 << 50}.get(case, 50 * G)}
    card.unlisted = 20 * G
    nvml.set([card])
    assert await survives(rig, allocation, neighbour)
    assert caplog.text.count("--pid=host") == (case == "namespace")
