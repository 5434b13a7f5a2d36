"""agent."""

import os
from pathlib import Path
from typing import Any

import click

from runrig.cli import options
from runrig.cli.cluster import need_linux
from runrig_shared.errors import BadInput


@click.command()
@click.option("--join", envvar="RUNRIG_JOIN", metavar="TOKEN", help="From `runrig node invite`.")
@click.option("--name", help="The node's name. Default: the host's.")
@options.offer
@click.option(
    "--work-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the node keeps its identity and its tasks' state.",
)
@click.option("--transport", type=click.Choice(["amqp"]), expose_value=False, help="Default: amqp.")
@click.option("--idle-exit", type=options.TIME, help="Exit after this long with no work.")
@click.option(
    "--exit-before-start",
    is_flag=True,
    help="Fill one task's slot folder, print its path, hand the task back, and exit.",
)
@click.option(
    "--exit-after-finish",
    is_flag=True,
    help="Run one task, keep its slot folder, print its path, and exit.",
)
def agent(
    join: str | None,
    name: str | None,
    work_dir: Path | None,
    idle_exit: float | None,
    exit_before_start: bool,
    exit_after_finish: bool,
    **given: Any,
) -> None:
    """Run an agent in the foreground, making this machine a node.

    Started again with the same work folder, it is the same node, and needs no token. It remembers
    its options, but not those that make it exit. Its tasks keep running while it is stopped.

    \b
    Examples:
      runrig agent --join TOKEN --cpus 8 --label room=b12
      runrig agent --join TOKEN --idle-exit 10m
      runrig agent
    """
    need_linux()
    if exit_before_start and exit_after_finish:
        raise click.UsageError("give --exit-before-start or --exit-after-finish, not both")
    if idle_exit == 0:
        raise BadInput("--idle-exit must be more than 0, or the agent could never be given work")
    offer = options.take_offer(given)
    from runrig_cluster import joined

    joined.run_agent(
        join,
        name,
        work_dir,
        offer,
        idle_exit=idle_exit,
        inspect="before-start"
        if exit_before_start
        else "after-finish"
        if exit_after_finish
        else None,
        show_slot=lambda slot: click.echo(os.fsencode(slot)),
    )
