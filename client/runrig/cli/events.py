"""events and inject: the bus, by hand."""

import http.client
import json
from collections.abc import Iterator

import click

from runrig.api import Api, Json
from runrig.cli.printing import notice
from runrig.textfile import read_text
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.http import Unreachable
from runrig_shared.units import plural

_HEARTBEATS = ("heartbeat", "node-heartbeat", "stream-check")


@click.command()
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they happen.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="Only events of this type.")
@click.option("--heartbeats", is_flag=True, help="With --follow, print heartbeats too.")
@click.option("--dead-letters", is_flag=True, help="Print the dead-letter queue instead.")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
def events(follow: bool, types: list[str], heartbeats: bool, dead_letters: bool) -> None:
    """Print the latest events, as JSON Lines (administrators).

    \b
    Examples:
      runrig events --follow --type jobs-ended
      runrig events --dead-letters
    """
    api = Api()
    if follow and dead_letters:
        raise click.UsageError("to follow dead letters, use --follow --type dead-letter")
    found = (
        _follow(api) if follow else api.get("/events/dead" if dead_letters else "/events")["events"]
    )
    for event in found:
        kind = event.get("type")
        if event.keys() == {"dropped"}:
            notice(f"{plural(event['dropped'], 'event')} came too fast to be shown.")
        elif kind in types if types else heartbeats or kind not in _HEARTBEATS:
            click.echo(json.dumps(event))


def _follow(api: Api) -> Iterator[Json]:
    response = api.connection.open("GET", "/events/follow")
    while True:
        try:
            event = json.loads(response.readline())
        except (OSError, ValueError, http.client.HTTPException):
            raise Unreachable("the gateway closed the connection") from None
        yield event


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
    notice(f"Published {plural(Api().post('/events', {'events': found})['published'], 'event')}.")
