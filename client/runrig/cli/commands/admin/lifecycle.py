"""The commands `up`, `down`, `restart`, `status` and `serve`."""

import contextlib
import sys
import time

import click

from runrig import importers
from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig.textfile import read_text
from runrig_shared.answers.cluster import Paused
from runrig_shared.answers.conversion import from_json
from runrig_shared.answers.nodes import NodesPage, Providers
from runrig_shared.errors import BadInput, Refused
from runrig_shared.home import Home
from runrig_shared.net.http import Connection, Unauthorised, Unreachable
from runrig_shared.units import plural

SERVICES = ("orchestrator", "feeder", "scheduler", "census", "monitor", "gateway", "agent")


def need_linux() -> None:
    if sys.platform != "linux":
        raise BadInput(
            "services and agents need Linux. From here, `runrig login` reaches a cluster"
        )


PROVIDERS_STOP_WITHIN = 120.0


@click.command()
@click.option(
    "--broker",
    metavar="embedded|local|URL",
    help="embedded: one process (the default). local: a private RabbitMQ, and a process for each "
    "service. Or the amqps:// URL of your own; amqp:// has no TLS.",
)
@click.option(
    "--broker-api",
    metavar="URL",
    help="Your own broker's management API. Nodes need it, to get logins of their own.",
)
@click.option(
    "--broker-mqtt",
    metavar="URL",
    help="Your own broker's MQTT plug-in, as nodes reach it, such as mqtts://HOST:8883.",
)
@options.offer
@click.option("--agent/--no-agent", default=None, help="Whether this machine runs tasks.")
@click.option("--config", type=click.Path(), metavar="FILE", help="Apply this configuration.")
@click.option("--database", metavar="URL", help="Keep state in PostgreSQL, not in SQLite.")
@click.option(
    "--files",
    metavar="local|s3://BUCKET/PREFIX",
    help="Where tasks' files are kept. local: in the home (the default). An S3-compatible store "
    "is found by AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and the like. Stored files move there.",
)
@click.option(
    "--schedulers", type=click.IntRange(1, 64), metavar="N", help="Schedulers to run. Default: 1."
)
@click.option(
    "--listen",
    metavar="ADDRESS[:PORT]",
    help="Where the gateway listens. Default: loopback. Any other address has TLS.",
)
@click.option(
    "--advertise", metavar="HOST", help="The name by which other machines reach this one."
)
@click.option("--foreground", is_flag=True, help="Stay in the foreground, logging to stderr.")
def up(config: str | None, foreground: bool, **given: object) -> None:
    """Start a cluster, with an agent on this machine.

    It returns when the cluster is ready. Options are remembered. Run again, it starts only what is
    missing; with another --broker, it converts the cluster, keeping jobs and running tasks.

    \b
    Examples:
      runrig up
      runrig up --cpus 4 --memory 16G
      runrig up --broker local --listen 0.0.0.0     # so that other machines can join
    """
    need_linux()
    from runrig_cluster.admin import start_stop, up_options
    from runrig_cluster.ssh import tunnels

    home, offer = Home(), options.take_offer(given)
    given = {name: value for name, value in given.items() if value is not None}
    if config:
        given["config"] = text = read_text(config)
        importers.require_toml(text, config)
    with start_stop.exclusively(home):
        changed = up_options.configure(home, given, dict(offer), notice)
        tunnels.start_all(home)
        if foreground:
            start_stop.become_main(home)
        start_stop.start(home, afresh=changed)
        url = start_stop.wait_until_ready(home)
    notice(f"Runrig is up at {url}.")
    if home.remote_login.exists():
        notice("Commands still go to the cluster that you logged in to, until `runrig logout`.")


@click.command()
def restart() -> None:
    """Restart the services, as after an upgrade. Tasks keep running.

    \b
    Example:
      runrig restart
    """
    need_linux()
    from runrig_cluster.admin import start_stop

    home = Home()
    if not home.settings.exists():
        raise Unreachable(f"there is no cluster in {home.path}: start one with `runrig up`")
    with start_stop.exclusively(home):
        start_stop.start(home, afresh=True)
        notice(f"Runrig is up again at {start_stop.wait_until_ready(home)}.")


