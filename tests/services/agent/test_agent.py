"""A real agent, with real runners and tasks. The test plays the orchestrator and the gateway."""

import os
import secrets
import signal
import sys
import tempfile
import time

import psutil
import pytest

from runrig_agent.core import messages
from runrig_agent.service import Agent, Offer, claim
from runrig_agent.system import cgroups
from runrig_cluster.simulation.environment.world import World
from runrig_cluster.simulation.nodes.machine import SimulatedMachine
from runrig_cluster.simulation.nodes.runner import TIME_TO_DIE, Behaviour, NodeEnvironment
from runrig_shared.events.agent import NodeHeartbeat, OutputSent, Results, ResultsReported
from runrig_shared.events.gateway import OutputStored
from runrig_shared.events.orchestrator import Eviction, Order, OrdersGiven
from runrig_shared.job.grant import Identity
from tests.support.cluster import GATE
from tests.support.events import make_grant, room
from tests.support.events import results as report_of
from tests.support.waiting import eventually, is_running, lines_of

ME = Identity(user="me", account="me", as_root=True)
FAMILY = "sleep 600 & echo $! >> pids; setsid sleep 600 & echo $! >> pids; echo $PPID >> pids; wait"
# Writes down each warning, and goes on until the file `go` appears. The shell waits as its parent.
STUBBORN = """
import os, signal, time
def note(number, frame):
    with open("heard", "a") as file:
        print(signal.Signals(number).name, file=file)
signal.signal(signal.SIGTERM, note)
signal.signal(signal.SIGUSR1, note)
open("began", "w").close()
while not os.path.exists("go"):
    time.sleep(0.005)
open("saved", "w").close()
"""

# For what does not depend on the transport, or on how memory is enforced.
once = pytest.mark.parametrize(("bus", "node"), [("memory", "watchdog")], indirect=True)


def evict(warning="SIGUSR1", grace=600):
    return Order(allocation=1, stop=(0,), eviction=Eviction(warning=warning, grace=grace))


class Node:
    def __init__(self, harness, folder, use_cgroups):
        self.harness, self.folder = harness, folder
        self.id = secrets.token_hex(4)
        self.offer = Offer(millicpus=1000, memory=1 << 30, cgroups=use_cgroups)

    async def start(self, *orders):
        await self.harness.stop()
        self.harness.forget()
        with claim(self.folder / "work"):
            await self.harness.start(
                Agent(self.id, "n1", self.folder / "work", self.offer, self.harness.bus)
            )
        self.give(*orders, snapshot=True)

    def give(self, *orders, snapshot=False):
        self.harness.send(OrdersGiven(node=self.id, orders=orders, snapshot=snapshot))

    def order(self, script, *words, allocation=1, tasks=1, **more):
        command = ("sh", "-c", script, *map(str, words))
        grant = make_grant(
            job=1,
            identity=ME,
            room=more.pop("room", room(1)),
            command=command,
            folder=str(self.folder),
            **more,
        )
        numbers = tuple(range(tasks))
        return Order(
            allocation=allocation,
            grant=grant,
            positions=numbers,
            tasks=numbers,
            attempts=(1,) * tasks,
            close=True,
        )

    async def report(self, such_that=lambda results: results.end):
        reported = await self.harness.expect(
            ResultsReported, lambda e: any(map(such_that, e.results))
        )
        return next(filter(such_that, reported.results))

    async def outcome(self):
        return (await self.report(lambda results: results.outcomes)).outcomes[0]

    async def run_stubborn(self, script='"$0" -Sc "$1"; exit', **more):
        self.give(self.order(script, sys.executable, STUBBORN, **more))
        await eventually((self.folder / "began").exists)

    async def heard(self, *names):
        await eventually(lambda: lines_of(self.folder / "heard") == list(names))

    async def repeat_until_result(self, *orders):
        def again():
            self.give(*orders)
            reports = self.harness.all(ResultsReported)
            return any(results.outcomes for each in reports for results in each.results)

        await eventually(again)
        return await self.report(lambda results: results.outcomes)

    async def pids(self):
        return list(
            map(int, await eventually(lambda: len(p := lines_of(self.folder / "pids")) == 3 and p))
        )


