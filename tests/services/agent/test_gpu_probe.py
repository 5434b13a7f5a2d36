"""The probe, through the real bindings: against stand-in drivers, and against pocl."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import types

import pytest

from runrig_agent.hardware import gpu_watcher
from runrig_agent.hardware.discovery import find
from runrig_agent.hardware.gpu_watcher import Watcher
from runrig_agent.hardware.gpus import driver_process, foreign_memory
from runrig_agent.hardware.gpus.visibility import environment
from tests.support.gpus import nvml as codes
from tests.support.gpus.fixtures import machine, nvml, opencl, use  # noqa: F401
from tests.support.gpus.nvml import Card, Instance
from tests.support.gpus.opencl import Device, pocl_env
from tests.support.waiting import is_running, until

# ruff: noqa: F811
G = 1 << 30
NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086
NO_SUCH_PID = 1 << 23  # past the kernel's limit, as a pid of another namespace may be
ME = os.getpid()


def uuids(devices):
    return [device.uuid for device in devices]


def nobody(pid):
    return False


def test_a_machine_without_drivers_has_nothing_to_say_or_watch(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda a, **k: started.append(a[2]) or popen(a, **k))
    found = find()
    assert (found.gpus, found.notes, found.watched) == ((), (), {})
    assert started == ["nvml"]
    assert "needs an OpenCL driver" in find(opencl_cpus=True).notes[0]


def test_cards_are_described_and_printed(nvml, cli):
    cards = [Card(processes={1: 3 * G}), Card("Tesla T4", 16 * G, "7.5", 2560, 1590)]
    nvml.set([*cards, Card(lost=True)])
    found = json.loads(cli("probe", "--json").stdout)
    assert found["gpus"][0] == {
        "uuid": cards[0].uuid,
        "vendor": "nvidia",
        "name": "NVIDIA H100 80GB HBM3",
        "memory": 80 * G,
        "foreign_memory": 3 * G,
        "idle_since": None,
        "flops": pytest.approx(66.908e12, 1e-5),
        "capability": "9.0",
        "driver": "550.54.15",
        "cuda": "12.4",
        "opencl": None,
        "mig": False,
        "cpu": False,
    }
    assert found["platforms"][0].endswith("-linux-gnu")
    assert min(found["cpus"], found["memory"], found["cpu_flops"]) > 0
    printed = cli("probe")
    row = f"nvidia Tesla T4 16G - 8.1 TFLOPS 7.5 550.54.15 12.4 - {cards[1].uuid}"
    assert printed.stdout.splitlines()[-1].split() == row.split()
    assert printed.stderr == "NVML: card 2 is left out: GPU is lost\n"


def test_mig_instances_are_offered_and_never_their_parent(nvml, opencl):
    parts = [Instance(), None, Instance("NVIDIA H100 80GB HBM3 MIG 3g.40gb", 40 * G, 60)]
    halves = [Instance(memory=20 * G, gpu_instance=5), Instance(memory=20 * G, gpu_instance=5)]
    nvml.set([Card(mig=parts), Card(mig=[]), Card(mig=halves)])
    opencl.set({"NVIDIA CUDA": [Device("NVIDIA H100", NVIDIA, bus=1, capability=(9, 0))]})
    found = find()
    assert uuids(found.gpus) == uuids([parts[0], parts[2], *halves])
    assert [gpu.memory // G for gpu in found.gpus] == [10, 40, 10, 10]
    assert {(gpu.mig, gpu.capability, gpu.opencl) for gpu in found.gpus} == {(True, 900, 201)}
    assert found.gpus[1].flops == pytest.approx(66.908e12 * 60 / 132, 1e-5)
    assert found.notes == ("NVML: card 1 is in MIG mode, with no instance that can be used",)


def test_one_cards_error_costs_only_that_card(nvml):
    asked = ("NumGpuCores", "MaxClockInfo", "PciInfo_v3", "ComputeRunningProcesses_v3")
    shy = Card(errors={f"nvmlDeviceGet{name}": codes.NOT_SUPPORTED for name in asked})
    memory = ("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2")
    unified = Card(errors=dict.fromkeys(memory, codes.NOT_SUPPORTED))
    old = Card(errors={memory[1]: codes.FUNCTION_NOT_FOUND}, reserve=0, unlisted=G)
    out = [
        Card(errors={"every": codes.NO_PERMISSION}),
        Card(lost=True),
        Card(errors={"nvmlDeviceGetMaxClockInfo": codes.GPU_IS_LOST}),
        Card(errors=dict.fromkeys(memory, codes.NO_PERMISSION)),
        Card(prohibited=True),
    ]
    nvml.set([*out, shy, unified, old])
    found = find()
    assert uuids(found.gpus) == uuids([shy, unified, old])
    assert found.gpus[0].flops == 1e11
    assert found.gpus[1].memory == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert found.gpus[2].offered == 79 * G
    denied, lost = "Insufficient Permissions", "GPU is lost"
    causes = [denied, lost, lost, denied, "its compute mode is Prohibited"]
    assert list(found.notes) == [f"NVML: card {n} is left out: {c}" for n, c in enumerate(causes)]


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (codes.NO_PERMISSION, "Insufficient Permissions"),
        (codes.DRIVER_NOT_LOADED, "Driver Not Loaded"),
        (codes.VERSION_MISMATCH, "version mismatch"),
    ],
)
def test_a_driver_that_will_not_start_says_why(nvml, error, words):
    nvml.set([Card()], error=error)
    found = find()
    assert (found.gpus, found.watched) == ((), {})
    assert words in found.notes[0]


def test_an_inherited_mask_counts_only_the_cards_that_may_be_opened(nvml, opencl, monkeypatch):
    cards = [Card(errors={"every": codes.NO_PERMISSION}), Card(), Card()]
    nvml.set(cards)
    seen = [Device("H100", NVIDIA, uuid=card.uuid, bus=n) for n, card in enumerate(cards, 1)]
    opencl.set({"NVIDIA CUDA": seen[1:]})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    found = find()
    assert [(gpu.uuid, gpu.opencl) for gpu in found.gpus] == [(cards[2].uuid, 201)]
    assert "CUDA_VISIBLE_DEVICES hides 1 of 2 GPUs" in found.notes


def test_a_task_gets_its_card_by_uuid_however_cuda_numbers_them(nvml, monkeypatch):
    slow, fast = Card("Tesla T4", 16 * G, "7.5", 2560, 1590, bus=3), Card(bus=9)
    nvml.set([fast, slow])
    found = find()
    assert uuids(found.gpus) == uuids([slow, fast])
    assert environment(found.gpus, [slow.uuid]) == {
        "CUDA_VISIBLE_DEVICES": slow.uuid,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "RUNRIG_GPUS": slow.uuid,
    }
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    found = find()
    assert uuids(found.gpus) == [slow.uuid]
    assert "is read in PCI order" in found.notes[-1]


def test_each_device_counts_once_whoever_sees_it(nvml, opencl):
    cards = [Card(), Card(errors={"nvmlDeviceGetNumGpuCores": codes.FUNCTION_NOT_FOUND})]
    nvml.set(cards)
    radeon = {"units": 60, "megahertz": 1800, "simd": (4, 16, 1)}
    opencl.set(
        {
            "Clover": [Device("Radeon VII (vega20)", AMD), Device("Radeon VII (vega20)", AMD)],
            "rusticl": [Device("Radeon", AMD, bus=0xC1), Device("Radeon HD (r600, x)", AMD, bus=7)],
            "NVIDIA CUDA": [
                Device("H100", NVIDIA, uuid=cards[0].uuid),
                Device("H100", NVIDIA, units=132, megahertz=1980, bus=2, capability=(9, 0)),
            ],
            "AMD Accelerated Parallel Processing": [
                Device("AMD Radeon VII", AMD, bus=bus, **radeon) for bus in (0xC1, 0xC2)
            ],
            "Intel(R) OpenCL Graphics": [Device("Intel(R)  UHD ", INTEL, uuid="ab" * 16)] * 2,
            "Intel(R) FPGA Emulation": [Device("FPGA", 0x1172, kind=8)],
            "QUALCOMM Snapdragon": [Device("Adreno", 1, "QUALCOMM")],
            "ARM Platform": [Device("Mali", 2, "ARM"), Device("Mali 2", 2, available=False)],
        }
    )
    found = find()
    assert sorted((gpu.vendor, gpu.name, round(gpu.flops / 1e8)) for gpu in found.gpus) == [
        *[("amd", "AMD Radeon VII", 138_240)] * 2,
        ("amd", "Radeon HD (r600, x)", 22_080),
        *[("intel", "Intel(R) UHD", 2208)] * 2,
        *[("nvidia", "NVIDIA H100 80GB HBM3", 669_082)] * 2,
        ("other", "Mali", 2208),
        ("qualcomm", "Adreno", 35_328),
    ]
    assert len(set(uuids(found.gpus))) == 9
    assert {gpu.opencl for gpu in found.gpus} == {201}
    assert found.notes == ("OpenCL: Mali 2 is not available",)
    assert Watcher(found).look(nobody) == found.gpus


def test_devices_hidden_from_the_agent_keep_their_numbers(opencl, monkeypatch):
    nvidia = [Device("T4", NVIDIA, uuid=f"{n}" * 32, bus=n, capability=(7, 5)) for n in (1, 2)]
    opencl.set(
        {
            "NVIDIA CUDA": nvidia,
            "AMD APP": [Device("MI50", AMD, bus=bus, simd=(4, 16, 1)) for bus in (3, 4, 5)],
            "Intel(R) OpenCL Graphics": [Device("Arc", INTEL, bus=bus) for bus in (6, 7)],
        }
    )
    every = find().gpus
    hiding = {"ROCR_VISIBLE_DEVICES": "1,2", "GPU_DEVICE_ORDINAL": "1", "ZE_AFFINITY_MASK": "1"}
    use(monkeypatch, hiding | {"CUDA_VISIBLE_DEVICES": "GPU-2222"})
    gpus = find().gpus
    assert [(gpu.vendor, gpu.ordinal) for gpu in gpus] == [("amd", 2), ("intel", 1), ("nvidia", 1)]
    assert set(gpus) < set(every)
    env = environment(gpus, uuids(gpus))
    assert (env["HIP_VISIBLE_DEVICES"], env["ZE_AFFINITY_MASK"]) == ("2", "1")
    assert env["CUDA_VISIBLE_DEVICES"] == "GPU-22222222-2222-2222-2222-222222222222"


@pytest.mark.parametrize("library", ["NVML", "OpenCL"])
@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_broken_library_leaves_the_others_devices(nvml, opencl, library, fault):
    nvml.set([Card()], **{fault: library == "NVML"})
    opencl.set({"Intel": [Device("Arc", INTEL)]}, **{fault: library == "OpenCL"})
    if fault == "hang":
        driver_process.TIME_LIMITS[library.lower()] = 0.6
    found = find()
    assert [gpu.vendor for gpu in found.gpus] == ["intel" if library == "NVML" else "nvidia"]
    words = "crashed: Segmentation fault" if fault == "crash" else "passed its time limit of 0.6 s"
    assert found.notes == (f"the {library} probe {words}",)
    until(lambda: not any(map(is_running, nvml.starts() + opencl.starts())))


def test_a_hung_child_ends_by_itself_if_the_agent_is_gone(nvml):
    nvml.set([], hang=True)
    done = subprocess.run(
        [sys.executable, driver_process._DRIVERS, "nvml", "0.3"], capture_output=True, input=b""
    )
    assert done.returncode == -signal.SIGALRM


def test_drivers_without_pyopencl_name_the_extra(opencl, monkeypatch):
    spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "pyopencl" else spec(n))
    assert "install runrig[opencl]" in find().notes[0]


def test_pocls_cpu_is_admitted_on_request_and_seen_only_by_its_task(monkeypatch, tmp_path):
    use(monkeypatch, pocl_env() | {"POCL_DEVICES": "basic pthread", "POCL_MEMORY_LIMIT": "1"})
    monkeypatch.setenv("POCL_CACHE_DIR", os.devnull + "/cache")
    assert "set POCL_CACHE_DIR" in find(opencl_cpus=True).notes[0]
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "cache"))
    refused = find()
    assert not refused.gpus
    assert "--opencl-cpus admits it" in refused.notes[0]
    (gpu,) = find(opencl_cpus=True).gpus[1:]
    assert (gpu.vendor, gpu.cpu, gpu.memory, gpu.opencl >= 102) == ("other", True, G, True)
    monkeypatch.setenv("POCL_MEMORY_LIMIT", "2")
    gpus = find(opencl_cpus=True).gpus
    assert gpus[1].uuid == gpu.uuid != gpus[0].uuid

    def seen_by(given, code):
        env = environment(gpus, given, os.environ)
        env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "POCL_CACHE_DIR")}
        argv = [sys.executable, "-c", f"import pyopencl as cl; print({code})"]
        return " ".join(subprocess.check_output(argv, env=env | extra, text=True).split())

    extra, count = {}, "len(cl.get_platforms()[0].get_devices())"
    assert seen_by([gpu.uuid], f"{count}, cl.choose_devices()[0].name") == f"1 {gpu.name}"
    extra = pocl_env()
    assert seen_by([], count) == "0"


@pytest.mark.parametrize("driver", ["535.104.05", "570.86.15"])
def test_only_what_others_hold_lowers_what_a_card_offers(nvml, driver):
    cards = [
        Card(graphics={1: 4 << 20}),
        Card(processes={ME: 30 * G, 1: 5 * G + 1}, graphics={1: 5 * G + 1}),
        Card(),
        Card(),
        Card(unlisted=30 * G),
        Card(mig=[Instance(processes={1: 2 * G})]),
    ]
    nvml.set(cards, driver=driver)
    watcher = Watcher(find())
    cards[2].processes = {NO_SUCH_PID: 30 * G}
    cards[3].processes, cards[3].unlisted = {1: None}, 30 * G
    nvml.set(cards, driver=driver)
    reserved = {cards[at].uuid: size * G for at, size in {1: 10, 2: 80, 3: 20, 4: 40}.items()}
    held = [gpu.foreign for gpu in watcher.look(lambda pid: pid == ME, reserved)]
    watcher.close()
    assert held == [0, 5 * G + foreign_memory.STEP, 0, 10 * G, 30 * G, 2 * G]


def test_cards_that_go_are_withdrawn_until_they_return(nvml, caplog):
    first, second, third = cards = [Card(), Card(), Card(lost=True)]
    nvml.set(cards)
    watcher = Watcher(find())
    first.lost = True
    nvml.set(cards)
    assert uuids(watcher.look(nobody)) == uuids(watcher.look(nobody)) == [second.uuid]
    assert caplog.messages.count("NVML: card 0 is left out: GPU is lost") == 1
    first.lost = third.lost = False
    nvml.set(cards)
    assert uuids(watcher.look(nobody)) == uuids(cards)


def test_an_index_never_comes_to_mean_another_card(nvml, monkeypatch):
    nvml.set(cards := [Card(), Card(), Card()])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    watcher = Watcher(find())
    nvml.set(cards[1:])
    assert uuids(watcher.look(nobody)) == [cards[1].uuid]


def test_a_driver_that_keeps_crashing_loses_its_cards(nvml):
    nvml.set(cards := [Card()])
    watcher = Watcher(find())
    nvml.set(cards, crash=True)
    assert [len(watcher.look(nobody)) for _ in range(3)] == [1, 1, 0]
    nvml.set(cards)
    assert uuids(watcher.look(nobody)) == uuids(cards)


def test_a_slow_answer_is_taken_up_by_a_later_look(nvml, monkeypatch):
    nvml.set([Card()])
    watcher = Watcher(found := find())
    nvml.set([Card()], hang=True)
    monkeypatch.setattr(gpu_watcher, "TIMEOUT", 0.01)
    assert {watcher.look(nobody) for _ in range(10)} == {found.gpus}
    nvml.set([Card(unlisted=G)])
    until(lambda: watcher.look(nobody)[0].foreign == G)
    assert len(nvml.starts()) == 2


@pytest.mark.parametrize("killable", [True, False])
def test_a_driver_that_stays_hung_loses_its_cards_and_piles_nothing_up(nvml, monkeypatch, killable):
    nvml.set(cards := [Card()])
    watcher = Watcher(find())
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(driver_process, "time", clock)
    monkeypatch.setattr(gpu_watcher, "TIMEOUT", 0.01)
    if not killable:  # as one that is stuck in the kernel
        monkeypatch.setattr(subprocess.Popen, "kill", lambda process: None)
    nvml.set(cards, hang=True)
    offered = []
    for turn in range(3):
        wanted = 2 + turn * killable
        until(lambda wanted=wanted: watcher.look(nobody) and len(nvml.starts()) == wanted)
        clock.now += 101
        offered.append(len(watcher.look(nobody)))
    assert offered == [1, 1, 0]
    assert len(nvml.starts()) == (4 if killable else 2)
    nvml.set(cards)
    assert uuids(until(lambda: watcher.look(nobody))) == uuids(cards)
    until(lambda: not any(map(is_running, nvml.starts())))


def test_a_driver_that_was_slow_only_at_the_start_is_still_watched(nvml):
    nvml.set(cards := [Card()], hang=True)
    driver_process.TIME_LIMITS["nvml"] = 0.1
    found = find()
    driver_process.TIME_LIMITS["nvml"] = 100
    nvml.set(cards)
    assert (found.gpus, found.watched) == ((), {"nvml": {}})
    assert uuids(Watcher(found).look(nobody)) == uuids(cards)
