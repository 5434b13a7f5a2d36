"""The command `usage`."""

from datetime import date

import click

from runrig.api.connection import Api
from runrig.api.usage import DAYS, PERIODS, day, groupings, query
from runrig.cli import options
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.cluster import Usage, UsageReport

_AMOUNTS = {
    "cpu_hours": "CPU HOURS",
    "memory_gb_hours": "MEMORY GB HOURS",
    "gpu_hours": "GPU HOURS",
    "io_gb": "I/O GB",
}
_DAY = options.Parsed("day", day)


@click.command()
@click.option("--since", type=_DAY, help=f"The first day. Default: so as to cover {DAYS} days.")
@click.option("--until", type=_DAY, help="The last day. Default: today.")
@click.option(
    "--by",
    multiple=True,
    type=options.Parsed("user|project", groupings),
    metavar="user|project",
    help="Give each user or project a row. Default: both.",
)
@click.option(
    "--period",
    type=click.Choice(PERIODS),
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
    asked = query(since, until, by)
    report = Api(notice).get(
        UsageReport, "/usage", **asked, period=period, user=user, project=project
    )
    labels = asked["by"] if period == "all" else ["period", *asked["by"]]
    if json_output:
        printing.as_json(report)
    elif csv_output:
        printing.as_csv([*labels, *_AMOUNTS], map(vars, report.usage))
    else:
        header = (*map(str.upper, labels), *_AMOUNTS.values())
        printing.table(header, (_row(each, labels) for each in report.usage))
        notice(f"From {asked['since']} to {asked['until']}, in UTC.")


def _row(record: Usage, labels: list[str]) -> list[object]:
    amounts = (f"{getattr(record, key):,.2f}".rjust(len(title)) for key, title in _AMOUNTS.items())
    return [*(getattr(record, key) or None for key in labels), *amounts]
