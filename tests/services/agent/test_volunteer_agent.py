"""An untrusted node's agent, with real runners and a real gateway. The test is the orchestrator."""

import asyncio
import os
import shutil
import socket
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from runrig_agent.runner.sandbox import landlock, seccomp
from runrig_agent.staging import record
from runrig_agent.volunteer import presence
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.events.agent import OutputSent
from runrig_shared.events.orchestrator import Order
from runrig_shared.scheduling.resources import Resources
from tests.support.events import room
from tests.support.staging import staging_rig
from tests.support.waiting import eventually, is_suspended

pytestmark = pytest.mark.parametrize("bus", ["memory"], indirect=True)

WAIT = 'while [ ! -e "$GATES/$GO" ]; do sleep 0.02; done'
PYTHON = shutil.which("python3", path="/usr/local/bin:/usr/bin")


@pytest.fixture
def gates():
    with tempfile.TemporaryDirectory(prefix="runrig-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch, gates):
    monkeypatch.setattr(presence, "LOOK_EVERY", 0.02)
    monkeypatch.setattr("runrig_agent.volunteer.allocations.WATCH_DISK_EVERY", 0.05)
    monkeypatch.setattr("runrig_agent.supervisor.runner_pool.SPARES", 0)
    offer = {"millicpus": 1000, "readable": [str(gates)]}
    async with staging_rig(harness, tmp_path, monkeypatch, untrusted=True, **offer) as made:
        yield made


def tasks(gates):
    """The main processes of those that are running."""
    found = []
    for process in psutil.process_iter(["environ", "ppid", "name"]):
        if (process.info["environ"] or {}).get("GATES") == str(gates):
            found.append(process)
    return [each for each in found if each.info["ppid"] not in {other.pid for other in found}]


def outbox(rig):
    """The attempts whose outputs wait for the gateway."""
    return [
        each for at in rig.work.glob("allocations/*") for each in record.load(at) if each.unsent
    ]


def cached(rig):
    return {path.read_bytes() for path in (rig.work / "cache").glob("?" * 64)}


def journalled(rig, allocation):
    return rig.agent._allocations._open[allocation].reader.count


async def test_a_task_has_a_slot_no_rights_and_the_lowest_priority_whatever_its_grant(rig):
    script = "id -u; pwd; nice; ionice; nproc; taskset -p 0xffff $$ >/dev/null; nproc; "
    script += "grep NoNewPrivs /proc/self/status; echo $HOME $TMPDIR"
    (said,) = await rig.said(script, folder="/", keep_slot=True, env={"OMP_NUM_THREADS": ""})
    uid, slot, *rest, homes = said.splitlines()
    assert int(uid) == (os.geteuid() or 65534)
    assert rest == ["19", "idle", "1", "1", "NoNewPrivs:\t1"]
    assert homes == f"{slot} {slot}"
    assert slot != "/"
    assert not os.path.exists(slot)  # noqa: ASYNC240


@pytest.mark.skipif(landlock.version() < landlock.SIGNALS, reason="needs a newer Landlock")
@pytest.mark.skipif(not seccomp.is_available() or not PYTHON, reason="needs seccomp and python3")
async def test_even_under_the_owners_account_a_task_reaches_nothing_of_theirs(
    rig, gates, monkeypatch
):
    restrict = rig.agent._allocations._terms.restrict

    def with_own_account(_, grant):  # as it is under any agent but root's
        return replace(restrict(grant), identity=grant.identity)

    monkeypatch.setattr("runrig_agent.volunteer.terms.Terms.restrict", with_own_account)
    (gates / "shared").write_text("x")
    (rig.folder / "diary").write_text("x")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(gates / "bus"))
        unix.listen()
        tries = {
            "open('mine', 'w'); open('/dev/stdout', 'w'); open('/dev/null', 'w')": "yes",
            f"open('{gates}/shared'); open('/etc/passwd'); socketpair()": "yes",
            f"open('{gates}/shared', 'a')": "no",
            f"open('{rig.folder}/diary')": "no",
            f"os.unlink('{rig.folder}/diary')": "no",
            f"open('{rig.work}/highest-allocation')": "no",
            "os.listdir('..')": "no",
            f"create_connection({tcp.getsockname()})": "no",
            "socket(AF_INET, SOCK_DGRAM)": "no",
            "socketpair(AF_UNIX, SOCK_DGRAM)": "no",
            f"socket(AF_UNIX).connect('{gates}/bus')": "no",
            f"os.kill({os.getpid()}, 0)": "no",
        }
        program = "import os, sys\nfrom socket import *\nfor each in sys.argv[1:]:\n"
        program += " try: exec(each); print('yes')\n except PermissionError: print('no')"
        (said,) = await rig.said('exec python3 -Sc "$0" "$@"', program, *tries)
    assert dict(zip(tries, said.split(), strict=True)) == tries


