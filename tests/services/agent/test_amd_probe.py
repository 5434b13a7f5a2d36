"""AMD's cards with no OpenCL, on a made-up sysfs."""

import os

import pytest

from runrig_agent.hardware.discovery import find
from runrig_agent.hardware.gpu_watcher import Watcher
from runrig_agent.hardware.gpus import amd_cards
from runrig_agent.hardware.gpus.drivers import amdgpu
from runrig_agent.hardware.gpus.visibility import environment
from tests.support.gpus.amdgpu import AmdCard
from tests.support.gpus.fixtures import machine, nvml, opencl  # noqa: F401
from tests.support.gpus.nvml import Card
from tests.support.gpus.opencl import Device

# ruff: noqa: F811
G = 1 << 30
ME = os.getpid()


def test_cards_are_found_and_named_with_no_opencl(machine):
    machine.set([AmdCard(processes={1: 2 * G}), AmdCard(None, 24 * G, 110000, 96)])
    found = find()
    assert [(g.vendor, g.name, g.memory, g.foreign // G, g.opencl) for g in found.gpus] == [
        ("amd", "AMD Instinct MI210", 64 * G, 2, 0),
        ("amd", "AMD gfx1100", 24 * G, 0, 0),
    ]
    assert found.gpus[0].flops == pytest.approx(22.6e12, 0.01)  # as AMD's data sheet has it
    assert found.notes == ()
    listed = (
        "# a list\n\n1.0.0\n744C,\tCC,\tAMD Radeon RX 7900 XT\n744C,\tC8,\tAMD Radeon RX 7900 XTX"
    )
    machine.write("usr/share/libdrm/amdgpu.ids", listed)
    again = find().gpus
    assert again[1].name == "AMD Radeon RX 7900 XTX"
    assert [gpu.uuid for gpu in again] == [gpu.uuid for gpu in found.gpus]


def test_cards_are_numbered_as_rocm_numbers_them(machine, monkeypatch):
    machine.set([AmdCard(passed_in=False), AmdCard(bus=9), AmdCard(bus=3, serial=0xBEEF)])
    first, second = find().gpus
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "GPU-000000000000beef")
    assert find().gpus == (second,)
    for gpu, number in ((first, "0"), (second, "1")):
        env = environment((first, second), [gpu.uuid])
        assert (env["HIP_VISIBLE_DEVICES"], env["CUDA_VISIBLE_DEVICES"]) == (number, "")


def test_each_partition_is_a_gpu_and_none_is_charged_for_the_others(machine):
    about = {"bus": 5, "serial": 7, "memory": 24 * G, "own_memory": 192 * G}
    machine.set([AmdCard(**about), AmdCard(**about, partition=1, processes={1: 3 * G})])
    gpus = find().gpus
    assert [(gpu.memory, gpu.foreign, gpu.unified) for gpu in gpus] == [
        (24 * G, 0, False),
        (24 * G, 3 * G, False),
    ]
    assert gpus[0].uuid != gpus[1].uuid


def test_a_card_that_opencl_sees_too_counts_once_and_keeps_its_uuid(machine, opencl):
    opencl.set({"AMD APP": [Device("MI210", 0x1002, bus=0xC2, simd=(4, 16, 1))]})
    (before,) = find().gpus
    machine.set([AmdCard(), AmdCard()])
    found = find()
    assert [(gpu.opencl, gpu.ordinal) for gpu in found.gpus] == [(0, 0), (201, 1)]
    assert found.gpus[1].uuid == before.uuid
    assert Watcher(found).look(lambda pid: False) == found.gpus


def test_a_processors_own_graphics_do_not_take_a_real_cards_tasks(machine, nvml, monkeypatch):
    machine.set([AmdCard(None, 16 * G, 100306, 2, own_memory=G // 2)])
    assert [(gpu.name, gpu.unified) for gpu in find().gpus] == [("AMD gfx1036", True)]
    nvml.set([Card()])
    found = find()
    assert [gpu.vendor for gpu in found.gpus] == ["nvidia"]
    assert "list 0 in the agent's HIP_VISIBLE_DEVICES" in found.notes[0]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert [gpu.vendor for gpu in find().gpus] == ["nvidia", "amd"]


def test_a_card_that_cannot_be_used_gets_a_note(machine, monkeypatch):
    machine.add_pci(3)
    machine.add_pci(4, kind="0x040300")  # its sound
    machine.add_pci(5, vendor="0x1a03")
    found = find()
    (note,) = found.notes
    assert not found.gpus
    assert note.startswith(
        "the AMD card at 0000:03:00.0 cannot be used to compute: load the amdgpu"
    )
    machine.set([AmdCard()])
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "kfd")  # root may open any
    cards, (note,) = amd_cards.read(amdgpu.ask(str(machine.root)))
    assert not cards
    assert "add the agent's account to their group" in note


def test_cards_are_watched_like_nvidias(machine):
    machine.set([AmdCard(), AmdCard()])
    watcher = Watcher(found := find())
    first, second = (gpu.uuid for gpu in found.gpus)
    machine.set([AmdCard(processes={ME: 9 * G, 1: 4 * G}, busy=80), AmdCard()])
    gpus = watcher.look(lambda pid: pid == ME, {first: 10 * G})
    assert [gpu.foreign // G for gpu in gpus] == [4, 0]
    assert (watcher.cards[first].processes, watcher.cards[first].busy) == (
        {ME: 9 * G, 1: 4 * G},
        0.8,
    )
    machine.set([AmdCard(passed_in=False), AmdCard()])
    assert [(gpu.uuid, gpu.ordinal) for gpu in watcher.look(lambda pid: False)] == [(second, 0)]
