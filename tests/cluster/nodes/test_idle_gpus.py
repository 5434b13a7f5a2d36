"""What users are told of a GPU that is held and idle, on an agent whose NVML is the stand-in."""

import re

from tests.e2e.interfaces.test_overviews import findings, page
from tests.support.gpus.nvml import Card, Nvml
from tests.support.net import web
from tests.support.waiting import until

SOONER = """
from runrig_agent.core import gpu_use
from runrig_agent.hardware import machine_status
gpu_use.IDLE_AFTER = machine_status.LOOK_EVERY = 0.2
"""


def test_an_idle_gpu_is_flagged_everywhere_until_it_works(own_cluster, tmp_path):
    cluster, nvml = own_cluster, Nvml(tmp_path / "nvml")
    nvml.set([card := Card()])
    (tmp_path / "sitecustomize.py").write_text(SOONER)
    cluster.env.pop("CUDA_VISIBLE_DEVICES", None)
    cluster.run("up", env=nvml.env | {"PYTHONPATH": str(tmp_path)})
    job = cluster.submit("--gpus", 1, "--", "sleep", 600)
    until(lambda: web.metric(cluster, "runrig_idle_gpus") == 1)

    (node,), user = cluster.nodes(), cluster.job(job)["user"]
    held = f"{job} of {user} holds 1 GPU on {node}, idle for"
    ((verdict, warning),) = findings(cluster, "idle-gpus")
    assert verdict == "warning"
    for text, words in (
        (warning, f"Job {held}"),
        (cluster.run("top").out, f"Idle GPU job {held}"),
        (cluster.run("show", job).out, f"idle GPU {card.uuid} on {node}, for"),
        (cluster.run("nodes").out, "GPU 0 is held, and idle for"),
        (page(cluster, f"/jobs/{job}"), f"Its GPU {card.uuid} on {node} has been idle for"),
        (page(cluster, f"/nodes/{node}"), "Held, and idle for"),
        (page(cluster, "/nodes"), ", idle for"),
    ):
        assert re.search(rf"{re.escape(words)} \d+[sm]", " ".join(text.split()))
    token = cluster.call("POST", "/users", {"name": "bystander"})["token"]
    assert not findings(cluster, "idle-gpus", {"RUNRIG_TOKEN": token})

    card.busy = 90
    nvml.set([card])
    until(lambda: not web.metric(cluster, "runrig_idle_gpus"))
    assert not cluster.get("/load")["idle_gpus"]
