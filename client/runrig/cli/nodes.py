"""nodes and node."""

from collections import Counter
from typing import Any

import click

from runrig import admin
from runrig.api import Api
from runrig.cli import options, printing
from runrig.cli.printing import moment, notice
from runrig_shared.units import format_size


@click.command()
@options.as_json
def nodes(json_output: bool) -> None:
    """List the nodes, their GPUs, and how each enforces memory limits.

    \b
    Example:
      runrig nodes --json
    """
    found = Api().get("/nodes")["nodes"]
    if json_output:
        printing.as_json_list(found)
        return
    rows = []
    for each in found:
        notes = [each["reason"], each["only_for"] and f"only {each['only_for']}'s tasks"]
        notes += [f"{key}={value}" for key, value in each["labels"].items()]
        size = (each["cpus"], format_size(each["memory"]), _gpus(each["gpus"]), each["enforcement"])
        rows.append(
            (each["name"], each["state"], each["pool"], *size, "; ".join(filter(None, notes)))
        )
    printing.table(("NAME", "STATE", "POOL", "CPUS", "MEMORY", "GPUS", "LIMITS", ""), rows)


def _gpus(gpus: list[dict[str, Any]]) -> str:
    kinds = Counter(f"{gpu['name']} ({format_size(gpu['memory'])})" for gpu in gpus)
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "-"


@click.group()
def node() -> None:
    """Invite, drain, resume or remove a node.

    \b
    Examples:
      runrig node invite --uses 10
      runrig node drain gpu-3 --reason 'new disk'
    """


@node.command()
@click.option(
    "--uses", type=click.IntRange(1), default=1, metavar="N", help="Machines. Default: 1."
)
@click.option(
    "--expires", type=options.TIME, default="1d", help="How long it is good. Default: 1d."
)
@click.option("--owner", metavar="USER", help="Whose machine it is. Default: yours.")
@options.as_json
def invite(uses: int, expires: float, owner: str | None, json_output: bool) -> None:
    """Print a token with which a machine can join.

    \b
    Example:
      runrig agent --join "$(runrig node invite)"
    """
    answer = admin.invite(Api(), uses, expires, owner)
    if json_output:
        printing.as_json(answer)
    else:
        click.echo(answer["token"])
    for text in answer["notices"]:
        notice(text)
    notice(f"Until {moment(answer['expires'])}, on the machine: runrig agent --join TOKEN")


@node.command()
@click.argument("name")
@click.option("--reason", default="", help="Shown by `runrig nodes`.")
def drain(name: str, reason: str) -> None:
    """Start nothing more on a node. Running tasks finish.

    \b
    Example:
      runrig node drain gpu-3 --reason 'new disk'
    """
    _change(name, "drain", reason=reason)


@node.command()
@click.argument("name")
def resume(name: str) -> None:
    """Let a node take work again.

    \b
    Example:
      runrig node resume gpu-3
    """
    _change(name, "resume")


@node.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a node for good. Its tasks are stopped and requeued.

    \b
    Example:
      runrig node remove spot-17
    """
    _change(name, "remove")


def _change(name: str, action: str, **body: str) -> None:
    changed = admin.act_on(Api(), "nodes", name, action, **body)
    notice(f"Node {name} is {changed['state']}.")
