"""Workers, blobs and drivers, on a real agent with a real gateway."""

import json
import os
import random
import signal
import subprocess
import sys
from dataclasses import replace
from hashlib import sha256
from types import SimpleNamespace

import pytest

from runrig_agent.ipc.entry import NOTICES
from runrig_agent.system import cgroups, process_tree
from runrig_gateway.core import Log
from runrig_gateway.log_files import LogFiles
from runrig_shared import limits
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.events.agent import NodeHeartbeat, OutputSent, Results
from runrig_shared.events.orchestrator import Eviction, Order
from runrig_shared.files import manifest
from runrig_shared.net import values
from tests.support.events import make_grant, room
from tests.support.staging import ADMIN, NOBODY, OF_SETUPS, staging_rig
from tests.support.waiting import eventually, is_running, lines_of, until

# Each item is Python, which it runs. Unless that answers for itself, `result` is the answer.
OBEDIENT = r"""
import atexit, hashlib, json, os, signal, sys, time
def note(name, text=""):
    with open(os.path.join(os.environ["HERE"], name), "a") as file:
        print(text, file=file)
def wait(name):
    while not os.path.exists(os.path.join(os.environ["HERE"], name)):
        time.sleep(0.005)
def say(data):
    sys.stdout.buffer.write(data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n")
    sys.stdout.buffer.flush()
def blob(digest):
    say({"index": index, "parcel": digest})
    header = json.loads(sys.stdin.buffer.readline())
    return header.get("error") or hashlib.sha256(sys.stdin.buffer.read(header["bytes"])).hexdigest()
note("pids", os.getpid())
exec(sys.argv[1])
say({"ready": True})
for line in iter(sys.stdin.buffer.readline, b""):
    index, result = json.loads(line)["index"], ...
    exec(json.loads(line)["item"])
    if result is not ...:
        say({"index": index, "result": result})
"""
FINE = "result = os.getpid()"
HANG = "note('began'); time.sleep(600)"
SMALL = {"memory_limit": 48 << 20, "room": room(1, 48 / 1024)}


class Allocation:
    def __init__(self, rig, command, **grant):
        self.rig, self.id, self.fed = rig, len(rig.orders) + 1, 0
        env = {"HERE": str(rig.folder), **grant.pop("env", {})}
        grant = {"job": self.id, "identity": ADMIN, "room": room(1), "env": env, **grant}
        self.grant = rig.orders[self.id] = Order(
            allocation=self.id, grant=make_grant(command=command, **grant)
        )

    def order(self, **fields):
        self.rig.give(self.grant.model_copy(update=fields))

    def feed(self, *items, **fields):
        numbers = tuple(range(self.fed, self.fed + len(items)))
        self.fed += len(items)
        tasks, attempts = tuple(number + 1 for number in numbers), (1,) * len(items)
        self.order(positions=numbers, tasks=tasks, attempts=attempts, items=items, **fields)
        return self

    def rows(self):
        rows = {}
        for report in self.rig.reported(self.id):
            columns = [getattr(report, name) for name in Results.COLUMNS]
            for number, row in enumerate(zip(*columns, strict=True), report.first):
                rows[number] = SimpleNamespace(**dict(zip(Results.COLUMNS, row, strict=True)))
        return [rows[number] for number in sorted(rows)]

    def outcomes(self):
        return [row.outcomes for row in self.rows() if row.outcomes not in OF_SETUPS]

    def answers(self):
        return [row for row in self.rows() if row.outcomes not in NOTICES]

    async def answered(self, count):
        await eventually(lambda: len(self.answers()) >= count)
        return self.answers()

    async def ended(self):
        await self.rig.results(self.id)
        assert {report.end for report in self.rig.reported(self.id)} <= {None, "closed"}
        return self.answers()

    async def run(self, *items):
        return await self.feed(*items, close=True).ended()

    def spooled(self, task, stream):
        sent = [chunk for event in self.rig.harness.all(OutputSent) for chunk in event.chunks]
        wanted = (self.id, task, stream)
        chunks = {e.offset: e.data for e in sent if (e.allocation, e.task, e.stream) == wanted}
        data = bytearray()
        for offset in sorted(chunks):
            data[offset : offset + len(chunks[offset])] = chunks[offset]
        return bytes(data)


