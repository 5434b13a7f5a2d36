"""The command `results`, which prints a sweep's parameters beside its scores."""

import click

from runrig.api.connection import Api
from runrig.api.table import read_table
from runrig.cli import options, selection
from runrig.cli.output import printing
from runrig_shared import limits
from runrig_shared.answers.table import as_strict_json


@click.command()
@click.option(
    "--from", "from_", metavar="PATH", help="Read the JSON from this output, and not from stdout."
)
@click.option(
    "--sort", multiple=True, metavar="COLUMN", help="Smallest first; with -COLUMN, largest first."
)
@click.option(
    "--limit", type=click.IntRange(1, limits.MAX_TASKS), metavar="N", help="Only the first N rows."
)
@click.option("--task", metavar="RANGE", help="Only these tasks of a sweep: 7, 1-100, 1,5.")
@click.option("--csv", "csv_output", is_flag=True, help="Print CSV, safe for a spreadsheet.")
@options.as_json
@selection.one_job
def results(
    api: Api,
    job: int,
    from_: str | None,
    sort: tuple[str, ...],
    limit: int | None,
    task: str | None,
    csv_output: bool,
    json_output: bool,
) -> None:
    """Show each task's parameters beside its results.

    A task's results are the fields of the JSON object on the last line of its stdout.

    \b
    Examples:
      runrig results last --sort -accuracy --limit 5
      runrig results 12 --from metrics.json --csv > scores.csv
    """
    if csv_output and json_output:
        raise click.UsageError("give --csv or --json, not both")
    table = read_table(api, job, source=from_, sort=sort, tasks=task, limit=limit)
    if csv_output:
        printing.as_csv(table.columns, table.rows)
    elif json_output:
        printing.as_json_list(map(as_strict_json, table.rows))
    else:
        rows = ([table.in_words(*each) for each in row.items()] for row in table.rows)
        printing.table([printing.plain(name) for name in table.columns], rows)
