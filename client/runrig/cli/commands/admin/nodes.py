"""The commands `nodes` and `node`."""

import time
from collections import Counter
from typing import Any

import click

from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.commands.admin import ssh_nodes
from runrig.cli.output import printing
from runrig.cli.output.efficiency import idle_for
from runrig.cli.output.printing import moment, notice
from runrig_shared.answers import reservations
from runrig_shared.answers.nodes import Fleet, Gpu, Invitation, Node
from runrig_shared.units import format_size, plural


@click.command()
@click.option("--untrusted", is_flag=True, help="Only untrusted nodes, with their records.")
@click.option("--fleet", is_flag=True, help="Give the statistics of their speeds instead.")
@options.as_json
def nodes(untrusted: bool, fleet: bool, json_output: bool) -> None:
    """List the nodes, their GPUs, and how each enforces memory limits.

    \b
    Examples:
      runrig nodes --json
      runrig nodes --untrusted
    """
    if untrusted and fleet:
        raise click.UsageError("give --untrusted or --fleet, not both")
    if fleet:
        (printing.as_json if json_output else _print_fleet)(cluster.fleet())
        return
    found = [each for each in cluster.nodes() if not (untrusted and each.trusted)]
    if untrusted:
        counts = ("QUOTA", "CREDIT", "STREAK", "VALID", "UNCHECKED", "INVALID", "ERRORS", "MISSED")
        header: tuple[str, ...] = ("NAME", "STATE", "OWNER", "TEAM", *counts, "")
    else:
        header = ("NAME", "STATE", "POOL", "CPUS", "MEMORY", "GPUS", "LIMITS", "")
    printing.listing(found, json_output, header, _untrusted_row if untrusted else _node_row)


def _node_row(each: Node) -> tuple[object, ...]:
    notes = [each.reason, each.only_for and f"only {each.only_for}'s tasks"]
    if each.reservation:
        notes.append(reservations.in_words(each.reservation, time.time()))
    if not each.trusted:
        notes.append(f"untrusted, {each.owner}'s")
    notes += [
        f"GPU {number} is held, and idle for {idle_for(gpu.idle_since)}"
        for number, gpu in enumerate(each.gpus)
        if gpu.idle_since
    ]
    notes += [f"{key}={value}" for key, value in each.labels.items()]
    notes += [f"{count:,} {name}" for name, count in each.resources.items()]
    size = (each.cpus, format_size(each.memory), _gpus(each.gpus), each.enforcement)
    return (each.name, each.state, each.pool, *size, "; ".join(filter(None, notes)))


def _untrusted_row(each: Node) -> tuple[object, ...]:
    """The streak shown is the longest of its present ones, which go by app version."""
    standing = each.standing
    assert standing
    notes = [each.reason if standing.approved else "waiting for approval"]
    notes += [f"{kind}: {count:,}" for kind, count in standing.offences.items()]
    return (
        *(each.name, each.state, each.owner, each.team),
        standing.quota,
        f"{standing.credit:,.2f}",
        max(standing.streaks.values(), default=0),
        *(standing.valid, standing.unchecked, standing.invalid, standing.errors, standing.missed),
        "; ".join(filter(None, notes)),
    )


def _print_fleet(fleet: Fleet) -> None:
    speeds = {"mean": fleet.mean, "deviation": fleet.deviation}
    speeds |= {f"percentile {rank}": speed for rank, speed in fleet.percentiles.items()}
    speeds["cap on claims"] = fleet.cap
    rows = [(name, f"{speed / 1e9:,.2f}") for name, speed in speeds.items()]
    printing.table((f"ONE CPU, OVER {plural(fleet.nodes, 'node').upper()}", "GFLOPS"), rows)


def _gpus(gpus: list[Gpu]) -> str:
    kinds = Counter(f"{gpu.name} ({format_size(gpu.memory)})" for gpu in gpus)
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "-"


@click.group()
def node() -> None:
    """Add, upgrade, invite, approve, label, drain, resume or remove a node.

    \b
    Examples:
      runrig node invite --uses 10
      runrig node drain gpu-3 --reason 'new disk'
    """


