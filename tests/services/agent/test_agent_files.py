"""Inputs, the cache and outputs, on a real agent with a real gateway."""

import os
import random
import subprocess
import sys
import threading

import pytest

from runrig_agent.runner import messages
from runrig_agent.runner.process import slots
from runrig_agent.staging import attempt, context, manager, record, sending
from runrig_agent.staging.slot import copies, rerun
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import BadInput
from runrig_shared.events.agent import NodeHeartbeat
from runrig_shared.events.orchestrator import Eviction, Order
from runrig_shared.files import manifest
from runrig_shared.net.http import Connection
from tests.support.gpus.nvml import Card, Nvml
from tests.support.net.wire import DOWN
from tests.support.staging import NOBODY, OF_SETUPS, WAIT, staging_rig
from tests.support.waiting import eventually, lines_of

MB = 1 << 20
HEADERS = 100_000  # more than all of a test's small answers have
A, B, C = (random.Random(seed).randbytes(2 * MB) for seed in range(3))
SUM = "sha256sum < big | cut -c-64"
BY_MAPPING = """
import mmap
with open("big", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[0] ^= 1
"""


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch):
    async with staging_rig(harness, tmp_path, monkeypatch) as started:
        yield started
    assert not (tmp_path / "work" / "runners.log").read_text()


def names(*contents):
    return tuple(sorted(manifest.digest_of(data)[:16] for data in contents))


async def test_each_task_gets_the_app_the_common_inputs_and_its_own(rig):
    app = await rig.inputs({"main": b"app "})
    inputs = await rig.inputs({"d/all": b"all "}, own={0: {"d/own": b"0"}, 1: {"d/own": b"1"}})
    script = "cat main d/*; stat -c ' %a' main; ls -A"
    said = await rig.said(script, tasks=3, inputs=inputs, app_files=app)
    assert said == [f"app all {own} 754\nd\nmain" for own in ("0", "1", "")]
    clash = rig.run("true", inputs=await rig.inputs({"main": b"mine"}), app_files=app)
    assert "has the name of a file of the app" in (await rig.result(clash)).details
    assert not os.listdir(rig.work / "slots")