async def test_a_grant_cannot_name_a_file_of_the_owners_as_a_stream(rig, gates):
    (own := gates / "own").write_text("mine")
    own.chmod(0o666)
    (rig.folder / "diary").write_text("secret")
    files = {"stdin": str(rig.folder / "diary"), "stdout": str(own), "stderr": f"{gates}/a/b"}
    assert await rig.said("cat; echo said", **files) == ["said"]
    assert (own.read_text(), os.listdir(gates)) == ("mine", ["own"])


@pytest.mark.skipif(not landlock.version(), reason="needs Landlock")
async def test_a_task_is_confined_before_its_streams_are_opened(rig, gates, monkeypatch):
    monkeypatch.setattr("runrig_shared.job.grant.Grant.for_untrusted_node", lambda grant: grant)
    (own := gates / "own").write_text("mine")
    own.chmod(0o666)
    result = await rig.result(rig.run("echo said", stdout=str(own)))
    assert (result.outcomes, own.read_text()) == ("start-failed", "mine")


@pytest.mark.parametrize(
    ("lacking", "exposed"),
    [("landlock.version", "your files"), ("seccomp.is_available", "network")],
)
async def test_no_task_runs_unconfined_unless_the_owner_says_so(rig, monkeypatch, lacking, exposed):
    monkeypatch.setattr(f"runrig_agent.runner.sandbox.{lacking}", lambda: 0)
    with pytest.raises(BadInput, match=f"{exposed}.*--allow-unconfined"):
        await rig.start()
    await rig.start(allow_unconfined=True)
    assert await rig.said("echo ran") == ["ran"]


async def test_apps_only_refuses_commands_and_setups(rig):
    await rig.start(apps_only=True, buffer=60)
    wishes = (await rig.machine(lambda machine: machine.wishes.apps_only)).wishes
    assert (wishes.buffer, wishes.availability) == (60, 1)
    app = {"app_files": await rig.inputs({"main": b"#!/bin/sh\necho ran"}), "command": ("./main",)}
    assert await rig.said("", **app) == ["ran"]
    for grant in ({}, app | {"setup": "true"}, app | {"command": ("./../../bin/true",)}):
        result = await rig.result(rig.run("true", **grant))
        assert (result.outcomes, "only registered apps" in result.details) == ("start-failed", True)


async def test_work_beyond_the_offer_goes_back_but_what_takes_no_room_runs(rig, gates):
    full = rig.run(WAIT, env={"GATES": str(gates)})
    assert await rig.results(extra := rig.run("true")) == []
    assert rig.reported(extra)[-1].end == "closed"
    assert await rig.said("sleep 0.1; echo light", room=Resources(0, 0)) == ["light"]
    (gates / "go").touch()
    assert (await rig.result(full)).outcomes == "ok"
    await rig.start(memory=8 << 20)
    greedy = rig.run("head -c 500M /dev/zero | tail", room=Resources(1000, 1 << 20))
    assert (await rig.result(greedy)).outcomes == "out-of-memory"


