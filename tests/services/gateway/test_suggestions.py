"""Which needs are suggested, given what a job asked for and used."""

from types import SimpleNamespace

import pytest

from runrig_gateway.api.suggestions import suggest
from runrig_shared.events.use import Use
from runrig_shared.job.spec import JobSpec
from tests.support.events import G

GPU = {"gpus": 1}


def suggested(asked, peak=G, longest=100, succeeded=1, failed=0, ended=1.0, **used):
    counts = SimpleNamespace(succeeded=succeeded, failed=failed, cancelled=0)
    shown = SimpleNamespace(
        job=SimpleNamespace(tasks=counts, ended=ended),
        spec=JobSpec.build(command=("x",), **asked),
        use=Use(**{"cpu_reserved": 100, "most_cpus": 1} | used),
        peak_memory=peak,
        longest=longest,
    )
    return " ".join(f"--{each.option} {each.value}" for each in suggest(shown))


@pytest.mark.parametrize(
    ("asked", "used", "words"),
    [
        ({"memory": 2 * G, "time": 600}, {}, ""),
        ({"millicpus": 16000, "memory": 64 * G}, {}, "--cpus 1 --memory 2G"),
        ({"millicpus": 16000}, {"most_cpus": 1.05}, "--cpus 1"),
        ({"millicpus": 16000}, {"most_cpus": 12}, ""),
        ({"millicpus": 16000}, {"most_cpus": 0}, ""),
        ({}, {"most_cpus": 0.01}, ""),
        ({}, {"most_cpus": 7.8}, "--cpus 8"),
        ({"memory": G}, {"peak": 20 << 20}, "--memory 128M"),
        ({"memory": G // 4}, {"peak": 20 << 20}, ""),
        ({"memory": 64 * G}, {"peak": 0}, ""),
        ({}, {"peak": 8 * G, "memory_used": 8, "memory_reserved": 2}, "--memory 10G"),
        ({"time": 86400}, {}, "--time 10m"),
        ({"time": 86400}, {"longest": 4000}, "--time 3h"),
        (GPU, {"gpu_reserved": 100}, "--gpus 0"),
        (GPU, {"gpu_reserved": 5}, ""),
        (GPU, {}, ""),
        (GPU, {"gpu_reserved": 100, "gpu_used": 10, "peak_gpu_memory": 3 * G}, "--gpu-memory 4G"),
        (GPU, {"gpu_reserved": 100, "gpu_used": 90, "peak_gpu_memory": 3 * G}, ""),
        (GPU | {"gpu_memory": 40 * G}, {"peak_gpu_memory": 3 * G}, "--gpu-memory 4G"),
    ],
)
def test_only_what_was_far_off_is_suggested(asked, used, words):
    assert suggested(asked, **used) == words


@pytest.mark.parametrize(
    ("job", "is_judged"),
    [
        ({"succeeded": 0}, False),
        ({"failed": 1}, False),
        ({"ended": None, "succeeded": 19}, False),
        ({"ended": None, "succeeded": 20}, True),
        ({"cpu_reserved": 0}, False),
    ],
)
def test_less_is_suggested_only_from_enough_whole_runs(job, is_judged):
    assert (
        bool(suggested({"millicpus": 16000, "memory": 64 * G, "time": 86400}, **job)) == is_judged
    )