@pytest.fixture
async def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch):
    async with staging_rig(harness, tmp_path, monkeypatch) as rig:
        yield rig


def worker(rig, first="", command=None, **grant):
    command = command or (sys.executable, "-S", "-c", OBEDIENT, first)
    return Allocation(rig, command, **{"worker": True, "sweep": True, "init_time": 600, **grant})


def shell(script):
    return ("sh", "-c", script)


def pids(rig):
    return [int(pid) for pid in lines_of(rig.folder / "pids")]


async def test_one_process_answers_every_item_and_exits_in_good_order(rig):
    one = worker(rig, "print('loading', file=sys.stderr); atexit.register(note, 'left')")
    first, error, spelled, env, busy = await one.run(
        "print('one', file=sys.stderr); " + FINE,
        "print('two', file=sys.stderr); say({'index': index, 'error': 'no good'})",
        r"""say(b'\r\n\n{"result": 1.000000000000000000001, "index": 3}\r\n')""",
        "result = [os.environ.get(name) for name in ('PYTHONUNBUFFERED', 'RUNRIG_ITEM')]",
        "until = time.process_time() + 0.05\nwhile time.process_time() < until: result = 0",
    )
    assert one.outcomes() == ["ready", "ok", "exit", "ok", "ok", "ok"]
    assert [json.loads(first.stdouts)] == pids(rig)
    assert (first.stderrs, error.stderrs) == (b"loading\none\n", b"two\n")
    assert (error.exit_codes, error.signals, error.details) == (None, None, "no good")
    assert (spelled.stdouts, env.stdouts) == (b"1.000000000000000000001\n", b'["1", null]\n')
    assert busy.cpu_times >= 0.04
    assert busy.peak_memories > 1 << 20
    assert one.rows()[0].durations > 0
    assert (rig.folder / "left").exists()
    assert not is_running(pids(rig)[0])


async def test_an_item_larger_than_the_pipe_arrives_whole_whatever_its_bytes(rig):
    item, line = "\udcff\x01é" * 20_000, r"\udcff\u0001é" * 20_000
    script = """echo '{"ready":true}'; head -n1 > "$HERE/line"; echo '{"index":1,"result":0}'"""
    (only,) = await worker(rig, command=shell(script)).run(item)
    assert only.outcomes == "ok"
    assert (rig.folder / "line").read_bytes() == f'{{"index":1,"item":"{line}"}}\n'.encode()


async def test_each_fault_costs_the_item_in_hand_and_no_other(rig):
    faults = {
        "os._exit(3)": ("exit", "exited with status 3 before it answered"),
        "sys.exit()": ("exit", "exited with status 0"),
        "os.kill(os.getpid(), signal.SIGKILL)": ("signal", "killed by SIGKILL"),
        "print('hello'); result = 1": ("exit", "'hello': stdout is for answers only"),
        "say({'index': 0, 'result': 1})": ("exit", 'must have "index"'),
        "say({'index': index, 'bytes': 0})": ("exit", 'neither "result" nor "error"'),
        "say(b'[' * 100_000 + b'\\n')": ("exit", "nested too deeply"),
        "result = 'x' * (16 << 20)": ("exit", "past the limit of 16M"),
    }
    one = worker(rig)
    answers = await one.run(*(item for fault in faults for item in (fault, FINE)))
    for row, (outcome, words) in zip(answers[::2], faults.values(), strict=True):
        assert (row.outcomes, row.stdout_sizes) == (outcome, 0)
        assert words in row.details
        assert row.exit_codes is not None or row.signals  # or it would pass for an `error` answer
    assert [json.loads(row.stdouts) for row in answers[1::2]] == pids(rig)[1:]
    assert one.outcomes()[:5] == ["ready", "exit", "initialising", "ready", "ok"]


