"""The probe against a real NVIDIA card, with nvidia-smi and CUDA as witnesses."""

import csv
import shutil
import subprocess
import sys

import pytest

from runrig_agent.hardware.discovery import find
from runrig_agent.hardware.gpu_watcher import Watcher
from runrig_agent.hardware.gpus.visibility import environment
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("card")  # one test's memory would be foreign to another

# Prints the UUIDs of the devices that CUDA shows, and holds memory on the first until stdin ends.
PROGRAM = """
import ctypes as c, sys, uuid
cuda, count, found = c.CDLL("libcuda.so.1"), c.c_int(), []
if cuda.cuInit(0) == 0:
    cuda.cuDeviceGetCount(c.byref(count))
for index in range(count.value):
    assert cuda.cuDeviceGetUuid_v2(raw := c.create_string_buffer(16), index) == 0
    found.append(uuid.UUID(bytes=raw.raw))
if found:
    assert cuda.cuCtxCreate_v2(c.byref(c.c_void_p()), 0, 0) == 0
    assert cuda.cuMemAlloc_v2(c.byref(c.c_uint64()), c.c_size_t(1 << 30)) == 0
print(*found, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def listed():
    fields = "uuid,name,memory.total,compute_cap,driver_version"
    argv = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    done = shutil.which(argv[0]) and subprocess.run(argv, capture_output=True, text=True)
    if not done or done.returncode or not done.stdout.strip():
        pytest.skip("needs an NVIDIA card")
    return {row[0]: row[1:] for row in csv.reader(done.stdout.splitlines(), skipinitialspace=True)}


@pytest.fixture(scope="module")
def found(listed):
    found = find()
    assert cards(found.gpus), found.notes
    return found


def cards(gpus):
    return [gpu for gpu in gpus if gpu.vendor == "nvidia"]


def on(found, given):
    env, pipe = environment(found.gpus, given, cards=Watcher(found).cards), subprocess.PIPE
    argv = ["env", *(f"{name}={value}" for name, value in env.items()), sys.executable]
    return subprocess.Popen([*argv, "-c", PROGRAM], stdin=pipe, stdout=pipe, text=True)


def test_cards_are_as_nvidia_smi_lists_them(found, listed):
    for gpu in cards(found.gpus):
        assert gpu.cuda >= 1000
        assert gpu.flops > 1e11
        if not gpu.mig:
            name, megabytes, capability, driver = listed[gpu.uuid]
            assert (gpu.name, gpu.shown().capability, gpu.driver) == (name, capability, driver)
            assert megabytes == "[N/A]" or abs(gpu.memory / (1 << 20) - int(megabytes)) <= 1


def test_cuda_shows_a_task_just_the_card_that_it_was_given(found):
    for given in ([], *([gpu.uuid] for gpu in cards(found.gpus))):
        with on(found, given) as task:
            assert task.stdout.readline().split() == [uuid[4:] for uuid in given]


def test_memory_is_foreign_unless_a_task_holds_it(found):
    card, watcher = max(cards(found.gpus), key=lambda gpu: gpu.offered), Watcher(found)

    def foreign(ours, reserved):
        now = watcher.look(ours.__contains__, {card.uuid: reserved})
        return next(gpu.foreign for gpu in now if gpu.uuid == card.uuid)

    with on(found, [card.uuid]) as task:
        assert task.stdout.readline().strip()
        until(lambda: foreign((), 0) >= card.foreign + (1 << 30))
        until(lambda: foreign((task.pid,), card.memory) <= card.foreign)
    watcher.close()