@pytest.fixture(params=["cgroup", "watchdog"])
async def node(request, harness, tmp_path):
    started = Node(harness, tmp_path, request.param == "cgroup")
    await started.start()
    enforcement = (await harness.expect(NodeHeartbeat)).machine.enforcement
    if request.param == "cgroup" and enforcement == cgroups.WATCHDOG:
        pytest.skip("this account may not make cgroups here")
    assert enforcement.startswith(request.param)
    yield started
    started.give(snapshot=True)
    await eventually(lambda: not os.listdir(tmp_path / "work" / "allocations"))


async def test_a_result_is_sent_until_confirmed_and_a_repeated_order_runs_nothing(node, tmp_path):
    order = node.order("echo ran >> runs; echo out")
    node.give(order)
    assert (await node.report(lambda results: results.outcomes)).stdouts == (b"out\n",)
    node.give(order, snapshot=True)
    assert (await node.report(lambda results: results.outcomes)).outcomes == ("ok",)
    node.give(Order(allocation=1, gone=True))
    await eventually(lambda: not os.listdir(tmp_path / "work" / "allocations"))
    await node.start(order)
    assert (await node.report()).end == "lost"
    assert lines_of(tmp_path / "runs") == ["ran"]


async def test_a_restarted_agent_adopts_a_running_task(node, tmp_path):
    order = node.order(f"echo ran >> runs; {GATE}; exit 3", "go")
    node.give(order)
    await eventually((tmp_path / "runs").exists)
    await node.start(order)
    (tmp_path / "go").touch()
    assert (await node.report(lambda results: results.outcomes)).exit_codes == (3,)
    assert lines_of(tmp_path / "runs") == ["ran"]


async def test_a_task_that_ended_with_no_agent_is_reported_and_not_run_again(
    node, harness, tmp_path
):
    order = node.order(f"echo $PPID >> runs; {GATE}; echo done", "go")
    node.give(order)
    (runner,) = await eventually(lambda: lines_of(tmp_path / "runs"))
    await harness.stop()
    (tmp_path / "go").touch()
    await eventually(lambda: not is_running(int(runner)))
    await node.start(order)
    report = await node.report()
    assert (report.stdouts, report.end) == ((b"done\n",), "closed")
    assert lines_of(tmp_path / "runs") == [runner]


@pytest.mark.parametrize("agent_is_there", [True, False])
async def test_a_dead_runners_tasks_are_killed_before_its_room_is_given_up(
    node, harness, agent_is_there
):
    order = node.order(FAMILY)
    node.give(order)
    *tasks, runner = await node.pids()
    if not agent_is_there:
        await harness.stop()
    os.kill(runner, signal.SIGKILL)
    if not agent_is_there:
        await eventually(lambda: not is_running(runner))
        await node.start(order)
    assert (await node.report()).end == "lost"
    assert not any(map(is_running, tasks))


@once
@pytest.mark.parametrize("agent_is_there", [True, False])
async def test_a_task_with_no_mark_and_its_own_session_dies_with_its_runner(
    node, harness, agent_is_there
):
    order = node.order(FAMILY.replace("setsid", "env -i setsid"))
    node.give(order)
    *tasks, runner = await node.pids()
    await eventually(lambda: psutil.Process(tasks[1]).name() == "sleep")
    if not agent_is_there:
        await harness.stop()
    os.kill(runner, signal.SIGKILL)
    if not agent_is_there:
        await node.start(order)
    assert (await node.report()).end == "lost"
    assert not any(map(is_running, tasks))


@once
async def test_a_task_that_stops_its_runner_still_meets_its_limit_and_a_cancel(node, tmp_path):
    node.give(node.order("kill -STOP $PPID; exec sleep 600", time=0.2))
    assert await node.outcome() == "timeout"
    node.give(node.order("kill -STOP $PPID; touch began; exec sleep 600", allocation=2))
    await eventually((tmp_path / "began").exists)
    node.give(Order(allocation=2, stop=(0,)))
    report = await node.report(lambda results: results.allocation == 2)
    assert report.outcomes == ("cancelled",)