async def test_a_pause_stops_tasks_and_their_clocks_and_outlasts_a_restart(rig, gates):
    env, began = {"GATES": str(gates)}, time.time()
    first = rig.run(WAIT, env=env, time=600)
    (task,) = await eventually(lambda: tasks(gates))
    presence.set_paused(rig.work, True)
    await rig.machine(lambda machine: machine.trouble == "its owner has paused it")
    await eventually(lambda: is_suspended(task))
    paused_at = time.time()
    rig.give(Order(allocation=first, time_limit=paused_at - began + 0.1))
    (gates / "go").touch()
    await asyncio.sleep(0.6)  # past that limit, if its clock ran
    assert is_suspended(task)
    rig.give(Order(allocation=first, time_limit=601))
    backlog = rig.agent._allocations._backlogs[first]
    await eventually(lambda: backlog.snapshot().time_limit == 601)
    paused = time.time() - paused_at
    presence.set_paused(rig.work, False)
    result = await rig.result(first)
    assert result.outcomes == "ok"
    assert result.durations < time.time() - result.started - paused + 0.01

    presence.set_paused(rig.work, True)
    await rig.start(briefed=False)
    await rig.machine(lambda machine: "paused" in machine.trouble)
    second = rig.run("true")
    await eventually(lambda: list(rig.work.glob(f"allocations/{second}/attempt.0")))
    resumed_at = time.time()
    presence.set_paused(rig.work, False)
    rig.give(rig.orders[second], snapshot=True)
    assert (await rig.result(second)).started > resumed_at
    await rig.machine(lambda machine: not machine.trouble)


async def test_outside_its_hours_it_says_so(rig):
    later = time.localtime(time.time() + 6 * 3600).tm_hour
    await rig.start(hours=[span := f"{later:02}:00-{later + 1:02}:00"])
    machine = await rig.machine(lambda machine: machine.trouble)
    assert machine.trouble == f"it is outside its owner's hours, {span}"


@pytest.mark.parametrize("common", [b"common ", bytes(1 << 20)], ids=["small", "large"])
async def test_offline_it_goes_through_its_queue_across_a_reboot_and_reports_later(
    rig, gates, common
):
    own = {task: {"own": b"input %d" % task} for task in range(4)}
    inputs = await rig.inputs({"common": common}, own)
    script = f"GO=$RUNRIG_TASK_INDEX; {WAIT}; cat common own > out"
    ident = rig.run(script, tasks=4, inputs=inputs, outputs=("out",), env={"GATES": str(gates)})
    await eventually(lambda: len(cached(rig)) == 5)
    rig.gateway_is_away = True
    (gates / "0").touch()
    await eventually(lambda: outbox(rig) and journalled(rig, ident) == 1 and tasks(gates))
    await rig.stop()
    assert not tasks(gates)

    for path in (rig.work / "cache").iterdir():  # as after a reboot, nothing is known to be whole
        os.utime(path, (0, 0))
    with open(rig.work / "allocations" / str(ident) / "journal.0", "ab") as journal:  # noqa: ASYNC230
        journal.write(b"\x93\xa6resu")
    await rig.start(briefed=False)
    for task in range(4):
        (gates / str(task)).touch()
    await eventually(lambda: len(outbox(rig)) == 4)
    assert not rig.reported(ident)

    rig.gateway_is_away = False
    rig.give(*rig.orders.values(), snapshot=True)
    results = await rig.results(ident)
    assert [(each.positions, each.outcomes) for each in results] == [(n, "ok") for n in range(4)]
    for task, result in enumerate(results):
        assert await rig.stored(result.outputs) == {"out": common + b"input %d" % task}
    assert not outbox(rig)
    assert not list(rig.work.glob("allocations/*/outbox.*"))


