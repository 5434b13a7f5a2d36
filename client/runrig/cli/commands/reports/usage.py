"""The command `usage`."""

from datetime import date
from functools import partial

import click

from runrig.api.connection import Api
from runrig.api.usage import DAYS, GROUPINGS, PERIODS, day, groupings, query
from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.output import efficiency as efficiency_view
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.cluster import Usage, UsageReport
from runrig_shared.limits import MAX_EFFICIENCY_JOBS

_AMOUNTS = {
    "cpu_hours": "CPU HOURS",
    "memory_gb_hours": "MEMORY GB HOURS",
    "gpu_hours": "GPU HOURS",
    "io_gb": "I/O GB",
}
JOBS_SHOWN = 20
_DAY = options.Parsed("day", day)


@click.command()
@click.option("--since", type=_DAY, help=f"The first day. Default: so as to cover {DAYS} days.")
@click.option("--until", type=_DAY, help="The last day. Default: today.")
@click.option(
    "--by",
    multiple=True,
    type=options.Parsed("user|project|job", partial(groupings, allowed=(*GROUPINGS, "job"))),
    metavar="user|project|job",
    help="Give each user or project a row. Default: both. With --efficiency, each user or job.",
)
@click.option(
    "--period",
    type=click.Choice(PERIODS),
    default="all",
    help="How long a row covers. Default: all.",
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@click.option("--project", metavar="NAME", help="Only this project's.")
@click.option("--efficiency", is_flag=True, help="Give what was used over what was reserved.")
@click.option(
    "--limit",
    type=click.IntRange(0, MAX_EFFICIENCY_JOBS),
    metavar="N",
    help=f"With --efficiency, the N jobs that left the most unused. Default: {JOBS_SHOWN}; "
    "in JSON and CSV, 1,000.",
)
@click.option("--csv", "csv_output", is_flag=True, help="Print CSV, safe for a spreadsheet.")
@options.as_json
def usage(
    since: date | None,
    until: date | None,
    by: list[list[str]],
    period: str,
    user: str | None,
    project: str | None,
    efficiency: bool,
    limit: int | None,
    csv_output: bool,
    json_output: bool,
) -> None:
    """Report what was used, by user, project and period.

    A DAY is a date, or a time such as 30d, which means the day that long ago. Days are whole and
    in UTC, and both ends are included.

    \b
    Examples:
      runrig usage --since 7d --by user
      runrig usage --efficiency
      runrig usage --since 2026-01-01 --period month --csv > usage.csv
    """
    if csv_output and json_output:
        raise click.UsageError("give --csv or --json, not both")
    asked = query(since, until, by)
    chosen = {word for words in by for word in words}
    if efficiency:
        if period != "all" or "project" in chosen:
            raise click.UsageError(
                "--efficiency has rows only for users and jobs: "
                "narrow it with --project, --since or --until"
            )
        if limit is None and not (json_output or csv_output):
            limit = JOBS_SHOWN
        found = cluster.efficiency(
            since=asked["since"], until=asked["until"], user=user, project=project, limit=limit
        )
        if json_output:
            printing.as_json(found)
        elif csv_output:
            efficiency_view.print_csv(found, chosen or {"job"})
        else:
            efficiency_view.print_tables(found, chosen or {"user", "job"})
            notice(f"Jobs that ran from {asked['since']} to {asked['until']}, in UTC.")
        return
    if "job" in chosen or limit is not None:
        raise click.UsageError("--by job and --limit need --efficiency")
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
