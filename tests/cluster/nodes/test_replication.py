"""Sweeps on real MQTT agents that lie, round differently, and are cut off."""

import psutil
import pytest

from tests.conftest import WITH_BROKER
from tests.support.net.proxy import Proxy
from tests.support.waiting import until

CONFIG = """
cluster.node_timeout = "4s"
pools.homes = {}
classes.lab = { default = true }
classes.homes = { pool = "homes" }
untrusted = { pool = "homes", daily_quota = 16, quota_cpus = 1 }
"""

# The sleeper's task ends only when the test lets it, and the others' once the liar has had a few.
SQUARE = """#!/bin/sh
gate() { while [ ! -e "$COMMONS/$1" ]; do sleep 0.05; done; }
answer=$(($1 * $1))
case $RUNRIG_NODE in
    liar) answer=$((answer + 1)) ;;
    sleeper) gate cut ;;
    *) gate go ;;
esac
echo $answer | tee square.txt
"""

NEARLY = 'printf "%s.00000%s\\n" {index} ${#RUNRIG_NODE}; test $RUNRIG_NODE != liar || echo 7'
SAME_WHOLE_PART = """#!/bin/sh
whole() { sed 's/[.].*//' "$1/stdout"; }
grep -q '"index": ' task.json || exit 2
test "$(whole "$1")" = "$(whole "$2")"
"""


@pytest.fixture
def project(on_broker):
    cluster = on_broker()
    (cluster.folder / "runrig.toml").write_text(CONFIG)
    cluster.run("config", "apply", "runrig.toml")
    return cluster


def has_a_task(cluster, node):
    environments = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
    own = (env for env in environments if env.get("COMMONS") == str(cluster.commons))
    return any(env.get("RUNRIG_NODE") == node for env in own)


def standing(cluster, node):
    return cluster.nodes()[node]["standing"]


def add_app(cluster, name, script):
    (cluster.folder / name).write_text(script)
    (cluster.folder / name).chmod(0o755)
    cluster.run("app", "add", name, name, "--platform", "any")


@WITH_BROKER
@pytest.mark.long
def test_a_sweep_ends_with_only_right_answers_and_the_liar_with_nothing(project, broker):
    cluster, tasks = project, 12
    add_app(cluster, "square", SQUARE)
    token = cluster.run("node", "invite", "--public").out.strip()
    with Proxy(broker.nodes_mqtt_url) as link:
        for name in ("ann", "bob", "liar", "sleeper"):
            cluster.volunteer(
                name, "--cpus", 1, token=token, via=link if name == "sleeper" else None
            )
        job = cluster.submit(
            *("--app", "square", "--class", "homes", "--quorum", 2, "--array", f"1-{tasks}"),
            *("--output", "square.txt", "--env", f"COMMONS={cluster.commons}", "--", "{index}"),
        )
        until(lambda: has_a_task(cluster, "sleeper"))
        until(lambda: sum(task["attempts"] for task in cluster.tasks(job)) >= 9)
        link.cut()
        for gate in ("cut", "go"):
            (cluster.commons / gate).touch()

        assert cluster.wait(job) == "succeeded"
        squares = [f"{index**2}\n" for index in range(1, tasks + 1)]
        assert cluster.run("logs", job).out == "".join(squares)
        cluster.run("fetch", job, "--to", "out")
        assert [
            (cluster.folder / f"out/{n + 1}/square.txt").read_text() for n in range(tasks)
        ] == squares
        assert {task["validity"] for task in cluster.tasks(job)} == {"valid"}
        until(lambda: cluster.nodes()["sleeper"]["state"] == "lost")

        link.restore()
        until(lambda: standing(cluster, "sleeper")["valid"])
    until(lambda: standing(cluster, "liar")["quota"] == 1)
    assert (standing(cluster, "liar")["credit"], standing(cluster, "liar")["valid"]) == (0, 0)
    paid = {row["name"] for row in cluster.json("credit", "--by", "node")}
    assert paid == {"ann", "bob", "sleeper"}


@WITH_BROKER
def test_results_that_differ_a_little_agree_by_a_tolerance_or_a_validator(project):
    cluster = project
    add_app(cluster, "same", SAME_WHOLE_PART)
    cluster.join("lab", "--cpus", 1)
    for name in ("ann", "bobby", "liar"):
        cluster.volunteer(name, "--cpus", 1)
    for how in (("--tolerance", "1e-4"), ("--validator", "same")):
        options = ("--untrusted", "--class", "homes", "--quorum", 2, "--array", "1-2", *how)
        job = cluster.submit(*options, "--", "sh", "-c", NEARLY)
        assert cluster.wait(job) == "succeeded"
        assert [round(float(line)) for line in cluster.run("logs", job).out.split()] == [1, 2]
    assert {task["node"] for task in cluster.tasks(cluster.job(job)["validator_job"])} == {"lab"}
    assert [each["id"] for each in cluster.json("jobs")] == [job - 1, job]

    exact = cluster.submit(
        "--untrusted",
        "--class",
        "homes",
        "--quorum",
        2,
        "--max-successes",
        2,
        "--",
        "sh",
        "-c",
        NEARLY.replace("{index}", "1"),
    )
    assert cluster.wait(exact) == "failed"
    assert (cluster.tasks(exact)[0]["outcome"], cluster.run("logs", exact).out) == (
        "no-consensus",
        "",
    )


# The liar's file is too large for the cap, which must not fail its task.
FILL = """
if [ $RUNRIG_NODE = liar ]; then head -c 3M /dev/zero; else yes {index} | head -c {size}; fi > o
"""


@WITH_BROKER
def test_outputs_past_the_cap_fail_their_task_and_cost_an_honest_node_nothing(project):
    cluster = project
    cluster.call("PUT", "/config", {"text": f'{CONFIG}storage.per_user = "2M"'})
    options = ("--untrusted", "--class", "homes", "--quorum", 2, "--output", "o", "--array")

    def submit(index, size):
        return cluster.submit(*options, index, "--", "sh", "-c", FILL.replace("{size}", size))

    for name in ("liar", "ann"):
        cluster.volunteer(name, "--cpus", 1)
    first = submit("1-1", "1500K")
    until(lambda: cluster.tasks(first)[0]["attempts"] == 2)
    cluster.volunteer("bob", "--cpus", 1)
    assert cluster.wait(first) == "succeeded"

    cluster.run("node", "drain", "liar")
    second = submit("2-2", "1500K")
    assert cluster.wait(second) == "failed"
    (task,) = cluster.tasks(second)
    assert task["attempts"] == 2
    assert "would pass the cap of 2M" in task["detail"]
    (stored,) = cluster.json("storage")["jobs"]
    assert (stored["job"], stored["files"] >> 10) == (first, 1500)
    until(lambda: [standing(cluster, name)["valid"] for name in ("ann", "bob")] == [2, 2])

    cluster.run("delete", first)
    retry = cluster.json("retry", second)["id"]
    assert cluster.wait(retry) == "succeeded"
    cluster.run("fetch", retry, "--to", "out")
    assert (cluster.folder / "out/2/o").read_bytes() == b"2\n" * (750 << 10)