async def test_a_restart_keeps_recalls_and_never_repeats_what_may_run_only_once(rig, gates):
    ident = rig.run(WAIT, tasks=3, requeue=False, env={"GATES": str(gates)})
    await eventually(lambda: tasks(gates))
    rig.give(Order(allocation=ident, recall=(1,)))
    await eventually(lambda: rig.reported(ident))
    await rig.stop()
    (gates / "go").touch()
    await rig.start()
    results = [(each.positions, each.outcomes) for each in await rig.results(ident)]
    assert results == [(1, "returned"), (0, "lost"), (2, "ok")]


async def test_a_smaller_offer_gives_back_what_no_longer_fits(rig, gates):
    ident = rig.run(WAIT, env={"GATES": str(gates)}, room=room(1))
    await eventually(lambda: tasks(gates))
    await rig.start(millicpus=500)
    assert await rig.results(ident) == []
    assert rig.reported(ident)[-1].end == "closed"


async def test_the_disk_limit_bounds_fetching_ahead_and_stops_a_task_that_passes_it(rig, gates):
    await rig.start(disk=4 << 20)
    own = {task: {"own": bytes([task]) * (900 << 10)} for task in range(6)}
    inputs = await rig.inputs({}, own)
    ident = rig.run(WAIT, tasks=6, inputs=inputs, env={"GATES": str(gates)})
    await eventually(lambda: tasks(gates) and len(cached(rig)) == 2)
    assert {data[0] for data in cached(rig)} == {0, 1}
    (gates / "go").touch()
    assert [each.outcomes for each in await rig.results(ident)] == ["ok"] * 6

    greedy = "for n in 1 2 3; do head -c 2M /dev/zero > $n; done; sleep 600"
    result = await rig.result(rig.run(greedy))
    assert (result.outcomes, result.details) == (
        "exit",
        "it passed the 4M of disk that the node's owner allows",
    )
    await rig.machine(lambda machine: not machine.trouble)


async def test_too_much_output_fails_its_attempt_and_is_not_sent(rig):
    for script in ("yes", "head -c 8K /dev/zero; head -c 99K /dev/zero > out"):
        result = await rig.result(rig.run(script, outputs=("out",), max_output=100 << 10))
        assert (result.outcomes, result.outputs) == ("exit", "")
        assert "passed the limit of 100K" in result.details
        if script == "yes":
            assert result.stdout_sizes <= limits.INLINE_OUTPUT
            assert not rig.harness.all(OutputSent)


async def test_each_item_may_name_its_tasks_inputs_on_any_node(harness, tmp_path, monkeypatch):
    async with staging_rig(harness, tmp_path, monkeypatch) as rig:
        items = [await rig.inputs({"result": data}) for data in (b"first", b"second")]
        ident = rig.run("cat result", items=(*items, "no digest"), validates=7)
        first, second, third = await rig.results(ident)
        assert (first.stdouts, second.stdouts) == (b"first", b"second")
        assert (third.outcomes, "not the digest" in third.details) == ("start-failed", True)


async def test_what_takes_no_room_has_its_memory_limit_on_any_node(harness, tmp_path, monkeypatch):
    async with staging_rig(harness, tmp_path, monkeypatch) as rig:
        light = {"room": Resources(0, 0), "memory_limit": 64 << 20}
        assert await rig.said("sleep 0.2; echo $RUNRIG_JOB_ID", **light) == ["1"]
        greedy = rig.run("head -c 500M /dev/zero | tail", **light)
        assert (await rig.result(greedy)).outcomes == "out-of-memory"


@pytest.mark.root
async def test_a_stopped_agent_leaves_no_setup_outside_its_work_folder(rig):
    (folder,) = await rig.said("echo $RUNRIG_SETUP", setup="touch $RUNRIG_SETUP/made")
    assert os.path.dirname(folder) == "/var/tmp"
    await rig.stop()
    assert os.path.basename(folder) not in os.listdir("/var/tmp")
