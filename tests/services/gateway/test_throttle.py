import asyncio
import time

import pytest

from runrig_gateway import throttle as module
from runrig_gateway.throttle import BYTES_A_SECOND, Throttle
from tests.support.waiting import eventually


class Large:
    def __len__(self):
        return int(BYTES_A_SECOND)


async def upload(throttle, user):
    async def body():
        for _ in range(2):
            yield Large()

    return len([chunk async for chunk in throttle.receiving(user, body())])


async def submit(throttle, user):
    async with throttle.submitting(user):
        return True


async def test_a_user_who_is_alone_never_waits():
    (throttle := Throttle()).saw("ann")
    assert await upload(throttle, "ann") == 2  # Nothing pays debts here, so a wait would not end.
    assert await submit(throttle, "ann")
    assert throttle.share_for_output(1 << 30) == 1


async def test_a_flood_waits_for_its_debt_to_drain_and_others_do_not():
    (throttle := Throttle()).saw("bob")
    flood = [asyncio.create_task(each(throttle, "ann")) for each in (upload, submit)]
    assert await asyncio.create_task(submit(throttle, "bob"))
    assert not any(each.done() for each in flood)
    running = asyncio.create_task(throttle.run())
    assert await asyncio.gather(*flood) == [2, True]
    running.cancel()


async def test_a_user_who_has_gone_quiet_holds_nobody_up(monkeypatch):
    (throttle := Throttle()).saw("bob")
    monkeypatch.setattr(module, "ACTIVE_FOR", -1)
    assert await upload(throttle, "ann") == 2


@pytest.mark.parametrize("is_late", [True, False])
async def test_the_share_falls_only_while_the_loop_is_late(monkeypatch, is_late):
    monkeypatch.setattr(module, "LATE", module.LATE if is_late else 60)
    throttle = Throttle()
    throttle.share, running = 0.9, asyncio.create_task(throttle.run())

    def has_settled():
        throttle.saw("ann")
        throttle.saw("bob")
        time.sleep(2 * module.TICK * is_late)
        return throttle.share_for_output(1 << 30) == (module.LEAST_SHARE if is_late else 1)

    await eventually(has_settled)
    running.cancel()
