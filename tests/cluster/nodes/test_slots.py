"""Joined agents: with no folder in common, with little disk, and stopping to leave a slot."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.conftest import WITH_BROKER
from tests.support.folders import contents, make_odd
from tests.support.waiting import until

MB = 1 << 20
APART = 'mount -t tmpfs none "$0" && mount -t tmpfs -o size=32m none "$1" && shift && exec "$@"'


def in_own_namespace(hidden, work):
    """The prefix for a command that finds `hidden` empty, and `work` on a small disk."""
    user = ["--map-current-user", "--keep-caps"] * (os.geteuid() != 0)
    prefix = ["unshare", "--mount", *user, "sh", "-c", APART, str(hidden), str(work)]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("a mount namespace cannot be made here")
    return prefix


@WITH_BROKER
@pytest.mark.long
def test_a_node_with_no_shared_disk_and_little_of_its_own(on_broker, tmp_path):
    for name in ("laptop", "apart"):
        (tmp_path / name).mkdir()
    prefix = in_own_namespace(laptop := tmp_path / "laptop", tmp_path / "apart")
    cluster = on_broker()
    agent = cluster.join("apart", "--min-free-disk", "8M", "--cache-size", "16M", prefix=prefix)
    disk, cluster.cwd = Path(f"/proc/{agent.pid}/root{tmp_path}/apart"), laptop
    make_odd(laptop / "data")
    (laptop / "data" / "big").write_bytes(random.Random(0).randbytes(6 * MB))
    (laptop / "copy.sh").write_text(f"#!/bin/sh\n[ ! -e {laptop}/data ] && cp -a data out\n")
    (laptop / "copy.sh").chmod(0o755)
    words = ("--input", "data", "--input", "copy.sh", "--output", "out", "--keep-slot")
    cluster.run("run", *words, "--", "./copy.sh")
    cluster.run("fetch", "last", "--to", "back")
    assert contents(laptop / "back" / "out") == contents(laptop / "data")

    def node():
        return cluster.nodes()["apart"]

    def fill(free):
        state = os.statvfs(disk)
        with open(disk / "filler", "ab") as filler:
            filler.write(bytes(max(0, state.f_bavail * state.f_frsize - free)))

    fill(6 * MB)
    until(lambda: os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize >= 8 * MB)
    assert os.listdir(disk / "slots")  # the cache went first, and that was enough
    until(lambda: fill(2 * MB) or node()["state"] == "draining")
    assert "short of disk" in node()["reason"]
    assert not os.listdir(disk / "slots") + os.listdir(disk / "cache")
    waiting = cluster.submit("--sandbox", "--", "true")
    until(lambda: "draining" in cluster.reasons(waiting))
    (disk / "filler").unlink()
    assert cluster.wait(waiting) == "succeeded"

    cluster.join("roomy")
    cluster.call("POST", "/nodes/roomy/drain", {})
    (laptop / "huge").write_bytes(bytes(20 * MB))
    huge = cluster.submit("--input", "huge", "--no-requeue", "--", "true")
    until(lambda: "no-space" in cluster.reasons(huge))
    cluster.run("run", "--sandbox", "--", "true")
    cluster.call("POST", "/nodes/roomy/resume", {})
    assert cluster.wait(huge) == "succeeded"
    assert [(task["node"], task["attempts"]) for task in cluster.tasks(huge)] == [("roomy", 1)]


@WITH_BROKER
@pytest.mark.long
def test_an_agent_leaves_a_slot_before_its_task_starts_or_after_it_ends(on_broker, tmp_path):
    cluster = on_broker()
    (tmp_path / "in").write_text("given")
    words = ("--array", "1-3", "--no-requeue", "--input", "in", "--output", "out")
    job = cluster.submit(*words, "--", "sh", "-c", 'echo "$(cat in) {index}" | tee out')
    agent = ("agent", "--work-dir", tmp_path / "n", "--cpus", 2)

    token = cluster.call("POST", "/invites", {})["token"]
    slot = Path(
        cluster.run(*agent, "--join", token, "--name", "n", "--exit-before-start").out.strip()
    )
    assert sorted(os.listdir(slot)) == ["in", "runrig-rerun.sh"]
    assert [(task["state"], task["attempts"]) for task in cluster.tasks(job)] == [
        ("waiting", 0)
    ] * 3
    said = subprocess.run([slot / "runrig-rerun.sh"], capture_output=True, text=True).stdout
    assert said in [f"given {index}\n" for index in (1, 2, 3)]

    later = Path(cluster.run(*agent, "--exit-after-finish").out.strip())
    (done,) = [task for task in cluster.tasks(job) if task["state"] != "waiting"]
    assert (done["state"], done["slot"]) == ("succeeded", str(later))
    assert (later / "out").read_text() == f"given {done['index']}\n"

    cluster.start_agent("n")
    assert cluster.wait(job) == "succeeded"
    assert (slot / "out").read_text() == said
