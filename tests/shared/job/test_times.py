"""The moments of `--begin`, and when `--every` is next due."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_shared.errors import BadInput
from runrig_shared.job.recurrence import next_due
from runrig_shared.job.value_types import EVERY, MOMENT, ZONE

MOMENTS = st.integers(1_800_000_000, 2_000_000_000)


@given(st.times())
def test_a_clock_time_is_the_next_one(clock):
    found = MOMENT(f"{clock.hour}:{clock.minute:02}")
    assert 0 <= found - time.time() + 1 <= 25 * 3600
    assert time.localtime(found)[4:6] == (clock.minute, 0)


def test_a_delay_and_a_date_with_an_offset():
    assert MOMENT("+2h") == pytest.approx(MOMENT(timedelta(hours=2)), abs=60)
    assert MOMENT("2027-03-01T18:30+01:00") == datetime(2027, 3, 1, 17, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("value", ["2h", "+2", "25:00", "soon", "", 60, 1.8e12, True, "0001-01-01"])
def test_what_is_not_a_moment_is_refused(value):
    with pytest.raises(BadInput):
        MOMENT(value)


@pytest.mark.parametrize("text", ["0.5s", "* * *", "61 * * * *", "0 0 30 2 *", "daily", "5"])
def test_what_would_not_recur_is_refused(text):
    with pytest.raises(BadInput):
        EVERY(text)


@pytest.mark.parametrize("name", ["Mars/Olympus", "../etc/passwd", "", "Europe"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(BadInput):
        ZONE(name)


@given(MOMENTS, st.integers(0, 10**7), st.integers(1, 10**5))
def test_an_interval_keeps_its_phase_and_skips_what_was_missed(last, late, seconds):
    due = next_due(f"{seconds}s", None, last, last + late)
    assert 0 < due - (last + late) <= seconds
    assert (due - last) % seconds == 0


@pytest.mark.parametrize("first", ["2027-03-27", "2027-10-30"])
def test_a_nightly_job_runs_once_a_day_though_the_clocks_change(first):
    zone, days = ZoneInfo("Europe/Paris"), []
    due = datetime.fromisoformat(first).replace(tzinfo=zone).timestamp()
    for _ in range(3):
        due = next_due("30 2 * * *", zone.key, due, due + 1)
        days.append(datetime.fromtimestamp(due, zone).toordinal())
    assert days == [days[0], days[0] + 1, days[0] + 2]