async def test_a_cut_download_resumes_and_serves_every_allocation_and_the_next_agent(rig):
    inputs = await rig.inputs({"big": A})
    rig.wire.cut(DOWN, 3 * MB // 2)
    for allocation in [rig.run(SUM, inputs=inputs, tasks=2) for _ in range(3)]:
        said = [each.stdouts.decode().strip() for each in await rig.results(allocation)]
        assert said == [manifest.digest_of(A)] * 2
    await rig.start()
    await rig.machine(lambda machine: machine.cached == names(A))
    await rig.said("true", inputs=inputs)
    assert len(A) < rig.wire.passed[DOWN] < len(A) + HEADERS


async def test_what_an_earlier_agent_left_in_the_cache_is_checked_before_it_is_trusted(rig):
    await rig.stop()
    part, spoiled, unsealed = (rig.work / "cache" / manifest.digest_of(x) for x in (A, B, C))
    part.with_suffix(".part").write_bytes(A[:MB])
    spoiled.write_bytes(bytes(len(B)))
    unsealed.write_bytes(C)
    await rig.start()
    inputs, whole = await rig.inputs({"a": A, "b": B, "c": C}), manifest.digest_of(A + B + C)
    assert await rig.said("cat a b c | sha256sum | cut -c-64", inputs=inputs) == [whole]
    assert 3 * MB < rig.wire.passed[DOWN] < 3 * MB + HEADERS
    spoiled.write_bytes(bytes(len(B)))
    assert await rig.said("cat a b c | sha256sum | cut -c-64", inputs=inputs) == [whole]


async def test_the_cache_drops_the_least_recently_used_and_never_what_is_in_use(rig, tmp_path):
    await rig.start(cache_size=5 * MB)
    for data in (A, B, A, C):
        await rig.said("true", inputs=await rig.inputs({"big": data}))
    await rig.machine(lambda machine: machine.cached == names(A, C))
    huge = A + B + C
    running = rig.run(f"{WAIT}; {SUM}", inputs=await rig.inputs({"big": huge}))
    await rig.machine(lambda machine: machine.cached == names(huge))
    await rig.said("true", inputs=await rig.inputs({"big": B}))
    await eventually(lambda: os.listdir(rig.work / "cache") == [manifest.digest_of(huge)])
    (tmp_path / "go").touch()
    assert (await rig.result(running)).stdouts.decode().strip() == manifest.digest_of(huge)
    await eventually(lambda: not os.listdir(rig.work / "cache"))


async def test_a_large_copy_is_handed_on_unless_its_task_changed_it(rig, tmp_path, monkeypatch):
    made, real = [], copies.copy
    monkeypatch.setattr(copies, "copy", lambda *given: made.append(1) or real(*given))
    monkeypatch.setattr(copies, "TICK", 5)
    harms = (
        "touch -r big was; printf x | dd of=big conv=notrunc; touch -r was big",
        "chmod 0 big",
        'ln big "$HERE/link"',
        "mv big other; head -c 2097152 /dev/zero > big",
        '"$0" -Sc "$1"',
    )
    script, inputs = f"{SUM}; eval $RUNRIG_ITEM", await rig.inputs({"big": A})
    said = await rig.said(script, sys.executable, BY_MAPPING, items=(*harms, *":::"), inputs=inputs)
    assert said == [manifest.digest_of(A)] * 8
    assert len(made) == (6 if copies.shows_writes(tmp_path) else 8)
    assert not os.listdir(rig.work / "slots")


async def test_a_result_does_not_wait_for_a_slot_that_is_slow_to_delete(rig, monkeypatch):
    may_go, remove = threading.Event(), slots.remove
    monkeypatch.setattr(slots, "remove", lambda path: may_go.wait(30) and remove(path))
    monkeypatch.setattr(context, "SLOW_TO_DELETE", 0.01)
    result = await rig.result(rig.run("echo made > out", outputs=("out",)))
    assert (result.outcomes, len(os.listdir(rig.work / "slots"))) == ("ok", 1)
    may_go.set()
    await eventually(lambda: not os.listdir(rig.work / "slots"))


async def test_staging_waits_for_the_gateway_and_obeys_orders_meanwhile(rig, tmp_path):
    inputs, rig.gateway_is_away = await rig.inputs({"in": b"x"}), True
    allocation = rig.run('echo $RUNRIG_TASK_INDEX >> "$HERE/ran"', inputs=inputs, tasks=3)
    await rig.turns_away()
    rig.give(Order(allocation=allocation, stop=(0,), recall=(2,)))
    await eventually(lambda: sum(len(each.outcomes) for each in rig.reported(allocation)) >= 2)
    rig.gateway_is_away = False
    outcomes = [(each.positions, each.outcomes) for each in await rig.results(allocation)]
    assert outcomes == [(0, "returned"), (2, "returned"), (1, "ok")]
    assert lines_of(tmp_path / "ran") == ["1"]


async def test_a_task_being_staged_when_its_agent_stops_goes_back_unstarted(rig):
    inputs, rig.gateway_is_away = await rig.inputs({"in": b"x"}), True
    allocation = rig.run("true", inputs=inputs)
    await rig.turns_away()
    await rig.start()
    assert not await rig.results(allocation)
    assert rig.reported(allocation)[-1].end == "closed"


async def test_an_input_that_the_gateway_has_lost_fails_the_task_by_name(rig):
    inputs = await rig.inputs({"a": b"kept", "data/b": b"gone"})
    os.unlink(rig.files.path(manifest.digest_of(b"gone")))
    result = await rig.result(rig.run("true", inputs=inputs))
    assert result.outcomes == "start-failed"
    assert result.details == "the gateway no longer has the input data/b"


async def test_outputs_are_matched_and_a_missing_one_fails_the_task_by_name(rig):
    script = """mkdir -p a/b/c whole; echo 1 > a/b/c/x.log; echo 2 > whole/.hidden; : > a/other
        : > decoy1.out; [ "$0" = none ] || echo 3 > "$0.out"; [ "$0" != fails ]"""
    outputs = ("**/*.log", "whole", "{item}.out")
    allocation = rig.run(script, "{item}", items=("decoy[1]", "none", "fails"), outputs=outputs)
    ok, missing, failed = await rig.results(allocation)
    common = {"a/b/c/x.log": b"1\n", "whole/.hidden": b"2\n"}
    assert await rig.stored(ok.outputs) == common | {"decoy[1].out": b"3\n"}
    assert (missing.outcomes, missing.exit_codes) == ("exit", 0)
    assert missing.details == "it left no output that matches none.out"
    assert await rig.stored(missing.outputs) == common
    assert (failed.exit_codes, "fails.out" in await rig.stored(failed.outputs)) == (1, True)


@pytest.mark.parametrize("size", [5, MB])
async def test_a_result_waits_for_its_outputs_through_an_outage_and_two_restarts(
    rig, tmp_path, size
):
    rig.gateway_is_away = True
    script = f'echo >> "$HERE/ran"; {WAIT}; head -c {size} /dev/zero > out'
    allocation = rig.run(script, outputs=("out",))
    await rig.appears("ran")
    await rig.start()
    (tmp_path / "go").touch()
    await rig.turns_away()
    assert all(set(each.outcomes) <= set(OF_SETUPS) for each in rig.reported(allocation))
    await rig.start()
    rig.gateway_is_away = False
    result = await rig.result(allocation)
    assert await rig.stored(result.outputs) == {"out": bytes(size)}
    await rig.start()  # it is not confirmed, and its slot is gone
    assert await rig.result(allocation) == result
    assert len(lines_of(tmp_path / "ran")) == 1


async def test_brief_tasks_share_the_requests_for_their_small_files(rig, monkeypatch):
    tasks, requests, call = 40, [], Connection.call
    inputs = await rig.inputs({}, own={task: {"in": b"%d" % task} for task in range(tasks)})
    monkeypatch.setattr(attempt, "BRIEF", 600)
    monkeypatch.setattr(sending, "LINGER", 600)
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "call", lambda *a, **k: requests.append(a[2]) or call(*a, **k))
        allocation = rig.run("cat in in > out", tasks=tasks, inputs=inputs, outputs=("out",))
        results = await rig.results(allocation)
    assert len(requests) < 10
    stored = [await rig.stored(each.outputs) for each in results]
    assert stored == [{"out": b"%d" % task * 2} for task in range(tasks)]
    assert not os.listdir(rig.work / "slots")


