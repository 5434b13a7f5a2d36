import asyncio
import contextlib

import pytest

from runrig_cluster.settings import LOOPBACK, Settings, is_free
from runrig_gateway.context import Options
from runrig_gateway.service import GatewayService
from runrig_shared.answers.jobs import Counts
from runrig_shared.events.agent import OutputSent
from runrig_shared.events.gateway import ListResults, OutputStored, SubmitJob
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.results import ResultsPushed
from runrig_shared.events.runtime import Refused
from runrig_shared.events.views import ResultsListed
from runrig_shared.files import disk_space
from runrig_shared.home import Login
from runrig_shared.net import tokens
from runrig_shared.net.http import Connection, Unreachable
from tests.support.waiting import eventually


@pytest.fixture
async def call(harness, tmp_path):
    settings = Settings(owner="alice")
    settings.choose_ports()
    options = Options(
        cluster="c",
        host=LOOPBACK,
        port=settings.ports["gateway"],
        url=settings.url,
        owner="alice",
        owner_token_hash=tokens.digest("token"),
        database=tmp_path / "db",
        logs=tmp_path / "logs",
        broker=None,
    )
    await harness.start(GatewayService(options, harness.bus))

    def blocking(*request):
        with contextlib.closing(Connection(Login(settings.url, "token"))) as gateway:
            return gateway.call(*request)

    await eventually(lambda: not is_free(LOOPBACK, options.port))
    return lambda *request: asyncio.create_task(asyncio.to_thread(blocking, *request))


def listed(after, tasks, ask="nobody.0"):
    job = JobSummary(
        **dict.fromkeys(("name", "reason"), ""),
        **dict.fromkeys(("started", "ended")),
        id=1,
        user="alice",
        state="running",
        sweep=True,
        open=True,
        held_for_failures=False,
        submitted=0,
        tasks=Counts(total=9, waiting=9, running=0, succeeded=0, failed=0, cancelled=0),
    )
    last = after + len(tasks)
    return ResultsListed(ask=ask, job=job, next=last, untouched_from=1, dropped=None, tasks=tasks)


@pytest.mark.parametrize(
    ("after", "dropped", "is_used"), [(3, 0, True), (4, 0, False), (3, 1, False)]
)
async def test_pushed_results_are_used_only_if_nothing_was_missed_before_them(
    harness, call, after, dropped, is_used
):
    answer = call("GET", "/jobs/1/results?after=3&timeout=60")
    first = await harness.expect(ListResults)
    harness.send(listed(3, (), first.ask))
    harness.send(ResultsPushed(jobs=(1,), dropped=dropped, listed=listed(after, (7,))))
    if not is_used:
        again = await harness.expect(ListResults, lambda asked: asked.ask != first.ask)
        harness.send(listed(again.after, (6, 7), again.ask))
    assert (await answer)["indices"] == ([7] if is_used else [6, 7])


async def test_a_submission_is_repeated_under_one_key_and_never_falsely_acknowledged(harness, call):
    answer = call("POST", "/jobs", {"command": ["true"], "memory": "1.5g", "time": "01:00:00"})
    first, second = await harness.expect(SubmitJob), await harness.expect(SubmitJob)
    assert first == second
    assert (first.identity.user, first.spec.resources.memory, first.spec.resources.time) == (
        "alice",
        3 << 29,
        3600,
    )
    harness.send(Refused(ask=first.ask, code="unavailable", message="the disk is full"))
    with pytest.raises(Unreachable, match="the disk is full"):
        await answer


async def test_repeated_and_early_chunks_leave_the_output_right(harness, call, tmp_path):
    where = {"node": "n1", "allocation": 1, "job": 7, "task": 1, "attempt": 1, "stream": "stdout"}
    sizes = []
    for offset, data in ((0, b"abc"), (0, b"abc"), (9, b"late"), (2, b"cdef")):
        harness.send(OutputSent(**where, offset=offset, data=data))
        sizes.append((await harness.expect(OutputStored)).size)
    assert sizes == [3, 3, 3, 6]
    assert [path.read_bytes() for path in (tmp_path / "logs").glob("*/7/*")] == [b"abcdef"]


async def test_output_stops_at_the_reserve_and_goes_on_when_there_is_room(
    harness, call, tmp_path, monkeypatch
):
    where = {"node": "n1", "allocation": 1, "job": 7, "task": 1, "attempt": 1, "stream": "stdout"}

    async def receipt(offset, data):
        harness.send(OutputSent(**where, offset=offset, data=data))
        return await harness.expect(OutputStored)

    with monkeypatch.context() as patch:
        patch.setattr(disk_space, "spare", lambda path: 4)
        assert not (await receipt(0, b"abc")).refused
        refused = await receipt(3, b"defgh")
    assert refused.size == 3
    assert "disk is full" in refused.refused
    status = await call("GET", "/status")
    assert "disk is full" in status["warnings"][0]
    assert status["services"][0]["healthy"]
    stored = await receipt(3, b"defgh")
    assert (stored.size, stored.refused) == (8, "")
    assert (await call("GET", "/status"))["warnings"] == []
