"""The command `credit`."""

import click

from runrig import arguments
from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.output import printing


@click.command()
@click.argument("name", required=False)
@click.option(
    "--by",
    type=click.Choice(arguments.CREDITED),
    default="user",
    help="Whose credit to list. Default: user.",
)
@click.option(
    "--limit",
    type=options.Parsed("n", arguments.credit_rows),
    default=100,
    help="How many to list. Default: 100.",
)
@options.as_json
def credit(name: str | None, by: arguments.Credited, limit: int, json_output: bool) -> None:
    """Show the credit that untrusted nodes have earned, the most first.

    A day of work at 1 GFLOPS earns 200.

    \b
    Examples:
      runrig credit --by team
      runrig credit --by node kitchen-pc
    """
    found = cluster.credit(name, by=by, limit=limit)
    if json_output:
        printing.as_json_list(found)
        return
    rows = [(each.name, f"{each.total:,.2f}", f"{each.recent:,.2f}") for each in found]
    printing.table((by.upper(), "TOTAL", "LATELY, A DAY"), rows)
    if by == "team" and not found and name is None:
        printing.notice("Only nodes with a team count here: `runrig node invite --team` gives one.")