@once
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_runners_go_on_and_new_ones_come_whatever_befalls_the_guardian(
    node, tmp_path, number
):
    small = {"room": room(0.1, 0.05)}
    node.give(node.order(f"echo $PPID >> runners; {GATE}", "go", **small))
    (runner,) = await eventually(lambda: lines_of(tmp_path / "runners"))
    guardian = psutil.Process(int(runner)).parent()
    assert "runrig_agent.runner" in guardian.cmdline()
    guardian.send_signal(number)
    await eventually(lambda: not is_running(guardian.pid) or guardian.status() == "stopped")
    for allocation in range(2, 6):  # These are more than there are spares.
        node.give(
            node.order(f"echo $PPID >> runners; {GATE}", "go", allocation=allocation, **small)
        )
    await eventually(lambda: len(set(lines_of(tmp_path / "runners"))) == 5)
    (tmp_path / "go").touch()
    report = await node.report(lambda results: results.allocation == 1 and results.outcomes)
    assert report.outcomes == ("ok",)


@once
@pytest.mark.parametrize("agent_restarts", [False, True])
async def test_a_dead_runners_unmarked_task_goes_before_its_room_is_free_and_no_other_does(
    node, tmp_path, agent_restarts
):
    script, small = "echo $$ $PPID > $0; exec setsid env -i sleep 600", room(0.1, 0.05)
    orders = [node.order(f"({script}) & wait", n, allocation=int(n), room=small) for n in "12"]
    node.give(*orders)
    lines = [(await eventually(lambda n=n: lines_of(tmp_path / n)))[0] for n in "12"]
    shells = [psutil.Process(int(line.split()[0])) for line in lines]
    await eventually(lambda: all(c.name() == "sleep" for s in shells for c in s.children()))
    (doomed,), (other,) = (shell.children() for shell in shells)
    if agent_restarts:
        await node.start(*orders)
    runner = shells[0].parent()
    runner.parent().suspend()
    runner.kill()
    assert (await node.report(lambda results: results.end)).allocation == 1
    assert (is_running(doomed.pid), is_running(other.pid)) == (False, True)


@once
async def test_a_task_that_keeps_stopping_its_runner_is_lost(node, tmp_path):
    node.give(node.order("echo $$ > pid; while :; do kill -STOP $PPID; done"))
    assert (await node.report()).end == "lost"
    assert not is_running(int(*lines_of(tmp_path / "pid")))


@pytest.mark.parametrize(("bus", "node"), [("memory", "cgroup")], indirect=True)
async def test_a_task_is_charged_for_its_own_files_in_tmpfs_and_no_others(node):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        script = 'head -c $((RUNRIG_TASK_INDEX < 6 ? 20 : 70))M /dev/zero > "$0/$RUNRIG_TASK_INDEX"'
        order = node.order(script, folder, tasks=7, memory_limit=50 << 20)
        node.give(order)
        await node.report()
        await node.start(order)  # to hear all its results at once
        assert (await node.report()).outcomes == ("ok",) * 6 + ("out-of-memory",)


async def test_a_stale_attempt_is_stopped_before_new_work_takes_its_room(node):
    node.give(node.order(f"trap 'sleep 0.3; exit' TERM; {FAMILY}"))
    *tasks, runner = await node.pids()
    (shell,) = psutil.Process(runner).children()
    node.give(node.order(f"! kill -0 {shell.pid}", allocation=2), snapshot=True)
    assert await node.outcome() == "ok"
    assert not any(map(is_running, tasks))


async def test_unstarted_tasks_are_returned_and_the_running_one_is_not(node, tmp_path):
    node.give(node.order(f"touch began; {GATE}", "go", tasks=3))
    await eventually((tmp_path / "began").exists)
    node.give(Order(allocation=1, recall=(0, 1, 2)))
    report = await node.report(lambda results: results.outcomes)
    assert (report.positions, report.outcomes) == ((1, 2), ("returned", "returned"))


async def test_memory_is_limited_across_the_whole_tree(node):
    hog = "import time; kept = b'x' * (70 << 20); time.sleep(30)"
    limit = {"memory_limit": 100 << 20, "room": room(1, 100 / 1024)}
    node.give(node.order('"$0" -c "$1" & "$0" -c "$1"; wait', sys.executable, hog, **limit))
    assert await node.outcome() == "out-of-memory"


async def test_memory_shared_by_forks_is_counted_once(node):
    forks = "import os, time; kept = b'x' * (50 << 20); os.fork(); os.fork(); time.sleep(0.5)"
    limit = {"memory_limit": 100 << 20, "room": room(1, 100 / 1024)}
    node.give(node.order('"$0" -c "$1"', sys.executable, forks, **limit))
    assert await node.outcome() == "ok"


