"""The command `providers`."""

import time
from collections import Counter

import click

from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.nodes import Provider
from runrig_shared.units import format_time

_PHASES = ("starting", "queued", "joining", "running", "stopping")


@click.command()
@click.option(
    "--forget", metavar="NODE", help="Stop trying to stop this node, which you know to be gone."
)
@options.as_json
def providers(forget: str | None, json_output: bool) -> None:
    """List the providers: what each is starting, and why a start failed.

    \b
    Examples:
      runrig providers
      runrig providers --forget cloud-7
    """
    if forget:
        cluster.forget_provided_node(forget)
        notice(f"Node {forget} is forgotten.")
        return
    header = ("NAME", "KIND", *map(str.upper, _PHASES), "MOST", "")
    printing.listing(cluster.providers(), json_output, header, _row)


def _row(each: Provider) -> tuple[object, ...]:
    phases, notes = Counter(node.phase for node in each.nodes), [each.problem]
    if each.retry_at:
        notes.append(f"it tries again in {format_time(max(0, each.retry_at - time.time()))}")
    notes += [f"{n.name} could not be stopped: {n.problem}" for n in each.nodes if n.problem][:3]
    counts = (phases[phase] for phase in _PHASES)
    return each.name, each.kind, *counts, each.max_nodes, "; ".join(filter(None, notes))
