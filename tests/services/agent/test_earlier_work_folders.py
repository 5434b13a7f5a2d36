"""An agent takes over the work folder, and the runners, that an earlier release left.

The archive holds the work folders of two agents of that release, which were stopped with results
unconfirmed and tasks running. Never change it: if this fails, the agent lacks a migration.
"""

import tarfile

import pytest

from runrig_agent.runner import messages
from runrig_agent.supervisor.grant_file import GrantFile
from runrig_shared.events.orchestrator import Eviction, Order
from runrig_shared.job.process.signals import Alarm
from tests.support.paths import DATA
from tests.support.staging import staging_rig

in_memory = pytest.mark.parametrize("bus", ["memory"], indirect=True)


@pytest.fixture
def earlier(tmp_path):
    with tarfile.open(DATA / "work_folders" / "1d7c8d0.tar.xz") as archive:
        members = [each for each in archive if each.isfile() or each.isdir()]
        archive.extractall(tmp_path / "earlier", members, filter="data")
    return tmp_path / "earlier"


async def take_over(rig, work):
    await rig.stop()
    idents = [int(folder.name) for folder in (work / "allocations").iterdir()]
    rig.work, rig.orders = work, {ident: Order(allocation=ident) for ident in idents}
    await rig.start()


def test_its_grants_keep_their_options(earlier):
    saved = {n: GrantFile.read(earlier / "trusted/allocations" / str(n)) for n in range(1, 8)}
    staged, plain, worker, rank = (saved[n].grant.spec for n in (2, 3, 4, 5))
    assert [n for n, each in saved.items() if each.staged] == [2, 6]
    assert (staged.files.outputs, staged.files.checkpoint) == (("out",), "state")
    assert (plain.execution.folder, plain.execution.stdin) == ("/", "/dev/null")
    assert [n for n, each in saved.items() if each.grant.at_most_once] == [3]
    assert (worker.tasks.worker, worker.tasks.init_time) == (True, 60)
    assert (saved[5].grant.rank, rank.ranks.nodes, bool(rank.ranks.contract)) == (0, 2, True)
    assert saved[5].relay.socket.startswith("runrig-launch-")
    sweep = GrantFile.read(earlier / "volunteer/allocations/1").grant.spec
    assert (sweep.resources.time, sweep.execution.warn) == (600, Alarm("SIGUSR1", 5, "main"))


@in_memory
async def test_its_results_are_reported_and_its_dead_runners_are_lost(
    earlier, harness, tmp_path, monkeypatch
):
    async with staging_rig(harness, tmp_path, monkeypatch) as rig:
        await take_over(rig, earlier / "trusted")
        rows = {n: await rig.results(n) for n in range(1, 8)}
        ends = [rig.reported(n)[-1].end for n in rows]
    assert ends == ["closed"] * 2 + ["lost"] * 5
    assert [(row.exit_codes, row.stdouts) for row in rows[1]] == [
        (0, b"task 0\n"),
        (1, b"task 1\n"),
    ]
    assert [(row.outcomes, len(row.outputs)) for row in rows[2]] == [("ok", 64)]
    assert [(row.outcomes, row.stdouts) for row in rows[4]] == [("ready", b""), ("ok", b"7\n")]


@in_memory
async def test_a_volunteer_sends_its_outbox_and_runs_the_rest_of_its_backlog(
    earlier, harness, tmp_path, monkeypatch
):
    async with staging_rig(harness, tmp_path, monkeypatch, untrusted=True) as rig:
        await take_over(rig, earlier / "volunteer")
        rows = await rig.results(1)
        assert [(row.positions, row.outcomes, await rig.stored(row.outputs)) for row in rows] == [
            (0, "ok", {"out": b"row a 1\n"}),
            (2, "returned", {}),
            (1, "ok", {"out": b"row b 2\n"}),
            (3, "ok", {"out": b"row d 4\n"}),
        ]


@pytest.mark.parametrize(
    ("message", "kind", "names"),
    [
        (
            messages.SlotReady,
            "slot",
            "position slot setup checkpoint set_up failure exit_code",
        ),
        (messages.BlobReady, "parcel", "digest path size error"),
        (messages.RunExec, "guest", "task command terminal"),
        (messages.WriteToStderr, "say", "task text"),
        (messages.KillForMemory, "kill", "task detail"),
        (messages.Abandon, "abandon", ""),
    ],
)
def test_messages_keep_the_form_that_its_runners_read(message, kind, names):
    body = {name: number for number, name in enumerate(names.split())}
    assert messages.encode(message(**body)) == (kind, message._field_defaults | body)
    assert messages.decode(kind, body | {"from_a_later_release": 1}) == message(**body)


def test_orders_and_notices_of_a_setup_keep_their_form_too():
    assert messages.encode(messages.SettingUp(False)) == ("setting-up", False)
    body = Order(allocation=1, eviction=Eviction(warning="SIGUSR1", grace=2)).model_dump()
    read = "positions tasks attempts items recall stop signals time_limit peers close read_to"
    assert body.keys() >= set(read.split())
    assert body["eviction"] == {"warning": "SIGUSR1", "grace": 2}