async def test_tasks_go_on_while_small_outputs_wait_and_each_result_is_its_own(
    rig, tmp_path, monkeypatch
):
    def add(files, user):
        if any(data == b"refused\n" for _, data in files):
            raise BadInput("not this one")
        real(files, user)

    real, rig.gateway_is_away = rig.files.add, True
    monkeypatch.setattr(rig.files, "add", add)
    items = ("cancelled", "first", "refused", "last")
    allocation = rig.run("echo $RUNRIG_ITEM > out", items=items, outputs=("out",))
    folder = rig.work / "allocations" / str(allocation)
    await eventually(lambda: (last := record.read(folder, 3)) and last.unsent)
    await rig.start()
    rig.give(Order(allocation=allocation, stop=(0,)))
    await eventually(lambda: not record.read(folder, 0).unsent)
    rig.gateway_is_away = False
    results = await rig.results(allocation)
    assert [(each.outcomes, await rig.stored(each.outputs)) for each in results] == [
        ("cancelled", {}),
        ("ok", {"out": b"first\n"}),
        ("exit", {}),
        ("ok", {"out": b"last\n"}),
    ]
    assert results[2].details == "its outputs cannot be stored: not this one"


async def test_slots_that_were_filled_early_outlast_a_restart_and_go_with_a_recall(
    rig, tmp_path, monkeypatch
):
    def filled():
        return {each.position for each in record.load(folder) if each.early and each.given}

    monkeypatch.setattr(attempt, "BRIEF", 600)
    monkeypatch.setattr(manager, "EARLY_SECONDS", 600)
    contents = [b"0", b"1", b"2", b"3", A, b"5"]
    inputs = await rig.inputs({}, own={task: {"in": data} for task, data in enumerate(contents)})
    script = f'echo $RUNRIG_TASK_INDEX >> "$HERE/ran"; [ "$0" = 0 ] || {{ {WAIT}; }}'
    items, options = tuple("012345"), {"inputs": inputs, "outputs": ("in",)}
    allocation = rig.run(script, "{item}", items=items, **options)
    folder = rig.work / "allocations" / str(allocation)
    await eventually(lambda: filled() >= {2, 3, 5} and len(lines_of(tmp_path / "ran")) == 2)
    assert 4 not in filled()
    await rig.start()
    rig.give(Order(allocation=allocation, recall=(3,)))
    await eventually(lambda: not list(rig.work.glob(f"slots/{allocation}.3.*")))
    (tmp_path / "go").touch()
    results = {each.positions: each for each in await rig.results(allocation)}
    assert results.pop(3).outcomes == "returned"
    for task, result in results.items():
        assert await rig.stored(result.outputs) == {"in": contents[task]}
    assert lines_of(tmp_path / "ran") == list("01245")
    assert not os.listdir(rig.work / "slots")