@node.command()
@click.option(
    "--uses",
    type=click.IntRange(1),
    metavar="N",
    help="How many may join. Default: 1; if public, 10,000.",
)
@click.option(
    "--expires", type=options.TIME, help="How long it is good. Default: 1d; if public, for ever."
)
@click.option(
    "--owner",
    metavar="USER",
    help="Whose machines they are. Default: yours; if untrusted, each is an owner of its own. "
    "Nodes of one owner never check each other's results.",
)
@click.option("--team", metavar="NAME", help="The team that they count for. Default: the owner's.")
@click.option("--untrusted", is_flag=True, help="They get only work that asks for such nodes.")
@click.option("--public", is_flag=True, help="For anyone to use. It implies --untrusted.")
@click.option("--approve", is_flag=True, help="Each gets no work until `runrig node approve`.")
@click.option(
    "--share-broker-login",
    is_flag=True,
    help="On your own broker with no --broker-api: give them the cluster's login there, and so "
    "an administrator's rights.",
)
@options.as_json
def invite(json_output: bool, **terms: Any) -> None:
    """Print a token with which a machine can join.

    \b
    Examples:
      runrig agent --join "$(runrig node invite)"
      runrig node invite --public --approve
    """
    answer = cluster.invite_node(**terms)
    printing.result(answer, json_output, answer.token)
    until = moment(answer.expires) or f"`runrig node revoke {answer.id}`"
    notice(f"Until {until}, on the machine: runrig agent --join TOKEN")


@node.command()
@options.as_json
def invites(json_output: bool) -> None:
    """List the invitations that can still be used.

    \b
    Example:
      runrig node invites
    """
    header = ("ID", "KIND", "USES", "EXPIRES", "OWNER", "TEAM", "")
    printing.listing(cluster.invites(), json_output, header, _invitation_row)


def _invitation_row(each: Invitation) -> tuple[object, ...]:
    kind = "public" if each.public else "untrusted" if each.untrusted else "trusted"
    left = (each.uses_left, moment(each.expires) or "never")
    whose = (each.owner or "(each its own)", each.team)
    return each.id, kind, *left, *whose, "needs approval" if each.approve else ""


@node.command()
@click.argument("ident", metavar="ID")
def revoke(ident: str) -> None:
    """Let no more machines join by an invitation. Those that have joined stay.

    \b
    Example:
      runrig node revoke 3f9a1c07be
    """
    cluster.revoke_invite(ident)
    notice(f"Invitation {ident} is revoked.")


@node.command()
@click.argument("name")
def approve(name: str) -> None:
    """Admit an untrusted node that is waiting for approval.

    \b
    Example:
      runrig node approve kitchen-pc
    """
    cluster.approve_node(name)
    notice(f"Node {name} is approved.")


@node.command()
@click.argument("name")
@click.argument("labels", nargs=-1, metavar="[K=V]...", callback=options.labels)
@click.option("--remove", multiple=True, metavar="K", help="Take this label away.")
def label(name: str, labels: dict[str, str] | None, remove: tuple[str, ...]) -> None:
    """Change a node's labels, with no restart. They outlast its agent's own.

    \b
    Example:
      runrig node label gpu-3 disk=ssd --remove trial
    """
    if not (labels or remove):
        raise click.UsageError("give K=V to set a label, or --remove K")
    found = cluster.label_node(name, {**dict.fromkeys(remove), **(labels or {})}).labels
    notice(f"Node {name} has {', '.join(f'{k}={v}' for k, v in found.items()) or 'no labels'}.")


@node.command()
@click.argument("name")
@click.option("--reason", default="", help="Why it is drained, for `runrig nodes`.")
def drain(name: str, reason: str) -> None:
    """Start nothing more on a node. Running tasks finish.

    \b
    Example:
      runrig node drain gpu-3 --reason 'new disk'
    """
    state = cluster.drain_node(name, reason=reason).state
    drained = "" if state == "draining" else ", and drained until `runrig node resume`"
    notice(f"Node {name} is {state}{drained}.")


@node.command()
@click.argument("name")
def resume(name: str) -> None:
    """Let a node take work again.

    \b
    Example:
      runrig node resume gpu-3
    """
    notice(f"Node {name} is {cluster.resume_node(name).state}.")


@node.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a node for good. Its tasks are stopped and requeued.

    \b
    Example:
      runrig node remove spot-17
    """
    notice(f"Node {name} is {cluster.remove_node(name).state}.")
    ssh_nodes.removed(name)


node.add_command(ssh_nodes.add)
node.add_command(ssh_nodes.upgrade)