async def test_a_worker_lost_between_items_costs_none(rig):
    one = worker(rig).feed("say({'index': index, 'result': 1}); wait('go'); say(b'stray')")
    await one.answered(1)
    (rig.folder / "go").touch()
    await eventually(lambda: not is_running(pids(rig)[0]))
    leave = "say({'index': index, 'result': 2}); time.sleep(0.05); os._exit(7)"
    answers = await one.run(leave, FINE)
    assert [row.outcomes for row in answers] == ["ok"] * 3
    assert b"'stray' with no item" in answers[1].stderrs
    assert b"exited with status 7" in answers[2].stderrs


async def test_a_worker_that_cannot_initialise_fails_one_item_and_ends(rig):
    causes = {
        "its stderr ended: no model": {"command": shell("echo no model >&2; exit 4")},
        "'Loading' in place of": {"command": shell("echo Loading; exec sleep 600")},
        "see --init-time": {"command": ("sleep", "600"), "init_time": 0.05},
        "was not found": {"command": ("no-such-program",)},
        "--setup failed: it exited with status 1; its stderr": {"setup": "echo no pip; exit 1"},
        "the gateway no longer has": {"inputs": "0" * 64},
    }
    for words, grant in causes.items():
        one = worker(rig, **grant)
        first, *_ = await one.feed("a", "b", "c").ended()
        assert one.outcomes() == ["start-failed", "returned", "returned"]
        assert words in first.details
        assert first.stderrs.strip().decode() in first.details
        assert first.stderrs or "its stderr" not in words


def kernel_says_what_a_process_waits_for():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        try:  # It may sleep for other reasons as it starts.
            until(lambda: b"pipe_read" in process_tree.read(cat.pid, "wchan"), timeout=5)
        except AssertionError:
            return False
        return bool(process_tree.read(cat.pid, "syscall"))


async def test_a_worker_that_waits_for_stdin_with_its_answer_unflushed_is_found_out(rig):
    if not kernel_says_what_a_process_waits_for():
        pytest.skip("this kernel does not say what a process waits for")
    os.mkfifo(rig.folder / "fifo")
    patient = worker(rig, command=shell("""head -n1 <> "$HERE/fifo" & cat""")).feed("a")
    no_worker = worker(rig, command=("cat",)).feed("a")
    unflushed = worker(rig, env={"PYTHONUNBUFFERED": ""})
    for (row,) in (await unflushed.run("print({})"), await no_worker.ended()):
        assert "flush stdout" in row.details
    assert not patient.rows()
    patient.order(recall=(0,), close=True)
    assert [row.outcomes for row in await patient.ended()] == ["returned"]


async def test_no_item_is_in_hand_while_it_initialises(rig):
    one = worker(rig, HANG).feed("a", "b")
    await rig.appears("began")
    one.order(recall=(0,), stop=(1,), close=True)
    await one.ended()
    assert one.outcomes() == ["returned", "returned"]
    assert not is_running(pids(rig)[0])


async def test_a_cancel_and_a_new_time_limit_stop_only_the_item_in_hand(rig):
    one = worker(rig).feed(HANG, FINE, "print('so far', file=sys.stderr); " + HANG)
    await rig.appears("began")
    one.order(stop=(0,))
    await eventually(lambda: one.spooled(3, "stderr") == b"so far\n")  # for live readers
    one.order(time_limit=0.01, close=True)
    assert [row.outcomes for row in await one.ended()] == ["cancelled", "ok", "timeout"]


@pytest.mark.parametrize(("answer", "outcome"), [("result", "ok"), ("error", "cancelled")])
async def test_an_evicted_worker_is_warned_and_may_still_give_a_result(rig, answer, outcome):
    one = worker(rig, "signal.signal(signal.SIGUSR1, lambda *_: note('warned'))")
    one.feed(f"note('began'); wait('warned'); say({{'index': index, '{answer}': 'x'}})", FINE)
    await rig.appears("began")
    one.order(stop=(0, 1), eviction=Eviction(warning="SIGUSR1", grace=600), close=True)
    await one.ended()
    assert one.outcomes() == ["ready", "returned", outcome]


