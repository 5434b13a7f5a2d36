"""When a recurring job is next due. It reads no clock, since the orchestrator's core uses it."""

import datetime as dt

from runrig_shared import limits, units
from runrig_shared.errors import BadInput

SHORTEST_INTERVAL = 1.0


def is_cron(every: str) -> bool:
    return len(every.split()) >= 5 or "*" in every


def check_every(every: str) -> str:
    """Check an interval, or a cron expression."""
    if len(every) > limits.MAX_NAME:
        raise BadInput(f"it must be at most {limits.MAX_NAME} characters")
    if every.startswith("@"):
        raise BadInput("give an interval (1d), or a cron expression of five fields ('0 0 * * *')")
    if is_cron(every):
        next_due(every, "UTC", 0, 0)
    elif units.parse_time(every) < SHORTEST_INTERVAL:
        raise BadInput(f"it must be {units.format_time(SHORTEST_INTERVAL)} or more")
    return " ".join(every.split())


def check_zone(name: str) -> str:
    import zoneinfo  # Only a recurring job pays for loading it.

    try:
        return zoneinfo.ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise BadInput(f"{name[:80]!r} is not a time zone, such as Europe/Paris or UTC") from None


def next_due(every: str, zone: str | None, last_due: float, now: float) -> float:
    """Give the first time after `now`. Those that were missed are skipped."""
    if not is_cron(every):
        interval = units.parse_time(every)
        return last_due + interval * (max(0, now - last_due) // interval + 1)
    from zoneinfo import ZoneInfo

    from cronsim import CronSim, CronSimError

    start = dt.datetime.fromtimestamp(max(now, last_due), ZoneInfo(zone or "UTC"))
    try:
        return next(CronSim(every, start)).timestamp()
    except CronSimError as error:
        cause = f"{every!r} is not a cron expression, such as '30 2 * * 1-5'"
        raise BadInput(f"{cause}: {str(error).lower()}") from None
    except StopIteration:
        raise BadInput(f"the cron expression {every!r} never comes due") from None


def format_moment(moment: float) -> str:
    """The services do not know their readers' zones."""
    return dt.datetime.fromtimestamp(moment, dt.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
