"""Measured use, from real processes to the reports and the job's page."""

import csv
import io
import sys

import pytest

from tests.support.net import web
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED

BURN = """
import os, sys, time
kept = b'x' * (64 << 20)
while time.process_time() < 0.5: pass
while not os.path.exists(sys.argv[1]): time.sleep(0.05)
"""
WORKER = """
import json, sys, time
print('{"ready": true}', flush=True)
for line in sys.stdin:
    until = time.process_time() + 0.01
    while time.process_time() < until: pass
    print(json.dumps({"index": json.loads(line)["index"], "result": 1}), flush=True)
"""


def test_a_job_is_plotted_as_it_runs_and_then_told_what_would_do(cluster, new_user, tmp_path):
    words = ("--cpus", 2, "--memory", "1G", "--time", "1d", "--project", project := tmp_path.name)
    job = cluster.submit(*words, "--", sys.executable, "-c", BURN, tmp_path / "go")

    def plotted():
        use = cluster.call("GET", f"/jobs/{job}/use")
        held = max((point["memory"] or 0 for point in use["points"]), default=0)
        return held > 64 << 20 and any(point["cpus"] for point in use["points"]) and use

    running = until(plotted)
    assert 0 < running["cpu_efficiency"] < 0.6
    assert {(p["cpus_reserved"], p["memory_reserved"], p["gpus"]) for p in running["points"]} == {
        (2, 1 << 30, None)
    }
    page = web.ask(cluster, f"/jobs/{job}").text
    assert [f'id="use-{key}"' in page for key in ("cpus", "memory", "gpus")] == [True, True, False]
    (tmp_path / "go").touch()
    cluster.wait(job)

    (task,) = cluster.json("tasks", job)
    assert (task["gpu_time"], task["peak_gpu_memory"]) == (None, None)
    report = cluster.json("usage", "--efficiency", "--project", project, env=new_user()[1])
    for (row,) in (report["users"], report["jobs"]):
        assert row["cpu_efficiency"] == pytest.approx(task["cpu_time"] / task["duration"] / 2)
        assert row["memory_efficiency"] == pytest.approx(task["peak_memory"] / (1 << 30))
        assert row["gpu_efficiency"] is None
    assert cluster.call("GET", "/usage/efficiency", project=project, limit=0)["more_jobs"] == 1
    table = cluster.run("usage", "--efficiency", "--project", project, "--by", "job").out
    assert table.splitlines()[1].split()[0] == str(job)
    rows = cluster.run("usage", "--efficiency", "--project", project, "--csv").out
    assert [(r["job"], r["gpu_efficiency"]) for r in csv.DictReader(io.StringIO(rows))] == [
        (str(job), "")
    ]
    shown, page = cluster.run("show", job).out, web.ask(cluster, f"/jobs/{job}").text
    for option in ("--cpus 1", "--memory 128M", "--time 10m"):
        assert f"try `{option}`" in shown
        assert f"<code>{option}</code>" in page
    assert "need --efficiency" in cluster.refused("usage", "--by", "job")


def test_a_workers_short_items_are_plotted_and_counted(cluster):
    words = ("--worker", "--array", "1-10000", "--max-running", 1)
    job = cluster.submit(*words, "--", sys.executable, "-c", WORKER)
    until(lambda: any(p["cpus"] for p in cluster.call("GET", f"/jobs/{job}/use")["points"]))
    cluster.run("cancel", job)
    cluster.wait(job)
    assert 0 < cluster.json("show", job)["use"]["cpu_efficiency"] < 1.1
