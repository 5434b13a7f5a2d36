"""The parts of the probe that need no driver."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_agent.hardware import host
from runrig_agent.hardware.gpus import foreign_memory, masks, nvml_cards, peak_flops
from runrig_agent.hardware.gpus.visibility import POCL, environment
from runrig_shared.events.hardware import Gpu

G = 1 << 30


def test_boincs_examples_of_peak_flops():
    h100 = peak_flops.nvidia(132 * peak_flops.cores_per_unit(900), 900, 1.98e9)
    assert h100 == pytest.approx(66.908e12, 1e-5)
    assert peak_flops.amd(60, (4, 16, 1), 1.8e9) == 13.824e12
    assert peak_flops.other("intel", 24, 1.15e9) == 220.8e9


def test_the_other_rules_of_peak_flops():
    cores = {103: 8, 200: 32, 201: 48, 0: 48, 305: 192, 502: 128, 600: 64, 601: 128, 705: 64}
    cores |= {800: 64, 806: 128, 1200: 128}
    assert {capability: peak_flops.cores_per_unit(capability) for capability in cores} == cores
    assert peak_flops.nvidia(240, 103, 1e9) == 720e9
    assert peak_flops.amd(10, (), 1e9) == peak_flops.amd(10, (4, 0, 1), 1e9) == 800e9
    assert peak_flops.other("qualcomm", 2, 1e9) == 256e9
    assert peak_flops.other("apple", 8, 0) == peak_flops.other("apple", 1 << 30, 1e9) == 1e11


def answer():
    about = {"name": "A100", "memory": G, "used": 0, "processes": []}
    card = about | {"capability": 800, "cores": 1, "megahertz": 1}
    part = about | {"units": 1, "compute_instance": 0}
    parts = [part | {"uuid": f"MIG-d{n}", "gpu_instance": n} for n in (1, 2)]
    return {
        "driver": "550",
        "cuda": 12040,
        "cards": [
            card | {"uuid": "GPU-aa1"},
            card | {"uuid": "GPU-aa2"},
            {"error": "GPU is lost"},
            card | {"uuid": "GPU-c", "instances": parts},
        ],
    }


@pytest.mark.parametrize(
    ("mask", "left", "invalid"),
    [
        ("1,0", "GPU-aa1 GPU-aa2", None),
        (" 1 , 1,", "GPU-aa2", None),
        ("", "", None),
        ("-1", "", None),
        ("0,-1,1", "GPU-aa1", None),
        ("0,4,1", "GPU-aa1", "4"),
        ("1,all,0", "GPU-aa2", "all"),
        ("NoDevFiles", "", "NoDevFiles"),
        ("2,1", "GPU-aa2", None),
        ("GPU-aa2,0", "GPU-aa1 GPU-aa2", None),
        ("GPU-AA1", "GPU-aa1", None),
        ("GPU-aa,0", "", "GPU-aa"),
        ("3", "MIG-d1 MIG-d2", None),
        ("GPU-c", "MIG-d1 MIG-d2", None),
        ("MIG-d2", "MIG-d2", None),
        ("MIG-GPU-c/1/0", "MIG-d1", None),
        ("MIG-d", "", "MIG-d"),
    ],
)
def test_an_inherited_cuda_mask(mask, left, invalid):
    found, notes = nvml_cards.read(answer(), {"CUDA_VISIBLE_DEVICES": mask}, G)
    assert [card.gpu.uuid for card in found] == left.split()
    assert [note.split("'")[1] for note in notes if "ends at" in note] == [invalid] * bool(invalid)


entries = st.sampled_from(["0", "1", "3", "-1", "GPU-a", "MIG-d1", "²", "9" * 5000]) | st.text()


@given(st.lists(entries, max_size=5), entries)
def test_a_longer_mask_never_hides_more(mask, more):
    shorter, longer = (
        {card.gpu for card in nvml_cards.read(answer(), {masks.NVIDIA: ",".join(each)}, G)[0]}
        for each in (mask, [*mask, more])
    )
    assert shorter <= longer


@pytest.mark.parametrize(
    ("vendor", "env", "has_nvidia", "left"),
    [
        ("amd", {masks.ROCM: "GPU-beef,0"}, False, [2, 0]),
        ("amd", {masks.ROCM: "2,1", masks.HIP: "0"}, False, [2]),
        ("amd", {masks.ROCM: ""}, False, []),
        ("amd", {masks.NVIDIA: "1"}, False, [1]),
        ("amd", {masks.NVIDIA: "1"}, True, [0, 1, 2]),
        ("intel", {masks.INTEL: ""}, False, [0, 1, 2]),
        ("other", {masks.NVIDIA: ""}, False, [0, 1, 2]),
    ],
)
def test_other_vendors_masks(vendor, env, has_nvidia, left):
    assert masks.of_opencl(vendor, ["", "", "GPU-beef"], env, has_nvidia)[0] == left


def gpu(uuid, vendor, ordinal, platform, name="a GPU", **more):
    about = {"uuid": uuid, "vendor": vendor, "name": name, "memory": G}
    return Gpu(**about, ordinal=ordinal, opencl_platform=platform, **more)


NODE = (
    gpu("GPU-1", "nvidia", 1, "NVIDIA CUDA"),
    gpu("amd1", "amd", 1, "AMD APP"),
    gpu("amd3", "amd", 3, "AMD APP"),
    gpu("intel", "intel", 0, "Intel(R) OpenCL Graphics"),
    gpu("cpu", "other", 0, POCL, "cpu-haswell", cpu=True),
    gpu("mali", "other", 0, "rusticl", "Mali (panfrost, 1.2)"),
    gpu("twin1", "other", 1, "rusticl", "Twin"),
    gpu("twin2", "other", 2, "rusticl", "Twin"),
)
NONE = {
    "RUNRIG_GPUS": "",
    "CUDA_VISIBLE_DEVICES": "",
    "ZE_AFFINITY_MASK": "1024",
    **dict.fromkeys(("HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "-1"),
    "POCL_DEVICES": "none",
}


def test_a_task_that_asked_for_no_device_sees_none():
    assert environment((), ()) == {"RUNRIG_GPUS": "", "CUDA_VISIBLE_DEVICES": ""}
    assert environment(NODE, (), {"OCL_ICD_VENDORS": "/opt/icd"}) == NONE


@pytest.mark.parametrize(
    ("own", "context", "changed"),
    [
        ("GPU-1", "NVIDIA CUDA:0", {masks.NVIDIA: "GPU-1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
        (
            "amd3,amd1",
            "AMD APP:0,1",
            {masks.HIP: "3,1", masks.AMD_OPENCL: "3,1"},
        ),
        ("intel", "Intel(R) OpenCL Graphics:0", {masks.INTEL: "0"}),
        ("cpu", f"{POCL}:0", {"POCL_DEVICES": "pthread"}),
        ("mali,twin2", "rusticl:Mali (panfrost,2", {}),
    ],
)
def test_a_task_sees_its_own_devices_and_no_others(own, context, changed):
    env = environment(NODE, own.split(","), {"OCL_ICD_VENDORS": "/opt/icd", "TOKEN": "secret"})
    always = {"RUNRIG_GPUS": own, "PYOPENCL_CTX": context, "OCL_ICD_VENDORS": "/opt/icd"}
    assert env == NONE | always | changed


def test_a_card_that_is_withdrawn_is_still_its_tasks():
    assert environment((), ["MIG-1"])["CUDA_VISIBLE_DEVICES"] == "MIG-1"


sizes = st.integers(0, 100 * G)


@given(st.lists(sizes, max_size=4), st.lists(sizes, max_size=4), sizes, sizes)
def test_strangers_always_count_and_tasks_never_do(tasks, strangers, unknown, reserved):
    processes = dict(enumerate([*tasks, *strangers, unknown]))
    ours, exists = range(len(tasks)).__contains__, range(len(processes) - 1).__contains__
    size = foreign_memory.measure(sum(processes.values()), processes, reserved, 0, ours, exists)
    assert size == sum(strangers) + max(0, unknown - max(0, reserved - sum(tasks)))


@given(sizes, st.lists(st.tuples(sizes, sizes)))
def test_a_nameless_stranger_is_never_taken_for_a_task(stranger, tasks):
    size = 0
    for held, spare in [(0, 0), *tasks]:
        size = foreign_memory.measure(stranger + held, {}, held + spare, size, bool, bool)
        assert size == stranger
    assert foreign_memory.measure(0, {}, G, size, bool, bool) == 0


@given(st.lists(sizes | st.integers(0, G)), sizes)
def test_the_steady_figure_is_never_too_low_and_settles(history, last):
    steady = foreign_memory.Smoothed()
    for size in history:
        shown = steady.take(size)
        assert size < foreign_memory.TINY or size <= shown
        assert shown < size + 2 * foreign_memory.STEP
    assert [steady.take(last) for _ in range(foreign_memory.LOOKS_TO_FALL)][
        -1
    ] == foreign_memory.rounded(last)


def test_use_that_wavers_round_a_step_does_not_show():
    steady = foreign_memory.Smoothed()
    assert {steady.take(G + change) for change in (1, -1, -1) * 5} == {G + foreign_memory.STEP}


def test_platforms_have_boincs_names_with_the_machines_own_first(tmp_path):
    assert host.platforms("x86_64", str(tmp_path)) == ("x86_64-pc-linux-gnu",)
    assert host.platforms("aarch64", str(tmp_path)) == ("aarch64-unknown-linux-gnu",)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/ld-linux.so.2").touch()
    assert host.platforms("x86_64", str(tmp_path)) == ("x86_64-pc-linux-gnu", "i686-pc-linux-gnu")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("model name\t: A  B\nflags\t\t: pni avx\n\nflags\t: x\n", ("A B", "avx pni sse3")),
        ("processor\t: 0\nFeatures\t: fp asimd\n", ("", "asimd fp")),
        ("", ("", "")),
    ],
)
def test_cpu_flags(tmp_path, text, found):
    (tmp_path / "cpuinfo").write_text(text)
    assert host.read_cpu(str(tmp_path / "cpuinfo")) == found


def test_the_benchmark_is_work_over_cpu_time(monkeypatch):
    def measured(tick):
        ticks = iter(range(10**6))
        monkeypatch.setattr(time, "thread_time", lambda: next(ticks) // 4 * tick)
        return host.benchmark()

    assert measured(0.001) == pytest.approx(10 * measured(0.01))
