"""Reads the moment that `--begin` names."""

import datetime as dt
import re
import time

from runrig_shared import units
from runrig_shared.errors import BadInput

_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_LATEST = 32503680000  # This is the year 3000, so that milliseconds are not taken for seconds.


def parse_moment(value: object) -> float:
    """Give seconds since the epoch. A time with no zone is in this machine's."""
    if isinstance(value, dt.time) and not value.tzinfo:
        value = value.strftime("%H:%M:%S")
    if isinstance(value, str):
        value = _from_text(value.strip())
    if isinstance(value, dt.timedelta):
        value = time.time() + value.total_seconds()
    elif isinstance(value, dt.date):
        whole = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
        value = whole.timestamp() if 1970 < whole.year < 3000 else None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e9 < value < _LATEST:
        raise BadInput("it must be a moment between the years 2002 and 3000. For a delay, give +2h")
    return float(value)


def _from_text(text: str) -> dt.datetime | dt.timedelta:
    if text.startswith("+"):
        return dt.timedelta(seconds=units.parse_time(text[1:]))
    if clock := _CLOCK.fullmatch(text):
        hour, minute, second = (int(part or 0) for part in clock.groups())
        now = dt.datetime.now()
        today = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
        return today if today > now else today + dt.timedelta(days=1)
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError:
        forms = "+2h, 18:30, 2027-03-01 or '2027-03-01 18:30'"
        raise BadInput(f"{text[:80]!r} is not a moment: write it like {forms}") from None
