"""Fixtures for a probe in the test's own process."""

import os

import pytest

from runrig_agent.hardware import gpu_watcher
from runrig_agent.hardware.gpus import driver_process, masks, sysfs
from runrig_agent.hardware.gpus.visibility import LOADER
from tests.support.gpus.amdgpu import Sysfs
from tests.support.gpus.nvml import Nvml
from tests.support.gpus.opencl import OpenCl


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """Whatever this machine has is out of sight. It gives the /sys that stands in for its own."""
    for name in (*masks.ALL, *LOADER, "CUDA_DEVICE_ORDER", "POCL_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "libnvidia-ml.so.1").touch()
    before = filter(None, (str(tmp_path), os.environ.get("LD_LIBRARY_PATH")))
    use(monkeypatch, {"LD_LIBRARY_PATH": os.pathsep.join(before), "OCL_ICD_VENDORS": str(tmp_path)})
    monkeypatch.setattr(gpu_watcher, "TIMEOUT", 60)
    monkeypatch.setattr(
        driver_process, "TIME_LIMITS", dict.fromkeys(driver_process.TIME_LIMITS, 100)
    )
    monkeypatch.setattr(sysfs, "ROOT", str(tmp_path / "root"))
    # The stand-ins give the pids of the test's own namespace, so to them it is the host's.
    monkeypatch.setattr(sysfs, "_FIRST_PID_NAMESPACE", os.stat("/proc/self/ns/pid").st_ino)
    return Sysfs(sysfs.ROOT)


@pytest.fixture
def nvml(machine, monkeypatch, tmp_path):
    use(monkeypatch, (driver := Nvml(tmp_path / "nvml")).env)
    yield driver
    driver.set([])  # ends any hang


@pytest.fixture
def opencl(machine, monkeypatch, tmp_path):
    use(monkeypatch, (driver := OpenCl(tmp_path / "opencl")).env)
    return driver


def use(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
