"""Parses the options of a usage report into its query."""

import re
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from typing import TypedDict

from runrig_shared.config.table import one_of
from runrig_shared.errors import BadInput
from runrig_shared.job import value_types

DAYS = 30
GROUPINGS = ("user", "project")
PERIODS = ("day", "week", "month", "all")


class Query(TypedDict):
    since: date
    until: date
    by: list[str]


def day(given: object) -> date:
    """Parse a date, or a time ago."""
    if isinstance(given, datetime):
        return given.astimezone(UTC).date()
    if isinstance(given, date):
        return given
    try:
        if found := re.fullmatch(r"([12]\d{3})-(\d\d?)-(\d\d?)", str(given).strip(), re.ASCII):
            return date(*map(int, found.groups()))
        return (datetime.now(UTC) - timedelta(seconds=value_types.seconds(given))).date()
    except ValueError:
        raise BadInput(
            f"{given!r} is not a date, such as 2026-12-01, or a time ago of up to ten years, "
            "such as 30d"
        ) from None


def groupings(text: str, allowed: Collection[str] = GROUPINGS) -> list[str]:
    return [one_of(*allowed)(word.strip()) for word in text.split(",")]


def query(since: date | None, until: date | None, by: Collection[list[str]]) -> Query:
    until = until or datetime.now(UTC).date()
    since = since or until - timedelta(days=DAYS - 1)
    if since > until:
        raise BadInput(f"--since, {since}, is after the last day, {until}")
    chosen = [each for each in GROUPINGS if not by or any(each in words for words in by)]
    return {"since": since, "until": until, "by": chosen}