@pytest.mark.parametrize("use_cgroups", [True, False])
async def test_memory_is_limited_and_a_greedy_line_does_not_cost_the_runner(rig, use_cgroups):
    await rig.start(cgroups=use_cgroups)
    enforcement = (await rig.harness.expect(NodeHeartbeat)).machine.enforcement
    if use_cgroups and enforcement == cgroups.WATCHDOG:
        pytest.skip("this account may not make cgroups here")
    greedy = (
        """say(b'{"index":%d,"result":[' % index)\n"""
        """for _ in range(100): say(b'[],' * 20_000)\n"""
        """say(b'0]}\\n')"""
    )
    items = ["kept = b'x' * (80 << 20); time.sleep(600)", *[greedy] * use_cgroups]
    *failed, last = await worker(rig, **SMALL).run(*items, FINE)
    assert {row.outcomes for row in failed} == {"out-of-memory"}
    assert last.outcomes == "ok"


async def test_an_idle_worker_is_killed_when_the_node_runs_short(rig, monkeypatch):
    monkeypatch.setattr("runrig_agent.hardware.capacity.memory_is_short", lambda: True)
    one = worker(rig, room=room(1, 48 / 1024))
    one.feed("say({'index': index, 'result': 1}); wait('go'); kept = b'x' * (80 << 20)")
    await one.answered(1)
    (rig.folder / "go").touch()
    await eventually(lambda: not is_running(pids(rig)[0]))
    _, second = await one.run(FINE)
    assert second.outcomes == "ok"
    assert b"the node ran short" in second.stderrs


async def test_a_machine_that_goes_down_cancels_the_item_in_hand(rig):
    one = worker(rig).feed("note('runner', os.getppid()); " + HANG, FINE)
    await rig.appears("began")
    os.kill(int(lines_of(rig.folder / "runner")[0]), signal.SIGTERM)
    assert [row.outcomes for row in await one.ended()] == ["cancelled"]


async def test_large_results_and_raw_bytes_are_stored_whole(rig):
    one = worker(rig, function=True, inputs=await rig.inputs({"a": b""}))
    raw = "say({{'index': index, 'bytes': {0}, 'error': {1}}}); say((b'\\n\\0' * {0})[:{0}])"
    sizes = [(0, None), (3, "'ValueError: x'"), (200_000, None)]
    empty, error, large, long, torn = await one.run(
        *(raw.format(*each) for each in sizes),
        "result = list(range(30_000))",
        "say({'index': index, 'bytes': 90_000}); say(bytes(80_000)); os._exit(1)",
    )
    assert (empty.outcomes, empty.stdouts) == ("ok", b"")
    assert (error.details, error.exit_codes, error.stdouts) == ("ValueError: x", None, b"\n\0\n")
    assert (large.stdout_sizes, one.spooled(3, "stdout")) == (200_000, b"\n\0" * 100_000)
    assert json.loads(one.spooled(4, "stdout")) == list(range(30_000))
    assert (long.outcomes, torn.outcomes, torn.stdout_sizes) == ("ok", "exit", 0)


@pytest.mark.parametrize("staged", [False, True])
async def test_a_worker_keeps_its_slot_across_agents_and_gets_a_fresh_one_after_a_crash(
    rig, staged
):
    files = {"inputs": await rig.inputs({"a": b""}), "setup": 'echo >> "$HERE/setups"'}
    one = worker(rig, **files if staged else {})
    look = "result = [os.getpid(), *sorted(os.listdir())]; open('mine', 'w')"
    await one.feed(look).answered(1)
    await rig.start()  # under an idle worker
    one.feed(f"note('began'); wait('go'); {look}")
    await rig.appears("began")
    await rig.start()  # and under a busy one
    (rig.folder / "go").touch()
    first, second, _, third = await one.run("os._exit(1)", look)
    (old, new), given = pids(rig), ["a"] * staged
    assert [json.loads(row.stdouts) for row in (first, second, third)] == [
        [old, *given],
        [old, *given, "mine"],
        [new, *given],
    ]
    assert len(lines_of(rig.folder / "setups")) == staged
    assert not os.listdir(rig.work / "slots")