async def test_a_slot_that_could_not_be_filled_early_is_tried_again_in_its_turn(rig, monkeypatch):
    async def broken(self):
        if self._record.item == "last" and not tried:
            tried.append(self)
            raise RuntimeError
        return False

    tried = []
    monkeypatch.setattr(attempt, "BRIEF", 600)
    monkeypatch.setattr(manager, "EARLY_SECONDS", 600)
    monkeypatch.setattr(attempt.Preparation, "run_early", broken)
    script = f'[ "$0" != slow ] || sleep {messages.BRIEF}'
    inputs = await rig.inputs({"in": b""})
    allocation = rig.run(script, "{item}", items=("brief", "slow", "last"), inputs=inputs)
    assert [each.outcomes for each in await rig.results(allocation)] == ["ok"] * 3
    assert tried


async def test_a_lost_input_of_a_queued_task_fails_no_other(rig):
    inputs = await rig.inputs({}, own={task: {"in": b"%d" % task} for task in range(3)})
    os.unlink(rig.files.path(manifest.digest_of(b"1")))
    results = await rig.results(rig.run("cat in", tasks=3, inputs=inputs))
    found = [(each.outcomes, each.stdouts) for each in results]
    assert found == [("ok", b"0"), ("start-failed", b""), ("ok", b"2")]


async def test_a_shared_folder_is_handed_on_without_any_trace_of_the_last_task(rig, monkeypatch):
    shared = {f"data/all/{n}": b"%d" % n for n in range(30)}
    mark = "import os, sys; os.setxattr(sys.argv[1], 'user.mark', b'x')"
    harms = (
        "echo more >> data/all/1; rm data/all/2; touch data/new left",
        f'"$0" -Sc "{mark}" data/all',
        f'"$0" -Sc "{mark}" .',
        "chmod 777 . data",
        ":",
        ":",
    )
    inputs = await rig.inputs(shared, {n: {f"data/own{n}": b""} for n in range(len(harms))})
    marks = "import os; print([n for p in ('.', 'data/all') for n in os.listxattr(p)])"
    script = f"""rm data/own$RUNRIG_TASK_INDEX; "$0" -Sc "{marks}"
        find . -printf '%p %M\\n' | sort; grep -r . | sort; (eval $RUNRIG_ITEM) 2> /dev/null; :"""
    written, fill = [], copies.Copies.fill
    monkeypatch.setattr(copies.Copies, "fill", lambda *a: written.append(len(a[2])) or fill(*a))
    monkeypatch.setattr(copies, "TICK", 5)
    assert len(set(await rig.said(script, sys.executable, items=harms, inputs=inputs))) == 1
    assert (written[1], written[-1]) == ((3, 1) if copies.shows_writes(rig.folder) else (31, 31))


@pytest.mark.parametrize(("eviction", "kept"), [(None, {"out": b"so far\n"}), (Eviction(), {})])
async def test_a_cancelled_tasks_outputs_are_kept_and_an_evicted_ones_are_not(rig, eviction, kept):
    script = 'echo so far > out; touch "$HERE/began"; exec sleep 600'
    allocation = rig.run(script, outputs=("out", "never-made"))
    await rig.appears("began")
    rig.give(Order(allocation=allocation, stop=(0,), eviction=eviction))
    result = await rig.result(allocation)
    assert (result.outcomes, await rig.stored(result.outputs)) == ("cancelled", kept)


async def test_with_no_gateway_outputs_are_given_up_on_a_cancel_and_distrusted_after_a_reboot(rig):
    rig.gateway_is_away = True
    cancelled = rig.run("touch out", outputs=("out",))
    await rig.turns_away()
    rig.give(Order(allocation=cancelled, stop=(0,)))
    assert (await rig.result(cancelled)).outcomes == "cancelled"

    rebooted = rig.run(f"head -c {MB} /dev/zero > out", outputs=("out",))
    journal = rig.work / "allocations" / str(rebooted) / "journal.0"
    await eventually(lambda: journal.exists() and b"result" in journal.read_bytes())
    await rig.stop()
    saved, boot = journal.with_name("attempt.0"), rig.agent._stores.boot.encode()
    saved.write_bytes(saved.read_bytes().replace(boot, b"0" * len(boot)))
    await rig.start()
    assert (await rig.result(rebooted)).outcomes == "lost"


