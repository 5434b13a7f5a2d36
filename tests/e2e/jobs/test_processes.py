"""A task's whole process tree, and its limits."""

import sys

from tests.support.transports import ON_EMBEDDED, ON_RABBITMQ
from tests.support.waiting import is_running, lines_of, until

# A child, a grandchild in a session of its own, an orphan, and one that ignores SIGTERM.
FAMILY = """
sleep 600 & echo $! >> pids
setsid sh -c 'sleep 600 & echo $! >> pids; wait' &
(env -i /bin/sleep 600 & echo $! >> pids)
sh -c 'trap "" TERM; echo $$ >> pids; while :; do sleep 1; done' &
while [ "$(wc -l < pids)" != 4 ]; do sleep 0.01; done
"""
HOG = "import time; kept = b'x' * ({} << 20); time.sleep({})"


def family(tmp_path):
    until(lambda: len(lines_of(tmp_path / "pids")) == 4)
    return list(map(int, lines_of(tmp_path / "pids")))


def test_cancel_stops_the_whole_tree_and_only_then_frees_its_room(cluster, tmp_path):
    whole = max(node["cpus"] for node in cluster.nodes().values())
    if whole < 4:
        cluster.submit("--cpus", whole, "--", "sleep", 600)
    job = cluster.submit("--cpus", whole, "--", "sh", "-c", FAMILY + "wait")
    pids = family(tmp_path)
    follower = cluster.submit(
        "--", "sh", "-c", "for p in $(cat pids); do ! kill -0 $p || exit 1; done"
    )
    cluster.run("cancel", job)
    assert not any(map(is_running, pids))
    assert cluster.tasks(job)[0]["outcome"] == "cancelled"
    assert cluster.wait(follower) == "succeeded"


@ON_EMBEDDED
def test_what_a_finished_task_leaves_behind_is_stopped(cluster, tmp_path):
    cluster.run("run", "--", "sh", "-c", FAMILY)
    assert not any(map(is_running, family(tmp_path)))


@ON_RABBITMQ
def test_a_time_limit_stops_the_tree_and_names_the_limit(cluster, tmp_path):
    done = cluster.run("run", "--time", "2s", "--", "sh", "-c", FAMILY + "wait", status=1)
    assert "time limit of 2s" in done.err
    assert not any(map(is_running, family(tmp_path)))
    assert cluster.json("tasks", "last")[0]["outcome"] == "timeout"


def test_a_task_is_warned_before_it_is_killed(cluster):
    script = "trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    job = cluster.submit("--", "sh", "-c", script)
    until(lambda: cluster.run("logs", job).out)
    cluster.run("cancel", job)
    assert cluster.run("logs", job).out == "ready\nsaved\n"
    assert cluster.job(job)["state"] == "cancelled"


def test_out_of_memory_is_its_own_outcome_even_if_the_shell_exits_0(cluster):
    words = ("sh", "-c", '"$0" -c "$1"; true', sys.executable, HOG.format(400, 30))
    done = cluster.run("run", "--memory", "100M", "--", *words, status=1)
    assert "memory limit of 100M" in done.err
    assert cluster.json("tasks", "last")[0]["outcome"] == "out-of-memory"


def test_status_137_alone_is_not_out_of_memory(cluster):
    script = "[ {index} = 1 ] && exit 137; kill -KILL $$"
    cluster.run("run", "--memory", "100M", "--array", "1-2", "--", "sh", "-c", script, status=1)
    assert [task["outcome"] for task in cluster.json("tasks", "last")] == ["exit", "signal"]


def test_the_task_after_one_killed_for_memory_is_unharmed(cluster):
    words = ("--array", "0-400:400,401", "--max-running", 1, "--memory", "100M", "--")
    cluster.run(
        "run", *words, sys.executable, "-c", HOG.format("({index} == 400) * 400", 0.5), status=1
    )
    assert [task["outcome"] for task in cluster.json("tasks", "last")] == [
        "ok",
        "out-of-memory",
        "ok",
    ]


@ON_RABBITMQ
def test_with_no_limit_a_task_may_pass_its_share_until_the_node_runs_short(cluster):
    cluster.run("run", "--cpus", 0.1, "--", sys.executable, "-c", HOG.format(300, 1))
    node = max(node["memory"] for node in cluster.nodes().values()) >> 20
    done = cluster.run("run", "--", sys.executable, "-c", HOG.format(node + 100, 60), status=1)
    assert "the node ran short" in done.err
    assert cluster.json("tasks", "last")[0]["outcome"] == "out-of-memory"


def test_a_task_killed_for_memory_is_tried_again_with_more(cluster):
    hungry = (sys.executable, "-c", HOG.format(150, 1))
    cluster.run("run", "--memory", "60M", "--memory-growth", 5, "--", *hungry)
    assert [(t["outcome"], t["attempts"]) for t in cluster.json("tasks", "last")] == [("ok", 2)]