@click.command()
@click.option("--drain", is_flag=True, help="Let running tasks finish first, and start no more.")
@click.option("--requeue", is_flag=True, help="Stop running tasks; they run again after `up`.")
def down(drain: bool, requeue: bool) -> None:
    """Stop the cluster, and keep all its state.

    \b
    Examples:
      runrig down
      runrig down --drain
    """
    need_linux()
    from runrig_cluster.admin import start_stop
    from runrig_cluster.process import processes
    from runrig_cluster.ssh import tunnels

    if drain and requeue:
        raise click.UsageError("give --drain or --requeue, not both")
    home = Home()
    if not processes.running(home) and not processes.runners(home):
        notice(f"No cluster is running in {home.path}.")
        return
    with start_stop.exclusively(home), contextlib.closing(start_stop.connect(home)) as gateway:
        try:
            _pause(gateway, "drain" if drain else "requeue" if requeue else "refuse")
            _wait_for_providers(gateway)
        except (Unreachable, Unauthorised) as error:
            if not requeue and processes.runners(home, busy=True):
                raise BadInput(
                    f"tasks are running, and {error}. Use --requeue, or `runrig up` first"
                ) from None
        start_stop.stop(home)
        tunnels.stop_all(home)
    notice("Runrig is down.")


def _wait_for_providers(gateway: Connection) -> None:
    """They stop their nodes while the cluster is paused."""
    deadline = time.monotonic() + PROVIDERS_STOP_WITHIN
    with contextlib.suppress(Refused):  # A cluster must be able to go down with a service missing.
        while names := [
            node.name
            for provider in from_json(Providers, gateway.call("GET", "/providers")).providers
            for node in provider.nodes
        ]:
            if time.monotonic() > deadline:
                notice(f"These may run on until the next `runrig up`: {', '.join(names)}.")
                return
            gateway.call("POST", "/pause", {"running": "refuse"})
            time.sleep(0.2)


def _pause(gateway: Connection, running: str) -> None:
    """Wait until no task runs. `running` says whether to drain, requeue or refuse them."""
    body, told, began = {"running": running}, False, time.monotonic()
    while not (state := from_json(Paused, gateway.call("POST", "/pause", body))).settled:
        tasks = plural(state.running, "task")
        if running == "refuse" and state.running:
            raise BadInput(f"{tasks} still running: add --drain to wait, or --requeue to stop them")
        if time.monotonic() - began > 1 and not told:
            notice(f"Waiting for {tasks} to {'finish' if running == 'drain' else 'stop'}.")
            told = True
        if not (running == "drain" and state.running) and time.monotonic() - began > 20:
            nodes = from_json(NodesPage, gateway.call("GET", "/nodes")).nodes
            away = [node.name for node in nodes if not node.connected]
            where = ", ".join(away) or "a node that does not answer"
            notice(
                f"{tasks} on {where} could not be stopped. "
                "The order stands until the cluster and that agent are both running again."
            )
            return
        time.sleep(0.1)


@click.command()
@options.as_json
def status(json_output: bool) -> None:
    """Show the services, and whether each is healthy.

    \b
    Example:
      runrig status --json
    """
    found = cluster.status()
    if json_output:
        printing.as_json(found)
        return
    click.echo(found.url + (f" (fingerprint {found.fingerprint})" if found.fingerprint else ""))
    printing.table(
        ("SERVICE", "PID", "STATE", ""),
        (
            (each.name, each.pid, "healthy" if each.healthy else "unhealthy", each.problem)
            for each in found.services
        ),
    )
    if store := found.object_store:
        unmoved = f", but for {store.unmoved:,} that are yet to move" if store.unmoved else ""
        click.echo(f"Files are in {store.url}{unmoved}.")
        if store.problem:
            click.echo(f"Warning: {printing.plain(store.problem)}.")
    for warning in found.warnings:
        click.echo(f"Warning: {printing.plain(warning)}.")


@click.command()
@click.argument("service", type=click.Choice(SERVICES))
def serve(service: str) -> None:
    """Run one service in the foreground, for containers and systemd.

    It takes its settings from RUNRIG_HOME, where `runrig up` put them. A second copy of a service
    that has a database waits as a standby.

    \b
    Example:
      runrig serve scheduler
    """
    need_linux()
    from runrig_cluster.hosting import event_loop
    from runrig_cluster.process import logs

    logs.configure()
    event_loop.run(event_loop.serve(service, Home()))