@pytest.mark.root
async def test_a_worker_under_another_account_can_open_its_own_streams(rig):
    script = """echo '{"ready":true}'; head -n1 /dev/stdin >/dev/stderr
    echo "{\\"index\\":1,\\"result\\":$(id -u)}" >/dev/stdout"""
    one = worker(rig, command=shell(script), identity=NOBODY, columns=("a", "b"))
    (only,) = await one.run(("1", "x y"))
    assert json.loads(only.stdouts) != 0
    assert only.stderrs == b'{"index":1,"item":{"a":"1","b":"x y"}}\n'


async def test_blobs_come_through_the_cache_and_outlast_a_gateway_and_an_agent(rig):
    await rig.start(cache_size=1 << 20)
    contents = [b"", random.Random(0).randbytes(3 << 20)]
    empty, large = [await rig.inputs({"parcel": data}) for data in contents]
    other = await rig.inputs({"parcel": b"", "more": b""})
    one = worker(rig, function=True, inputs=other)
    await one.feed(f"result = blob('{empty}')").answered(1)
    rig.gateway_is_away = True
    one.feed(*(f"result = blob('{digest}')" for digest in (large, other, "0" * 64)))
    await rig.turns_away()
    await rig.start(cache_size=1 << 20)
    rig.gateway_is_away = False
    *sums, refused, lacking = [json.loads(row.stdouts) for row in await one.answered(4)]
    assert sums == [sha256(data).hexdigest() for data in contents]
    assert "is no blob" in refused
    assert "the gateway no longer has the blob" in lacking
    assert len(pids(rig)) == 1
    await eventually(lambda: sums[1] not in os.listdir(rig.work / "cache"))


async def test_a_digest_gets_a_worker_only_its_own_users_file(rig):
    def call(user, *names):
        one = worker(rig, function=True, inputs=inputs, identity=replace(ADMIN, user=user))
        return one.feed(*(f"result = blob('{name}') # @{name}" for name in names))

    rig.accounts.add_user("bob", False, None, None)
    bob = rig.accounts.user("bob")
    inputs, listed = await rig.inputs({"a": b""}), await rig.inputs({"parcel": b"private"})
    private, own = sha256(b"private").hexdigest(), sha256(b"own").hexdigest()
    forged = manifest.encode([manifest.Entry(b"parcel", "file", 0o644, 7, private)])
    rig.files.add([(own, b"own"), (manifest.digest_of(forged), forged)], bob)
    (row,) = await call("admin", f"{private}-7").answered(1)  # So it is in the node's cache.
    assert json.loads(row.stdouts) == private
    names = (f"{private}-7", listed, manifest.digest_of(forged), "0" * 64 + "-7")
    rows = await call("bob", f"{own}-3", *names).answered(5)
    mine, *refusals = [json.loads(row.stdouts) for row in rows]
    assert mine == own
    assert refusals == [f"the gateway no longer has the blob {name[:12]}" for name in names]


async def test_blobs_are_fetched_before_they_are_asked_for(rig):
    contents = [random.Random(seed).randbytes(300_000 + seed) for seed in range(3)]
    inputs = await rig.inputs({"a": b""})
    await rig.inputs(dict(zip("abc", contents, strict=True)))
    sums = [sha256(data).hexdigest() for data in contents]
    names = [f"{digest}-{len(data)}" for digest, data in zip(sums, contents, strict=True)]
    one = worker(rig, function=True, inputs=inputs)
    one.feed(*(f"wait('go'); result = blob('{name}') # @{name}" for name in names))
    await eventually(lambda: set(sums) < set(os.listdir(rig.work / "cache")) and pids(rig))
    rig.gateway_is_away = True
    (rig.folder / "go").touch()
    assert [json.loads(row.stdouts) for row in await one.answered(3)] == sums