async def test_large_output_is_durable_at_the_gateway_before_its_result_is_sent(node, harness):
    node.give(node.order("head -c 1000000 /dev/zero"))
    size = 0
    while size < 1_000_000:
        chunk = await harness.expect(OutputSent, lambda sent, size=size: sent.offset == size)
        assert not [each for each in harness.all(ResultsReported) if each.results[0].outcomes]
        size += len(chunk.data)
        harness.send(OutputStored(**chunk.model_dump(), size=size))
    assert (await node.report(lambda results: results.outcomes)).stdout_sizes == (1_000_000,)


@once
@pytest.mark.parametrize(
    ("stream", "script", "outcome"),
    [
        ("stdout", "head -c 1000000 /dev/zero", "output-lost"),
        ("stdout", "head -c 1000000 /dev/zero; exit 3", "exit"),
        ("stderr", "head -c 1000000 /dev/zero >&2", "ok"),
    ],
)
async def test_output_that_the_gateway_refuses_is_not_waited_for(
    node, harness, stream, script, outcome
):
    node.give(node.order(script))

    def refuse():
        for chunk in harness.all(OutputSent):
            harness.send(OutputStored(**chunk.model_dump(), size=100_000, refused="it is full"))
        return any(each.results[0].outcomes for each in harness.all(ResultsReported))

    await eventually(refuse)
    report = await node.report(lambda results: results.outcomes)
    assert (report.outcomes, getattr(report, f"{stream}_sizes")) == ((outcome,), (100_000,))
    assert report.details[0].endswith(f"its {stream} was cut, as it is full")


@once
async def test_a_success_whose_spool_was_cut_by_a_loss_of_power_is_lost(node, harness, tmp_path):
    order = node.order("head -c 100000 /dev/zero")
    node.give(order)
    folder = tmp_path / "work" / "allocations" / "1"
    await harness.expect(OutputSent)
    await eventually(lambda: b"result" in (folder / "journal.0").read_bytes())
    await harness.stop()
    os.truncate(folder / "0.1.stdout", 0)
    await node.start(order)
    assert await node.outcome() == "lost"


async def test_zeroed_blocks_in_a_journal_cost_only_what_follows_them(node, harness, tmp_path):
    order = node.order("echo $RUNRIG_TASK_INDEX", tasks=3)
    node.give(order)
    await node.report()
    await harness.stop()
    journal = tmp_path / "work" / "allocations" / "1" / "journal.0"
    data = journal.read_bytes()
    journal.write_bytes(data[: data.rindex(b"\xa6result") - 3].ljust(len(data), b"\0"))
    await node.start(order)
    report = await node.report()
    assert (report.stdouts, report.end) == ((b"0\n", b"1\n"), "lost")


async def test_slot_folders_left_by_a_loss_of_power_are_removed(node, tmp_path):
    (tmp_path / "work" / "slots" / "7.0.abcd" / "results").mkdir(parents=True)
    await node.start()
    assert not os.listdir(tmp_path / "work" / "slots")


@once
async def test_an_evicted_task_that_saves_and_exits_0_is_still_cancelled(node, tmp_path):
    await node.run_stubborn('exec "$0" -Sc "$1"')
    node.give(evict())
    await node.heard("SIGUSR1")
    (tmp_path / "go").touch()
    report = await node.report(lambda results: results.outcomes)
    assert (report.outcomes, report.exit_codes) == (("cancelled",), (0,))


@once
async def test_a_child_gets_one_warning_and_its_whole_grace_though_its_shell_dies(node, tmp_path):
    await node.run_stubborn()
    warned = time.monotonic()
    report = await node.repeat_until_result(evict(grace=0.6))
    assert time.monotonic() - warned >= 0.6 <= report.durations[0]
    assert (report.outcomes, report.signals) == (("cancelled",), ("SIGUSR1",))
    assert lines_of(tmp_path / "heard") == ["SIGUSR1"]


@once
async def test_an_eviction_with_no_grace_kills_at_once(node, tmp_path):
    await node.run_stubborn()
    node.give(evict(grace=0))
    report = await node.report(lambda results: results.outcomes)
    assert (report.outcomes, report.signals) == (("cancelled",), ("SIGKILL",))
    assert not (tmp_path / "heard").exists()


@once
async def test_a_cancel_cuts_a_long_grace_and_repeating_it_changes_nothing(node, tmp_path):
    await node.run_stubborn()
    node.give(evict())
    await node.heard("SIGUSR1")
    report = await node.repeat_until_result(Order(allocation=1, stop=(0,)), evict())
    assert report.outcomes == ("cancelled",)
    assert lines_of(tmp_path / "heard") == ["SIGUSR1", "SIGTERM"]


