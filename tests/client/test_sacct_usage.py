"""The fields in which `sacct` gives a task's measured use."""

from types import SimpleNamespace

import pytest

from runrig_slurm.commands import sacct

M = 1 << 20
NOTHING = dict.fromkeys(("cpu_time", "peak_memory", "gpu_time", "peak_gpu_memory"))
RANKS = [NOTHING | {"peak_memory": size} for size in (M, 3 * M)]


@pytest.mark.parametrize(
    ("used", "tasks", "fields"),
    [
        ({}, 1, "||"),
        ({"cpu_time": 0.0}, 1, "00:00:00|cpu=00:00:00|cpu=00:00:00"),
        (
            {"cpu_time": 62, "peak_memory": 3 * M, "ranks": RANKS},
            2,
            "00:00:31|cpu=00:01:02,mem=4096K|cpu=00:00:31,mem=2048K",
        ),
        (
            {"cpu_time": 2, "gpu_time": 150, "peak_gpu_memory": 80 * M},
            2,
            "00:00:01|cpu=00:00:02,gres/gpumem=80M,gres/gpuutil=150"
            "|cpu=00:00:01,gres/gpumem=40M,gres/gpuutil=75",
        ),
    ],
)
def test_only_what_was_measured_is_listed(used, tasks, fields):
    task = SimpleNamespace(**NOTHING | {"duration": 100, "ranks": []} | used)
    record = SimpleNamespace(ran=task, task_count=str(tasks))
    values = {field.title: field.read for field in sacct.FIELDS}
    names = ("AveCPU", "TRESUsageInTot", "TRESUsageInAve")
    assert "|".join(values[name](record) for name in names) == fields
