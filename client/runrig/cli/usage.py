"""usage."""

import re
from datetime import UTC, date, datetime, timedelta

import click

from runrig.api import Api, Json
from runrig.cli import options, printing
from runrig.cli.printing import notice
from runrig_shared.config.table import one_of
from runrig_shared.errors import BadInput
from runrig_shared.units import parse_time

DAYS = 30
_GROUPINGS = ("user", "project")
_AMOUNTS = {
    "cpu_hours": "CPU HOURS",
    "memory_gb_hours": "MEMORY GB HOURS",
    "gpu_hours": "GPU HOURS",
    "io_gb": "I/O GB",
}


def _day(text: str) -> date:
    try:
        if found := re.fullmatch(r"([12]\d{3})-(\d\d?)-(\d\d?)", text.strip(), re.ASCII):
            return date(*map(int, found.groups()))
        return (datetime.now(UTC) - timedelta(seconds=parse_time(text))).date()
    except ValueError:
        raise BadInput(
            f"{text!r} is not a date, such as 2026-12-01, or a time ago of up to ten years, "
            "such as 30d"
        ) from None


def _groupings(text: str) -> list[str]:
    return [one_of(*_GROUPINGS)(word.strip()) for word in text.split(",")]


_DAY = options.Parsed("day", _day)


@click.command()
@click.option("--since", type=_DAY, help=f"The first day. Default: so as to cover {DAYS} days.")
@click.option("--until", type=_DAY, help="The last day. Default: today.")
@click.option(
    "--by",
    multiple=True,
    type=options.Parsed("user|project", _groupings),
    metavar="user|project",
    help="What to give a row. Default: both.",
)
@click.option(
    "--period",
    type=click.Choice(["day", "week", "month", "all"]),
    default="all",
    help="How long a row covers. Default: all.",
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--project", metavar="NAME", help="Only this project's.")
@click.option("--csv", "csv_output", is_flag=True, help="Print CSV, safe for a spreadsheet.")
@options.as_json
def usage(
    since: date | None,
    until: date | None,
    by: list[list[str]],
    period: str,
    user: str | None,
    project: str | None,
    csv_output: bool,
    json_output: bool,
) -> None:
    """Report what was used, by user, project and period.

    A DAY is a date, or a time such as 30d, which means the day that long ago. Days are whole and
    in UTC, and both ends are included.

    \b
    Examples:
      runrig usage --since 7d --by user
      runrig usage --since 2026-01-01 --period month --csv > usage.csv
    """
    if csv_output and json_output:
        raise click.UsageError("give --csv or --json, not both")
    until = until or datetime.now(UTC).date()
    since = since or until - timedelta(days=DAYS - 1)
    if since > until:
        raise BadInput(f"--since, {since}, is after the last day, {until}")
    chosen = [each for each in _GROUPINGS if not by or any(each in words for words in by)]
    report = Api().get(
        "/usage", since=since, until=until, period=period, by=chosen, user=user, project=project
    )
    labels = ["period"] * (period != "all") + chosen
    if json_output:
        printing.as_json(report)
    elif csv_output:
        printing.as_csv([*labels, *_AMOUNTS], report["usage"])
    else:
        header = (*map(str.upper, labels), *_AMOUNTS.values())
        printing.table(header, (_row(each, labels) for each in report["usage"]))
        notice(f"From {since} to {until}, in UTC.")


def _row(record: Json, labels: list[str]) -> list[object]:
    amounts = (f"{record[key]:,.2f}".rjust(len(title)) for key, title in _AMOUNTS.items())
    return [*(record[key] or None for key in labels), *amounts]
