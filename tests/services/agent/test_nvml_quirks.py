"""What real NVIDIA drivers and the programs that use them are known to do, on the stand-in."""

import pytest

from runrig_agent.hardware import gpu_watcher
from runrig_agent.hardware.discovery import find
from runrig_agent.hardware.gpu_watcher import Watcher
from runrig_agent.hardware.gpus.visibility import environment
from tests.support.gpus import nvml as codes
from tests.support.gpus.fixtures import machine, nvml, use  # noqa: F401
from tests.support.gpus.nvml import Card, Instance, Nvml
from tests.support.waiting import is_running, until

# ruff: noqa: F811
G = 1 << 30


def nobody(pid):
    return False


def test_nvml_starts_once_for_a_task_and_is_closed_after_it(nvml, monkeypatch):
    nvml.set([card := Card()])
    watcher = Watcher(find())
    for card.busy in (10, 20, 30):
        nvml.set([card])
        watcher.look(nobody, {card.uuid: G})
        assert watcher.cards[card.uuid].busy == card.busy / 100
    _, kept = nvml.starts()
    assert is_running(kept)
    watcher.look(nobody)
    until(lambda: not is_running(kept))
    monkeypatch.setattr(gpu_watcher, "RENEW_AFTER", 0)
    for _ in range(2):
        watcher.look(nobody, {card.uuid: G})
    assert len(nvml.starts()) == 4


def test_a_process_that_stays_is_replaced_if_it_crashes(nvml):
    nvml.set([card := Card()])
    watcher = Watcher(find())
    for card.unlisted, crash in ((0, False), (0, True), (9 * G, False)):
        nvml.set([card], crash=crash)
        (gpu,) = watcher.look(nobody, {card.uuid: G})
    assert (gpu.foreign, len(nvml.starts())) == (8 * G, 3)
    watcher.close()
    until(lambda: not any(map(is_running, nvml.starts())))


def test_a_sleeping_card_is_not_woken_and_counts_as_free(nvml, machine):
    nvml.set([card := Card(bus=1, unlisted=20 * G)])
    watcher = Watcher(find())
    machine.add_pci(1, vendor="0x10de", power="suspended")
    assert [(gpu.uuid, gpu.foreign) for gpu in watcher.look(nobody)] == [(card.uuid, 0)]
    assert len(nvml.starts()) == 1
    machine.add_pci(1, vendor="0x10de", power="active")
    assert watcher.look(nobody)[0].foreign == 20 * G


def test_exclusive_and_unified_cards_are_marked(nvml):
    memory = ("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2")
    unified = Card(errors=dict.fromkeys(memory, codes.NOT_SUPPORTED))
    nvml.set(cards := [Card(), Card(exclusive=True), unified])
    found = find()
    marks = [(gpu.exclusive, gpu.unified) for gpu in found.gpus]
    assert marks == [(False, False), (True, False), (False, True)]
    cards[0].exclusive, cards[1].exclusive = True, False
    nvml.set(cards)
    assert [gpu.exclusive for gpu in Watcher(found).look(nobody)] == [True, False, False]


def test_a_name_that_is_not_text_costs_only_the_name(nvml):
    garbled = b"\xf8\x95\xa0\x81\x8e\xf8\x91\x80\x81\x89".decode(errors="surrogateescape")
    nvml.set([Card(garbled), Card("Tesla T4")])
    assert [gpu.name for gpu in find().gpus] == ["NVIDIA GPU", "Tesla T4"]


@pytest.mark.parametrize("early_535", [False, True])
def test_both_records_of_a_process_are_read_rightly(monkeypatch, tmp_path, early_535):
    use(monkeypatch, (driver := Nvml(tmp_path / "nvml", early_535)).env)
    held = {101: G, 102: 2 * G, 103: 3 * G, 104: 4 * G}
    driver.set([card := Card(processes=held | {105: None}, graphics={106: G, 107: 2 * G})])
    watcher = Watcher(find())
    watcher.look(nobody)
    assert watcher.cards[card.uuid].processes == held | {106: G, 107: 2 * G}


@pytest.mark.parametrize(
    ("neighbour", "is_numbered"),
    [
        ({}, True),
        ({"lost": True}, False),
        ({"errors": {"every": codes.NO_PERMISSION}}, False),
        ({"mig": [Instance()]}, False),
        ({"bus": 9}, False),
    ],
)
def test_a_task_gets_numbers_unless_they_could_mean_other_cards(
    nvml, monkeypatch, neighbour, is_numbered
):
    nvml.set([Card(**neighbour), second := Card(), third := Card()])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", own := f"{third.uuid},{second.uuid}")
    found = find()
    env = environment(found.gpus, own.split(","), cards=Watcher(found).cards)
    assert env == {
        "CUDA_VISIBLE_DEVICES": "2,1" if is_numbered else own,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "RUNRIG_GPUS": own,
    }