async def test_a_large_value_is_at_the_gateway_before_its_result_by_http_or_else_the_bus(rig):
    size = values.LARGE + 1
    large = f"say({{'index': index, 'bytes': {size}}}); say(bytes([index]) * {size})"
    one = worker(rig, function=True, inputs=await rig.inputs({"a": b""}))

    def stored(task):
        return LogFiles(rig.folder / "logs").read(
            Log(one.id, task, 1, rig.id, "stdout"), 0, 2 * size
        )

    def spools():
        return sorted(path.name for path in rig.work.glob("allocations/*/*.stdout"))

    rows = await one.feed(large, FINE, large).answered(3)
    assert [row.stdout_sizes == size for row in rows] == [True, False, True]
    assert (stored(1), stored(3)) == (b"\1" * size, b"\3" * size)
    assert not rig.harness.all(OutputSent)
    one.order(confirmed=len(one.rows()) - 1)
    await eventually(lambda: spools() == ["3.1.stdout"])
    rig.gateway_is_away = True
    await one.feed(large).answered(4)
    assert stored(4) == b"\4" * size
    rig.orders[one.id] = one.grant.model_copy(update={"confirmed": len(one.rows()) - 2})
    await rig.start()
    assert [(row.outcomes, row.stdout_sizes) for row in await one.answered(2)] == [("ok", size)] * 2


async def test_installing_counts_toward_the_setups_time_and_not_the_items(rig):
    begin, end = (f"say({{'index': index, 'installing': {each}}})" for each in (True, False))
    slow = f"{begin}; time.sleep(0.7); note('installed'); {end}; {HANG}"
    one = worker(rig, function=True, time=0.5).feed(slow, close=True)
    other = worker(rig, function=True, setup_time=0.05).feed(f"{begin}; {HANG}", close=True)
    (after,), (during,) = await one.ended(), await other.ended()
    assert (after.outcomes, during.outcomes) == ("timeout", "timeout")
    assert (rig.folder / "installed").exists()
    assert ("setup_time" in after.details, "setup_time" in during.details) == (False, True)


def driver(rig, script, **grant):
    slice_ = {"room": room(1)._replace(millicpus=0), "memory_limit": 1 << 30}
    return Allocation(rig, shell(script), drives=41, **slice_, **grant)


def printed(allocation):
    return b"".join(row.stdouts for row in allocation.rows() if row.outcomes == "items")


@pytest.mark.parametrize("staged", [False, True])
async def test_a_drivers_stdout_comes_in_order_and_no_further_than_is_wanted(rig, staged):
    files = {"inputs": await rig.inputs({"a": b""}), "setup": "echo noise"} if staged else {}
    script = 'echo $RUNRIG_JOB_ID $RUNRIG_CPUS >&2; seq 300000; touch "$HERE/done"; printf end'
    whole = b"".join(b"%d\n" % number for number in range(1, 300_001)) + b"end"
    one = driver(rig, script, **files).feed("", read_to=10, close=True)
    await eventually(lambda: printed(one) == whole[:10])
    one.order(read_to=20_000)
    one.order(read_to=15)
    await eventually(lambda: printed(one) == whole[:20_000])
    one.order(confirmed=1)
    await rig.start()
    await eventually(lambda: printed(one) == whole[:20_000])
    assert not (rig.folder / "done").exists()
    one.order(read_to=len(whole) - 1000)  # the rest is read because it has exited
    (last,) = await one.ended()
    assert printed(one) == whole
    assert one.outcomes()[-1] == "ok"
    assert (last.stdout_sizes, last.stderrs) == (0, b"41 1\n")
    assert max(len(row.stdouts) for row in one.rows()) == limits.INLINE_OUTPUT
