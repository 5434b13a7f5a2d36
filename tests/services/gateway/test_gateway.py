import asyncio
import contextlib

import pytest

from runrig_cluster.settings import LOOPBACK, Settings, is_free
from runrig_gateway.context import Options
from runrig_gateway.service import GatewayService
from runrig_shared.events.agent import OutputSent
from runrig_shared.events.gateway import OutputStored, SubmitJob
from runrig_shared.events.runtime import Refused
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