@pytest.mark.root
async def test_root_reads_and_writes_nothing_for_a_task_that_it_could_not_itself(rig, tmp_path):
    (secret := tmp_path / "secret").write_text("root's own")
    secret.chmod(0o600)
    script = f"""test -O in && test -O big && test -O . || exit
        ln -s {secret} link; ln -s {tmp_path} folder; ln -s {secret} {rerun.NAME}; echo mine > own
        while [ ! -e hard ]; do sleep 0.02; done"""
    options = {"identity": NOBODY, "inputs": await rig.inputs({"in": b"", "big": A})}
    outputs = ("own", "link", "hard", "folder/*")
    allocation = rig.run(script, outputs=outputs, keep_slot=True, **options)
    folder = rig.work / "allocations" / str(allocation)
    slot = await eventually(lambda: (folder / "spare").exists() and os.readlink(folder / "spare"))
    slot = slot.rpartition(".")[0]
    try:
        await eventually(lambda: os.path.exists(f"{slot}/own"))
        if os.stat(slot).st_dev == secret.stat().st_dev:  # as some kernels let any task do
            os.link(secret, f"{slot}/hard")
        else:
            os.close(os.open(f"{slot}/hard", os.O_CREAT, 0o600))
        result = await rig.result(allocation)
        assert result.details == "its output hard cannot be read: it belongs to another account"
        assert await rig.stored(result.outputs) == {"own": b"mine\n", "link": bytes(secret)}
        assert (secret.read_text(), secret.stat().st_uid) == ("root's own", 0)
    finally:
        await rig.agent._stores.kept.evict(1)
    assert not os.access(slot, os.F_OK)
    assert (rig.work / "cache").stat().st_mode & 0o077 == 0


async def test_a_kept_slot_reruns_its_task_and_is_dropped_in_time(rig, monkeypatch):
    odd = 'it\'s "$(a)" `b`\n\\ \udce9'
    script = 'printf "%s|" "$0" "$ODD" "$RUNRIG_ITEM" "$PWD" "$(cat in)" "$LEAK"'
    options = {"env": {"ODD": odd}, "inputs": await rig.inputs({"in": b"x"}), "keep_slot": True}
    result = await rig.result(rig.run(script, odd, items=("-i; *",), **options))
    assert result.stdouts == os.fsencode(f"{odd}|{odd}|-i; *|{result.slots}|x||")
    await rig.start()
    assert _output_of(f"{result.slots}/{rerun.NAME}") == result.stdouts
    monkeypatch.setattr("runrig_agent.staging.storage.kept_folders.KEEP_FOR", 0)
    await eventually(lambda: not os.listdir(rig.work / "slots"))


async def test_the_loss_of_a_card_is_reported_before_the_failure_that_it_caused(
    rig, tmp_path, monkeypatch
):
    nvml, card = Nvml(tmp_path / "nvml"), Card()
    nvml.set([card])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("runrig_agent.hardware.machine_status.LOOK_EVERY_IF_SHARED", 600)
    monkeypatch.setattr("runrig_agent.hardware.gpu_watcher.TIMEOUT", 60)
    for name, value in nvml.env.items():
        monkeypatch.setenv(name, value)
    await rig.start()
    await eventually(lambda: len(nvml.starts()) == 2)  # the probe, and the first look
    script = f'echo "$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES $RUNRIG_GPU_MEMORY"; {WAIT}; false'
    submitters = {"CUDA_VISIBLE_DEVICES": "7", "ROCR_VISIBLE_DEVICES": "7"}
    options = {"gpus": (card.uuid,), "gpu_memory": MB, "env": submitters}
    allocation = rig.run(script, **options)
    await eventually(lambda: len(nvml.starts()) == 3)  # the look as its task starts
    card.lost = True
    nvml.set([card])
    (tmp_path / "go").touch()
    assert (await rig.result(allocation)).stdouts.decode() == f"0 {MB}\n"
    beats = rig.harness.all(NodeHeartbeat)
    assert card.uuid in [gpu.uuid for beat in beats for gpu in beat.machine.gpus]
    assert not beats[-1].machine.gpus


def _output_of(script):
    return subprocess.run([script], env={"LEAK": "1"}, capture_output=True, check=True).stdout
