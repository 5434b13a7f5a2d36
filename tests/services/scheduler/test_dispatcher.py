"""Who gets an untrusted node that has been left to empty for a wide job."""

import pytest

from runrig_scheduler.core import SchedulerCore
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Holding
from runrig_shared.events.scheduler import PlacementsProposed
from runrig_shared.events.untrusted import UntrustedNeeds, Volunteer
from runrig_shared.service.core import Now
from tests.services.scheduler.test_scheduler import ME, load, window
from tests.support.events import needs, node, room

NARROW, WIDE = 1, 2


def entry(job, **counts):
    wants = needs(cpus=job, reach=UntrustedNeeds(deadline=60.0))
    return WindowEntry(job=job, needs=wants, waiting=1, **{"count": 0, **counts})


@pytest.fixture
def proposed():
    core, now = SchedulerCore(ME), Now(1, 1)

    def after(*events):
        for event in events:
            list(core.handle(event, now))
        sent = [each for each in core.settle(now) if isinstance(each, PlacementsProposed)]
        return [proposal.job for each in sent for proposal in each.proposals]

    first = window(entry(WIDE, count=1, due=1), entry(NARROW, extra=1))
    assert not after(first, node("u1", volunteer=Volunteer()), load("u1", Holding(room(1), job=9)))
    return after


def test_it_takes_no_other_job_while_it_empties(proposed):
    assert not proposed(window(entry(NARROW, count=1, due=1), entry(WIDE, count=1, due=1)))
    assert proposed(load("u1")) == [WIDE]


def test_it_goes_to_another_job_if_the_feeder_gives_that_one_the_room(proposed):
    given = window(entry(NARROW, count=1, due=1), entry(WIDE, due=1))
    assert proposed(load("u1"), given) == [NARROW]
