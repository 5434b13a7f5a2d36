"""The commands `events` and `inject`."""

import json
import sys
from typing import Any

import click

from runrig.api.connection import Api
from runrig.cli.cluster import cluster
from runrig.cli.output.printing import moment, notice, plain
from runrig.textfile import read_text
from runrig_shared import limits
from runrig_shared.answers.cluster import Published
from runrig_shared.answers.conversion import from_json
from runrig_shared.answers.job_details import TimelineEvent
from runrig_shared.errors import BadInput
from runrig_shared.units import plural


@click.command()
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they happen.")
@click.option("--type", multiple=True, metavar="TYPE", help="Only events of this type.")
@click.option("--heartbeats", is_flag=True, help="With --follow, print heartbeats too.")
@click.option("--dead-letters", is_flag=True, help="Print the dead-letter queue instead.")
@click.option("--job", metavar="JOB", help="Show this job's timeline, in order.")
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="With --job: one task's.")
@click.option("--json", "json_output", is_flag=True, help="With --job: JSON Lines on a terminal.")
def events(job: str | None, json_output: bool, **filters: Any) -> None:
    """Show a job's timeline, or print the bus's latest events.

    Both are JSON Lines, though a timeline is in words on a terminal. The bus is for administrators.

    \b
    Examples:
      runrig events --job last
      runrig events --job 12 --task 340 --follow
      runrig events --follow --type jobs-ended
      runrig events --dead-letters
    """
    in_words = job is not None and sys.stdout.isatty() and not json_output
    for event in cluster.events(job=job, **filters):
        step = from_json(TimelineEvent, event)
        click.echo(f"{moment(step.at)}  {plain(step.text)}" if in_words else json.dumps(event))


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
def inject(file: str) -> None:
    """Publish events from JSON Lines (administrators).

    Each line has a type and a body, as `runrig events` prints them. If one is invalid, none is
    published; but a line that gives its own "key" is sent as it is, valid or not.

    \b
    Example:
      echo '{"type": "list-jobs", "body": {"ask": "me.1"}}' | runrig inject -
      runrig events --type jobs-listed
    """
    found = []
    for number, line in enumerate(read_text(file, limits.MAX_COMMAND_BYTES).split("\n"), 1):
        try:
            found += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{file}, line {number} is not JSON: {error}") from None
    count = Api(notice).post(Published, "/events", {"events": found}).published
    notice(f"Published {plural(count, 'event')}.")
