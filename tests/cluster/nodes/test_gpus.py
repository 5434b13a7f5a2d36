"""From `--gpus` to a task's environment, on an agent whose NVML is the stand-in."""

import psutil
import pytest

from runrig_agent.hardware.gpus import sysfs
from tests.support.cluster import GATE
from tests.support.events import G
from tests.support.gpus.amdgpu import AmdCard, Sysfs
from tests.support.gpus.nvml import Card, Nvml
from tests.support.programs import containers
from tests.support.waiting import lines_of, until

pytestmark = pytest.mark.skipif(not sysfs.has_the_hosts_pids(), reason="needs the host's pids")

SEEN = ("sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES] $RUNRIG_GPU_MEMORY"')


def test_tasks_get_their_cards_as_cards_come_and_go(own_cluster, tmp_path):
    cluster, nvml = own_cluster, Nvml(tmp_path / "nvml")
    big, small = Card("NVIDIA A100-SXM4-80GB", 80 * G, "8.0"), Card("Tesla T4", 16 * G, "7.5")
    nvml.set([big, small])
    cluster.env.pop("CUDA_VISIBLE_DEVICES", None)
    cluster.run("up", "--cpus", 4, "--memory", "4G", "--label", "site=north", env=nvml.env)

    def node():
        return next(iter(cluster.nodes().values()))

    def seen(*options):
        return cluster.run("run", *options, "--", *SEEN, env={"CUDA_VISIBLE_DEVICES": "0"}).out

    assert [(g["uuid"], g["vendor"], g["name"], g["memory"]) for g in node()["gpus"]] == [
        (card.uuid, "nvidia", card.name, card.memory) for card in (big, small)
    ]
    assert seen("--require", "site=north") == "[] \n"
    assert seen("--require", "capability=8.0") == "[0] \n"
    assert cluster.json("tasks", "last")[0]["gpus"] == [big.uuid]
    assert set(seen("--gpus", 2).strip("[] \n").split(",")) == {"0", "1"}
    assert seen("--gpu-memory", "4G") == f"[1] {4 * G}\n"
    assert "fewer than 3 GPUs" in cluster.run("submit", "--gpus", 3, "--", "true").err

    # Idle cards are looked at too seldom for a test.
    words = ("--gpu-memory", "1M", "--require", "capability=8.0", "--", "sleep", 600)
    cluster.wait_running(cluster.submit(*words))
    big.processes, small.lost = {1: 50 * G}, True
    nvml.set([big, small])
    until(lambda: [g["foreign_memory"] >= 50 * G for g in node()["gpus"]] == [True])
    assert node()["state"] == "up"
    whole = cluster.submit("--gpus", 1, "--", *SEEN)
    until(lambda: cluster.reasons(whole) == ["gpu-outsiders"])
    words = ("--array", "1-3", "--gpu-memory", "12G", "--", "sh", "-c", GATE, tmp_path / "go")
    sharers = cluster.submit(*words)
    cluster.wait_running(sharers, 2)
    until(lambda: cluster.reasons(sharers)[0] in ("busy", "earmark"))
    (tmp_path / "go").touch()
    assert cluster.wait(sharers) == "succeeded"

    words = ("--gpu-memory", "4G", "--memory", "100M", "--memory-growth", 2, "--", "sh", "-c")
    greedy = cluster.submit(*words, 'echo $$ > "$0"; exec sleep 600', tmp_path / "pid")
    big.processes[int(until(lambda: lines_of(tmp_path / "pid"))[0])] = 5 * G
    nvml.set([big, small])
    assert cluster.wait(greedy) == "failed"
    (task,) = cluster.tasks(greedy)
    assert (task["outcome"], task["cause"], task["attempts"]) == ("out-of-memory", "gpu-memory", 1)
    assert "over its --gpu-memory of 4G: ask for more" in cluster.run("why", greedy).out

    small.lost = False
    nvml.set([big, small])
    assert cluster.wait(whole) == "succeeded"
    assert cluster.run("logs", whole).out == "[1] \n"


@pytest.mark.long
@pytest.mark.root
@pytest.mark.xdist_group("containers")
def test_a_task_in_an_image_is_held_to_its_gpu_memory(own_cluster, tmp_path):
    """The card is an AMD one, since podman would refuse to start without a real NVIDIA card."""
    cluster, sleep = own_cluster, ["sleep", "86398"]
    (machine := Sysfs(tmp_path / "root")).set([AmdCard()])
    (tmp_path / "sitecustomize.py").write_text(
        f"from runrig_agent.hardware.gpus import sysfs; sysfs.ROOT = {str(machine.root)!r}"
    )
    with containers.registry() as registry:
        cluster.env |= containers.environment("podman", tmp_path, registry)
        options = ("--broker", "embedded", "--container-runtime", "podman")
        cluster.run("up", *options, env={"PYTHONPATH": str(tmp_path)})
        job = cluster.submit("--gpu-memory", "4G", "--image", f"{registry}/tiny", "--", *sleep)
        (task,) = until(
            lambda: [
                each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == sleep
            ]
        )
        machine.write(f"sys/class/kfd/kfd/proc/{task.pid}/vram_40000", 5 * G)
        assert cluster.wait(job) == "failed"
    assert cluster.tasks(job)[0]["cause"] == "gpu-memory"
