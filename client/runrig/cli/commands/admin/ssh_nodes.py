"""The commands `node add` and `node upgrade`."""

import contextlib
import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

import runrig
from runrig.cli.cluster import cluster
from runrig.cli.output.printing import notice
from runrig.cli.output.progress import ByteBar
from runrig.cluster import Cluster
from runrig_shared.errors import BadInput, Refused
from runrig_shared.home import Home
from runrig_shared.net.http import Unreachable

if TYPE_CHECKING:
    from runrig_cluster.ssh.nodes import Installer


@click.command()
@click.argument("target", metavar="[USER@]HOST")
@click.argument("agent_options", nargs=-1, metavar="[-- AGENT OPTIONS]")
@click.option("--name", default="", help="The node's name. Default: the host's.")
@click.option("--owner", metavar="USER", help="Whose machine it is. Default: yours.")
@click.option("--tunnel", is_flag=True, help="Serve a host that cannot reach the cluster.")
@click.option(
    "--ssh-config",
    type=click.Path(exists=True, dir_okay=False),
    help="A file for `ssh -F`. Default: your own configuration.",
)
def add(
    target: str,
    agent_options: tuple[str, ...],
    name: str,
    owner: str | None,
    tunnel: bool,
    ssh_config: str | None,
) -> None:
    """Install Runrig on a host by SSH, with no root, and make it a node.

    Its agent returns after a reboot, if the account may have a crontab. Run it again to change the
    agent's options. Tasks keep running.

    \b
    Examples:
      runrig node add ada@gpu-1
      runrig node add gpu-2 --tunnel -- --cpus 8 --label room=b12
    """
    from runrig_cluster.ssh.records import SshNode

    installer = _installer()
    node = SshNode(name, "", target, ssh_config and os.path.abspath(ssh_config))
    quietly = Cluster(lambda _: None, ByteBar)  # Its notices are for those who join by hand.
    invitation = quietly.invite_node(owner=owner, expires="1h")
    try:
        notice(f"Node {installer.add(node, invitation, tunnel, agent_options)} is up.")
    finally:
        with contextlib.suppress(Refused):  # It has usually been used.
            cluster.revoke_invite(invitation.id)


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
def upgrade(names: tuple[str, ...]) -> None:
    """Move the nodes that `node add` made from here to the cluster's version. Tasks keep running.

    \b
    Example:
      runrig restart && runrig node upgrade
    """
    from runrig_cluster.ssh import records

    installer, known = _installer(), records.load(Home())
    for name in sorted(set(names) - known.keys()):
        raise BadInput(f"{name} was not added from here by `runrig node add`")
    present, failed = {node.name for node in cluster.nodes() if node.trusted}, False
    for name in names or sorted(present & known.keys()):
        try:
            installer.upgrade(known[name])
            notice(f"Node {name} has Runrig {runrig.__version__}.")
        except (BadInput, Unreachable) as error:
            notice(f"Node {name} was not upgraded: {error}")
            failed = True
    if others := () if names else sorted(present - known.keys()):
        notice(f"These were not added by SSH, and are left as they are: {', '.join(others[:20])}.")
    sys.exit(failed)


def removed(name: str) -> None:
    from runrig_cluster.ssh import nodes

    nodes.removed(Home(), name)


def _installer() -> "Installer":
    from runrig_cluster.ssh.nodes import Installer

    def is_connected(name: str) -> bool:
        return any(node.name == name and node.connected for node in cluster.nodes())

    if not shutil.which("ssh"):
        raise BadInput("there is no `ssh` on the PATH")
    if (theirs := cluster.status().version) != runrig.__version__:
        words = f"the cluster runs Runrig {theirs}, and this is {runrig.__version__}"
        raise BadInput(f"{words}: install the same on both, and run `runrig restart`")
    return Installer(Home(), is_connected, notice)
