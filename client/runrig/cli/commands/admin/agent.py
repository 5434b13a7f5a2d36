"""The command `agent`, which makes this machine a node."""

import os
import re
from pathlib import Path
from typing import Literal, TypedDict

import click

from runrig.cli import options
from runrig.cli.commands.admin.lifecycle import need_linux
from runrig.cli.output.printing import notice
from runrig_shared.errors import BadInput
from runrig_shared.units import format_size, format_time

MIN_DISK = 1 << 20
MAX_BUFFER = 30 * 86400

_ADDRESS = re.compile(r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\]):(?P<port>[0-9]{1,5})")


class Terms(TypedDict, total=False):
    """The part of an offer that only a volunteer has. An agent remembers what is not given."""

    disk: int
    hours: list[str]
    buffer: float
    apps_only: bool
    readable: list[str]
    allow_unconfined: bool


@click.command()
@click.option(
    "--join", envvar="RUNRIG_JOIN", metavar="TOKEN", help="A token from `runrig node invite`."
)
@click.option("--name", help="The node's name. Default: the host's.")
@options.offer
@click.option(
    "--work-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the node keeps its identity and its tasks' state.",
)
@click.option(
    "--transport",
    type=click.Choice(["amqp", "mqtt"]),
    help="How to reach the broker. Default: mqtt for an untrusted node, else amqp.",
)
@click.option(
    "--broker-address",
    metavar="HOST:PORT",
    help="Reach the broker here, as through a tunnel. '' clears it.",
)
@click.option("--owner", metavar="NAME", help="Volunteers: the name that gets the credit.")
@click.option("--disk", type=options.SIZE, help="Volunteers: disk to offer. Default: 10G.")
@click.option(
    "--hours",
    multiple=True,
    callback=lambda ctx, param, spans: list(spans) or None,
    metavar="SPAN",
    help="Volunteers: when tasks may run, such as 22:00-07:00 or sat,sun. Default: always.",
)
@click.option(
    "--buffer", type=options.TIME, help="Volunteers: work to hold for each device. Default: 4h."
)
@click.option(
    "--apps-only/--no-apps-only", default=None, help="Volunteers: run only registered apps."
)
@click.option(
    "--readable",
    multiple=True,
    callback=options.absolute_paths,
    metavar="PATH",
    help="Volunteers: let tasks read this, besides the system's files. '' clears it.",
)
@click.option(
    "--allow-unconfined/--no-allow-unconfined",
    default=None,
    help="Volunteers: run tasks even if this kernel cannot keep them from your files.",
)
@click.option(
    "--pause/--resume",
    default=None,
    help="Volunteers: suspend or resume the tasks of the agent in this work folder, and exit.",
)
@click.option(
    "--metrics-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the agent's metrics in this file, for node_exporter's textfile collector.",
)
@click.option("--idle-exit", type=options.TIME, help="Exit after this long with no work.")
@click.option(
    "--lifetime",
    type=options.TIME,
    help="Exit within this long. No task starts that could outlast it, and the rest are requeued.",
)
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
    transport: str | None,
    broker_address: str | None,
    owner: str | None,
    pause: bool | None,
    metrics_file: Path | None,
    idle_exit: float | None,
    lifetime: float | None,
    exit_before_start: bool,
    exit_after_finish: bool,
    **given: object,
) -> None:
    """Run an agent in the foreground, making this machine a node.

    Started again with the same work folder, it is the same node, and needs no token. It remembers
    its options, but not --metrics-file or those that make it exit. Its tasks keep running while
    it is stopped, except on a volunteer's machine: one that joined by an untrusted invitation.

    \b
    Examples:
      runrig agent --join TOKEN --cpus 8 --label room=b12
      runrig agent --join TOKEN --idle-exit 10m
      runrig agent --join TOKEN --owner ada --cpus 2 --hours 22:00-07:00
      runrig agent --pause
      runrig agent
    """
    need_linux()
    if exit_before_start and exit_after_finish:
        raise click.UsageError("give --exit-before-start or --exit-after-finish, not both")
    if metrics_file and not os.access(metrics_file.parent, os.W_OK):
        raise BadInput(f"--metrics-file: {metrics_file.parent} is not a folder that it can write")
    if 0 in (idle_exit, lifetime):
        option = "--idle-exit" if idle_exit == 0 else "--lifetime"
        raise BadInput(f"{option} must be more than 0, or the agent could never be given work")
    if broker_address and not (
        (found := _ADDRESS.fullmatch(broker_address)) and 0 < int(found["port"]) < 1 << 16
    ):
        raise BadInput(f"--broker-address takes HOST:PORT, not {broker_address!r}")
    terms = options.take(Terms, given)
    if terms.get("disk", MIN_DISK) < MIN_DISK:
        raise BadInput(f"--disk must be {format_size(MIN_DISK)} or more")
    if terms.get("buffer", 0) > MAX_BUFFER:
        raise BadInput(f"--buffer may be {format_time(MAX_BUFFER)} at most")
    if missing := [path for path in terms.get("readable", ()) if not os.path.exists(path)]:
        raise BadInput(f"--readable {missing[0]}: there is no such file or folder")
    offer = options.take_offer(given)
    from runrig_cluster.hosting import joined_agent

    if pause is not None:
        if offer or terms or any((name, transport, broker_address, owner, idle_exit, lifetime)):
            raise click.UsageError("--pause and --resume go with no option but --work-dir")
        node = joined_agent.set_paused(work_dir, pause)
        notice(f"Node {node} is {'paused' if pause else 'resumed'}.")
        return
    after_finish: Literal["after-finish"] | None = "after-finish" if exit_after_finish else None
    joined_agent.run_agent(
        joined_agent.JoinOptions(join, name, transport, owner, broker_address),
        work_dir,
        dict(offer),
        dict(terms),
        metrics_file,
        idle_exit=idle_exit,
        lifetime=lifetime,
        inspect="before-start" if exit_before_start else after_finish,
        show_slot=lambda slot: click.echo(os.fsencode(slot)),
    )
