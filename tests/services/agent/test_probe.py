"""Cgroups are read from a tree of plain files here, laid out as the kernel's documentation says."""

import os
import subprocess
import sys

from runrig_agent.hardware import capacity
from runrig_agent.system import cgroups


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_v2_limits_of_any_ancestor_count(tmp_path):
    tree(
        tmp_path,
        {
            "proc/cgroup": "0::/lab/agent\n",
            "proc/mountinfo": f"30 25 0:26 / {tmp_path}/cg rw shared:4 - cgroup2 cgroup2 rw\n",
            "cg/lab/cpu.max": "50000 100000\n",
            "cg/lab/memory.max": "max\n",
            "cg/lab/agent/cpu.max": "max 100000\n",
            "cg/lab/agent/memory.max": "123456789\n",
        },
    )
    place = cgroups.own_place("memory", f"{tmp_path}/proc")
    assert place == cgroups.Place(cgroups.V2, f"{tmp_path}/cg", f"{tmp_path}/cg/lab/agent")
    assert (capacity.millicpus(place), capacity.memory(place)) == (500, 123456789)


def test_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    tree(
        tmp_path,
        {
            "proc/cgroup": "4:cpu,cpuacct:/docker/abc\n0::/\n",
            "proc/mountinfo": f"1 1 0:1 / {tmp_path}/unified rw - cgroup2 cgroup2 rw\n"
            f"2 1 0:2 /docker/abc {tmp_path}/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
            "cpu/cpu.cfs_quota_us": "25000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
        },
    )
    assert capacity.millicpus(cgroups.own_place("cpu", f"{tmp_path}/proc")) == 250


def test_cpus_are_counted_within_the_affinity():
    one = {min(os.sched_getaffinity(0))}
    code = f"import os; os.sched_setaffinity(0, {one})\n"
    code += "from runrig_agent.hardware.capacity import millicpus; print(millicpus(None))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"1000\n"