@once
async def test_a_time_limit_holds_in_a_grace_and_does_not_lengthen_it(node):
    await node.run_stubborn()
    node.give(evict(grace=1))
    await node.heard("SIGUSR1")
    node.give(Order(allocation=1, time_limit=0.001))
    await node.heard("SIGUSR1", "SIGTERM")
    report = await node.report(lambda results: results.outcomes)
    assert (report.outcomes, report.durations[0] < 3) == (("cancelled",), True)


@once
async def test_a_shorter_limit_stops_the_running_task_and_later_ones(node, tmp_path):
    node.give(node.order("touch began; exec sleep 600", tasks=2))
    await eventually((tmp_path / "began").exists)
    node.give(Order(allocation=1, time_limit=0.01))
    await node.report()
    await node.start(node.order(""))  # to hear all its results at once
    assert (await node.report()).outcomes == ("timeout", "timeout")


@once
async def test_a_longer_limit_outlasts_the_grants_and_a_restart(node, tmp_path):
    order = node.order("touch began; exec sleep 600", time=0.5)
    node.give(order, Order(allocation=1, time_limit=600))
    await eventually((tmp_path / "began").exists)
    await node.start(order.model_copy(update={"time_limit": 0.7}))
    report = await node.report(lambda results: results.outcomes)
    assert (report.outcomes, report.durations[0] >= 0.7) == (("timeout",), True)


@once
async def test_bytes_written_to_storage_are_counted_for_their_own_attempt(node, tmp_path):
    before = psutil.Process().io_counters().write_bytes
    (tmp_path / "probe").write_bytes(bytes(1 << 16))
    if psutil.Process().io_counters().write_bytes == before:
        pytest.skip("the kernel counts no blocks on this file system")
    order = node.order("[ -e big ] || head -c 4194304 /dev/zero > big", tasks=2)
    node.give(order)
    await node.report()
    await node.start(order)
    writer, idler = (await node.report()).io_bytes
    assert idler < 4 << 20 <= writer < 8 << 20


def test_results_from_an_agent_that_counts_no_io_are_accepted():
    (report,) = report_of("n", 1, {0: "ok", 1: "ok"}, io_bytes=9).results
    assert Results.model_validate(report.model_dump(exclude={"io_bytes"})).io_bytes == (0, 0)


@pytest.mark.parametrize(
    ("order", "ends"),
    [
        (evict(grace=60), [("cancelled", 10 + TIME_TO_DIE), ("timeout", 50)]),
        (evict(grace=0), [("cancelled", 10), ("timeout", 50)]),
        (Order(allocation=1, time_limit=5), [("timeout", 10), ("timeout", 5)]),
        (Order(allocation=1, time_limit=70), [("timeout", 70), ("timeout", 70)]),
        (Order(allocation=1, time_limit=200), [("ok", 100), ("ok", 100)]),
    ],
)
def test_a_simulated_machine_obeys_evictions_and_new_limits(order, ends):
    world, heard = World(0), []
    environment = NodeEnvironment(lambda: world.now, world.after, lambda *_: Behaviour(100))
    machine = SimulatedMachine("n", room(1), environment)
    machine.post = lambda journalled: heard.extend(journalled.entries)
    grant = make_grant(job=1, identity=ME, room=room(1), command=("x",), time=50)
    machine.perform(messages.Start(1, grant))
    feed = Order(allocation=1, positions=(0, 1), tasks=(0, 1), attempts=(1, 1))
    machine.perform(messages.Tell(feed))
    world.after(10, lambda: machine.perform(messages.Tell(order)))
    world.run_until(1000)
    assert [(entry.outcome, round(entry.duration, 6)) for entry in heard] == ends


@once
async def test_an_earlier_agents_runner_gets_no_new_job(node, tmp_path):
    node.give(first := node.order(f"echo $PPID >> runners; {GATE}", "go"))
    await eventually(lambda: lines_of(tmp_path / "runners"))
    await node.start(first)
    (tmp_path / "go").touch()
    await node.report()
    node.give(node.order("echo $PPID >> runners", allocation=2))
    await node.report(lambda results: results.allocation == 2 and results.end)
    assert len(set(lines_of(tmp_path / "runners"))) == 2
