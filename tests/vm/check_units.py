"""The units of systemd/ on cgroup v2, as `make test-vm` runs them. `make test` leaves this alone.

One guest serves all the tests, which run in order. It has one CPU.
"""

import json
import time

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.vm.machine import TIMEOUT, booted

HEAD = "192.0.2.1"
TASKS = "/sys/fs/cgroup/system.slice/runrig-tasks.service"
# It waits until the file $0 exists, and says where it is in $0.pid.
GATED = 'echo $$ > "$0.pid"; while [ ! -e "$0" ]; do sleep 1; done'
GREEDY = "head -c 300M /dev/zero | tail"  # With no end of line, tail keeps it all.
BUSY = 'for _ in $(seq "$1"); do while :; do :; done & done; echo $$ > "$0.pid"; wait'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vm")


@pytest.fixture(scope="module")
def head(folder):
    with Cluster(folder) as cluster:
        cluster.env = {name: cluster.env[name] for name in ("PATH", "HOME", "RUNRIG_HOME")}
        (folder / "runrig.toml").write_text('cluster.node_timeout = "20m"')
        options = ("--listen", f"{HEAD}:7700", "--no-agent", "--config", "runrig.toml")
        cluster.run("up", "--broker", "local", *options)
        yield cluster
        assert not cluster.faults()


