"""How an agent sends output to the gateway's core, over a link that loses messages."""

import random

import pytest

from runrig_agent.core.messages import ReadSpool
from runrig_agent.core.output_upload import FULL_RATE, Shipping, Source
from runrig_agent.core.pacing import BRISK, FRUGAL
from runrig_agent.ipc.entry import Entry, spool_name
from runrig_cluster.simulation.environment.disk import LogSizes
from runrig_gateway.core import Congested, GatewayCore, Log
from runrig_shared.events.base import Event
from runrig_shared.job.grant import Grant, Identity
from runrig_shared.job.spec import JobSpec
from runrig_shared.scheduling.resources import Resources
from runrig_shared.service.core import Now, Query

K, M = 1 << 10, 1 << 20


def events(effects, answer):
    found, given = [], None
    while True:
        try:
            effect = effects.send(given)
        except StopIteration:
            return found
        given = answer(effect) if isinstance(effect, Query) else None
        found += [effect] if isinstance(effect, Event) else []


GRANT = Grant(7, Identity("ann", "ann"), Resources(), JobSpec())


class Link:
    def __init__(self, sizes, pacing=BRISK):
        self.shipping, self.gateway, self.logs = Shipping("n1", pacing), GatewayCore(), LogSizes()
        self.sizes = {spool_name(task, 1, "stdout"): size for task, size in enumerate(sizes)}
        self.entries = [
            Entry(task, 1, ("stdout",), task, "ok", stdout_size=size)
            for task, size in enumerate(sizes)
        ]

    def end_all(self):
        for entry in self.entries:
            self.shipping.offer_final(1, GRANT, entry)

    def read(self, query: ReadSpool):
        return bytes(max(0, min(query.size, self.sizes[query.name] - query.offset)))

    def ship(self, at=0.0):
        return events(self.shipping.ship(Now(at, at)), self.read)

    def store(self, messages):
        for each in messages:
            events(self.gateway.handle(each, Now(0, 0)), self.logs.read)
        return events(self.gateway.settle(Now(0, 0)), self.logs.read)

    def shipped(self):
        return [self.shipping.shipped(1, entry) for entry in self.entries]


def test_many_tasks_share_a_message_and_a_receipt():
    link = Link([10 * K] * 40)
    link.end_all()
    (sent,) = link.ship()
    assert [chunk.whole for chunk in sent.chunks] == [True] * 40
    (stored,) = link.store([sent])
    assert link.shipped() == [None] * 40
    link.shipping.take_receipts(stored, Now(0, 0))
    assert (link.shipped(), link.shipping.wake_at()) == (link.entries, None)


def test_a_huge_stream_fills_the_window_and_still_lets_a_small_one_by():
    link = Link([100 * M, 10 * K], BRISK._replace(stream_ahead=BRISK.bytes_in_flight))
    link.shipping.offer_final(1, GRANT, link.entries[0])
    sent = link.ship()
    assert sum(len(each.data) for each in sent) == BRISK.bytes_in_flight
    link.shipping.offer_final(1, GRANT, link.entries[1])
    assert (link.ship(), link.shipping.wake_at()) == ([], BRISK.chunk_again)
    link.shipping.take_receipts(*link.store(sent[:1]), Now(0, 0))
    assert link.ship()[0].task == 1


def test_a_link_that_stays_silent_is_sent_less_and_less():
    link, times = Link([10 * K]), [0.0]
    link.end_all()
    for _ in range(5):
        assert len(link.ship(times[-1])) == 1
        times.append(link.shipping.wake_at())
    assert times == [0, 2, 6, 14, 30, 46]


def test_a_spool_that_was_cut_is_sent_as_far_as_it_goes():
    link = Link([3 * M])
    link.sizes["0.1.stdout"] = M + 5
    link.end_all()
    link.shipping.take_receipts(*link.store(link.ship()), Now(0, 0))
    (entry,) = link.shipped()
    assert (entry.outcome, entry.stdout_size) == ("lost", M + 5)


@pytest.mark.parametrize("seed", range(10))
def test_all_is_stored_before_its_result_though_messages_are_lost_repeated_and_late(seed):
    chance = random.Random(seed)
    sizes = [chance.choice((9 * K, 64 * K, 512 * K, 512 * K + 1, 3 * M)) for _ in range(12)]
    link, now, out, back = Link(sizes, chance.choice((BRISK, FRUGAL))), 0.0, [], []

    def arriving(waiting):
        chance.shuffle(waiting)
        came = [waiting.pop() for _ in range(chance.randint(0, len(waiting)))]
        return [each for each in came for _ in range(chance.choice((0, 1, 1, 1, 1, 2)))]

    for task, size in enumerate(sizes[:4]):
        link.shipping.offer(Source(1, task, 1, "stdout"), GRANT, size // 2)
    out += link.ship()
    link.end_all()
    while None in link.shipped():
        assert now < 100_000
        now = now + 0.01 if out or back else max(now, link.shipping.wake_at())
        out += link.ship(now)
        back += link.store(arriving(out))
        for stored in arriving(back):
            link.shipping.take_receipts(stored, Now(now, now))
        for entry in filter(None, link.shipped()):
            assert entry == link.entries[entry.task]
            assert link.logs.sizes[Log(7, entry.task, 1, "n1", "stdout")] == entry.stdout_size


def test_a_congested_gateway_is_sent_one_chunk_at_a_time_until_it_recovers():
    link = Link([64 << 20])
    link.end_all()
    sent = link.ship()
    for at, share, count in ((0, 0.05, 1), (1, 1.0, BRISK.stream_ahead // BRISK.chunk)):
        events(link.gateway.handle(Congested(share), Now(0, 0)), link.logs.read)
        for receipt in link.store(sent):
            link.shipping.take_receipts(receipt, Now(0, 0))
        sent = link.ship(at)
        assert sum(len(each.chunks) for each in sent) == count


def test_a_congested_gateway_gets_a_long_log_slowly_and_a_short_one_at_once():
    link, at = Link([20 * M, 10 * K]), 0.0
    link.shipping.offer_final(1, GRANT, link.entries[0])
    events(link.gateway.handle(Congested(0.05), Now(0, 0)), link.logs.read)

    def step():
        for receipt in link.store(link.ship(at)):
            link.shipping.take_receipts(receipt, Now(at, at))

    step()
    step()
    link.shipping.offer_final(1, GRANT, link.entries[1])
    step()
    assert link.shipped() == [None, link.entries[1]]
    while not link.shipped()[0]:
        at = link.shipping.wake_at()
        step()
    assert at == pytest.approx((20 * M - BRISK.stream_ahead) / (0.05 * FULL_RATE), rel=0.05)
