"""examples/align/, on nodes that cannot see its folder, with a client, node and service killed."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from runrig_cluster.process import processes
from tests.cluster.nodes.test_slots import in_own_namespace
from tests.conftest import WITH_BROKER
from tests.support.net.web import need
from tests.support.paths import ROOT
from tests.support.waiting import until

# On one node, minimap2's third run never ends, so that node is sure to die with work in hand.
STUCK = """#!/bin/sh
echo >> "$0.$RUNRIG_NODE"
[ "$RUNRIG_NODE $(wc -l < "$0.$RUNRIG_NODE")" = "doomed 3" ] || exec {real} "$@"
touch "$0.began"
exec sleep 600
"""


def ran(cluster, pipeline):
    """The indices of the tasks that were not cached, by stage."""
    stages = cluster.get(f"/pipelines/{pipeline}")["stages"]
    tasks = {each["name"]: cluster.tasks(each["job"]["id"]) for each in stages}
    return {name: [t["index"] for t in found if not t["cached"]] for name, found in tasks.items()}


def check_against_the_loop(cluster, pipeline):
    cluster.run("fetch", f"p{pipeline}")
    subprocess.run(["./loop.sh"], cwd=cluster.cwd, check=True, capture_output=True)
    merged = (cluster.cwd / "merged.bam").read_bytes()
    assert merged == (cluster.cwd / "loop/merged.bam").read_bytes()
    return merged


@WITH_BROKER
@pytest.mark.long
def test_it_outlives_faults_equals_the_loop_and_repeats_only_what_changed(on_broker, tmp_path):
    need("samtools")
    laptop = shutil.copytree(ROOT / "examples/align", tmp_path / "laptop")
    subprocess.run([sys.executable, "make_samples.py"], cwd=laptop, check=True)
    (stuck := tmp_path / "bin/minimap2").parent.mkdir()
    stuck.write_text(STUCK.format(real=need("minimap2")))
    stuck.chmod(0o755)
    cluster = on_broker(node_timeout="5s")
    for name in ("kept", "doomed"):
        (tmp_path / name).mkdir()
        prefix = in_own_namespace(laptop, tmp_path / name)
        agent = cluster.join(name, "--cpus", 1, "--min-free-disk", "1M", prefix=prefix)
        assert not os.listdir(f"/proc/{agent.pid}/root{laptop}")

    cluster.cwd = laptop
    run = ("run", "--file", "pipeline.toml", "--env", f"PATH={stuck.parent}:{os.environ['PATH']}")
    client = cluster.start(*run)
    first = until(lambda: cluster.get("/jobs")["jobs"])[0]["pipeline"]
    client.kill()
    until(stuck.with_suffix(".began").exists)
    node = psutil.Process(cluster.agents["doomed"].pid)
    mounts = os.readlink(f"/proc/{node.pid}/ns/mnt")  # Its runners and tasks share these.
    assert mounts != os.readlink("/proc/self/ns/mnt")
    for process in [node, *cluster.processes(), *node.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            if os.readlink(f"/proc/{process.pid}/ns/mnt") == mounts:
                process.kill()
    os.kill(processes.running(cluster.home)["orchestrator"]["pid"], signal.SIGKILL)

    cluster.run("wait", f"p{first}")
    before = check_against_the_loop(cluster, first)
    every = list(range(1, 21))
    assert ran(cluster, first) == {"index": [1], "align": every, "sort": every, "merge": [1]}
    assert max(task["attempts"] for task in cluster.json("tasks", f"p{first}/align")) > 1
    count = subprocess.run(
        ["samtools", "view", "-c", "-F4", "merged.bam"], cwd=laptop, capture_output=True
    )
    assert int(count.stdout) == 20_000

    reads = laptop / "reads/s07.fq"
    reads.write_text("".join(reads.read_text().splitlines(keepends=True)[:400]))
    assert "20 tasks succeeded, 19 cached" in cluster.run(*run).err
    second = cluster.json("show", "last")["id"]
    assert ran(cluster, second) == {"index": [], "align": [7], "sort": [7], "merge": [1]}
    assert check_against_the_loop(cluster, second) != before