@pytest.fixture(scope="module")
def guest(head, folder):
    print(f"The guest's log is {folder}/console.txt")
    with booted(folder / "console.txt") as started:
        assert started.run("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
        token = head.call("POST", "/invites", {})["token"]
        started.run(f"mkdir /etc/runrig; echo RUNRIG_JOIN={token} > /etc/runrig/agent.env")
        started.run("systemctl enable --now runrig-agent")
        wait_for_node(head, "guest")
        yield started


def wait_for_node(head, name):
    def ready():
        time.sleep(0.5)
        node = head.nodes().get(name, {})
        return node.get("connected") and node["state"] == "up" and node

    return until(ready, TIMEOUT)


def submit(head, script, *words, options=(), on="guest"):
    needs = ("--on", on, *(() if "--cpus" in options else ("--cpus", 0.25)), *options)
    return head.submit("--sandbox", *needs, "--", "sh", "-c", script, *words)


def outcomes(head, job):
    head.wait(job, TIMEOUT)
    return [(task["outcome"], task["attempts"]) for task in head.tasks(job)]


def group_of(guest, name):
    """Wait for the task that writes NAME.pid, and return the folder of its cgroup."""
    pid = guest.until(f"grep . {name}.pid")
    return "/sys/fs/cgroup" + guest.run(f"cut -d: -f3 /proc/{pid}/cgroup")


def used(guest, groups, seconds):
    """The part of the guest's CPU that each group gets, by the guest's own clock."""
    files = " ".join(f"{group}/cpu.stat" for group in groups)
    look = f"date +%s%6N; grep -h usage_usec {files} | cut -d' ' -f2"
    numbers = [int(word) for word in guest.run(f"{look}; sleep {seconds}; {look}").split()]
    half = len(numbers) // 2
    passed, *times = (b - a for a, b in zip(numbers[:half], numbers[half:], strict=True))
    return [each / passed for each in times]


def test_a_task_gets_its_limits_from_the_kernel_and_room_from_the_unit(head, guest):
    assert head.nodes()["guest"]["enforcement"] == "cgroup-v2"
    job = submit(head, GATED, "/run/limited", options=("--memory", "64M"))
    group = group_of(guest, "/run/limited")
    assert group.startswith(f"{TASKS}/")
    limits = guest.run(f"cd {group}; cat memory.max memory.swap.max cpu.weight {TASKS}/pids.max")
    assert limits.split() == [str(64 << 20), "0", "25", "max"]
    asked = "prlimit --raw --noheadings --output"
    assert guest.run(f"{asked} SOFT --memlock --pid $(< /run/limited.pid)") == "unlimited"
    agent = "$(systemctl show --value -p MainPID runrig-agent)"
    assert guest.run(f"{asked} SOFT --nofile --pid {agent}") == "65536"
    guest.run("touch /run/limited")
    assert outcomes(head, job) == [("ok", 1)]


def test_a_kill_for_memory_costs_only_its_task(head, guest):
    units = "systemctl show -p InvocationID -p ActiveState runrig-agent runrig-tasks"
    before, neighbour = guest.run(units), submit(head, GATED, "/run/neighbour")
    group_of(guest, "/run/neighbour")
    greedy = submit(head, GREEDY, options=("--memory", "64M"))
    assert outcomes(head, greedy) == [("out-of-memory", 1)]
    assert guest.run(f"grep -w oom_kill {TASKS}/memory.events") != "oom_kill 0"
    guest.run("touch /run/neighbour")
    assert outcomes(head, neighbour) == [("ok", 1)]
    assert guest.run(units) == before


def test_sixteen_busy_processes_take_an_idle_cpu_but_not_a_neighbours_share(head, guest):
    crowd = submit(head, BUSY, "/run/crowd", 16)
    groups = [group_of(guest, "/run/crowd")]
    assert used(guest, groups, 5)[0] > 0.5
    single = submit(head, BUSY, "/run/single", 1, options=("--cpus", 0.75))
    groups.append(group_of(guest, "/run/single"))
    of_crowd, of_single = used(guest, groups, 10)
    head.run("cancel", crowd, single)
    assert [head.wait(job, TIMEOUT) for job in (crowd, single)] == ["cancelled"] * 2
    assert 2.5 < of_single / of_crowd < 3.6


@pytest.mark.parametrize(
    "restart",
    ["systemctl daemon-reload; systemctl restart runrig-agent", "kill -KILL $agent"],
    ids=["ordered", "crash"],
)
def test_the_agent_restarts_while_tasks_run_and_their_limits_hold(head, guest, restart):
    guest.run("rm -f /run/kept* /run/late*")
    kept = submit(head, GATED, "/run/kept")
    late = submit(head, f"{GATED}; {GREEDY}", "/run/late", options=("--memory", "64M"))
    groups = [group_of(guest, name) for name in ("/run/kept", "/run/late")]
    main = "$(systemctl show --value -p MainPID runrig-agent)"
    old = guest.run(f"agent={main}; {restart}; echo $agent")
    guest.until(f"[ {main} != 0 -a {main} != {old} ]")
    wait_for_node(head, "guest")
    assert outcomes(head, submit(head, "true")) == [("ok", 1)]
    assert "219/CGROUP" not in guest.run("journalctl -u runrig-agent -o cat")
    guest.run("touch /run/kept /run/late")
    assert outcomes(head, kept) + outcomes(head, late) == [("ok", 1), ("out-of-memory", 1)]
    guest.until(" && ".join(f"[ ! -e {group} ]" for group in groups))


def test_the_tasks_unit_cannot_be_restarted_by_mistake(guest):
    assert "refused" in guest.run("! systemctl restart runrig-tasks 2>&1")


def test_after_a_reboot_it_is_the_same_node_and_its_task_runs_again(head, guest):
    job = submit(head, f"[ -e /var/began ] && exit; touch /var/began; {GATED}", "/run/never")
    group_of(guest, "/run/never")
    guest.reboot()
    assert outcomes(head, job) == [("ok", 2)]
    assert [(name, node["enforcement"]) for name, node in head.nodes().items()] == [
        ("guest", "cgroup-v2")
    ]


def test_the_node_offers_no_more_than_the_tasks_unit_is_allowed(head, guest):
    guest.run("systemctl set-property --runtime runrig-tasks CPUQuota=50%")
    guest.run("systemctl restart runrig-agent")
    until(lambda: wait_for_node(head, "guest")["cpus"] == 0.5, TIMEOUT)
    guest.run("systemctl set-property --runtime runrig-tasks CPUQuota=")
    guest.run("systemctl stop runrig-agent")  # The other tests need the CPU.


@pytest.mark.parametrize(
    ("name", "properties", "enforcement", "logged"),
    [
        ("undelegated", "", "watchdog", "is not delegated: start it in a systemd unit with"),
        ("read-only", "-p Delegate=yes -p ProtectControlGroups=yes", "watchdog", "is read-only"),
        ("unprivileged", "-p Delegate=yes -p User=nobody", "cgroup-v2", "kept by cgroup-v2"),
    ],
    ids=["undelegated", "read-only", "unprivileged"],
)
def test_an_agent_in_another_unit_keeps_memory_limits_and_says_how(
    head, guest, name, properties, enforcement, logged
):
    token = head.call("POST", "/invites", {})["token"]
    agent = f"runrig agent --join {token} --name {name} --work-dir /tmp/{name} --shared-account"
    guest.run(f"systemd-run --unit {name} -p OOMPolicy=continue {properties} {agent}")
    assert wait_for_node(head, name)["enforcement"] == enforcement
    holding = "(head -c 300M /dev/zero; sleep 600) | tail"
    greedy = submit(head, holding, options=("--memory", "64M"), on=name)
    assert outcomes(head, greedy) == [("out-of-memory", 1)]
    assert logged in guest.run(f"journalctl -u {name} -o cat")
    guest.run(f"systemctl is-active {name}; systemctl stop {name}")


def test_the_clusters_unit_reloads_and_restarts_while_a_task_runs(guest):
    guest.run("systemctl start runrig")
    # The log is watched, since asking again and again would slow the start.
    starts = """journalctl -u runrig -o cat | grep 'runrig.agent.*"started"' | wc -l"""
    guest.until(f"[ $({starts}) = 1 ]")
    job = guest.run(f"runrig submit --memory 64M -- sh -c '{GATED}' /run/own")
    assert group_of(guest, "/run/own").startswith(f"{TASKS}/")
    for count, verb in enumerate(("reload", "restart"), start=2):
        # Under emulation, a reload can outlast the two minutes that its command waits.
        guest.run(f"systemctl --no-block {verb} runrig")
        guest.until(f"[ $({starts}) = {count} ]")
        guest.until("systemctl show -p SubState runrig | grep running")
    guest.run(f"touch /run/own; runrig wait {job}")
    (task,) = json.loads(guest.run(f"runrig tasks {job} --json"))
    assert (task["outcome"], task["attempts"]) == ("ok", 1)
